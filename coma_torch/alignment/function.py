"""An aligner made of the user's own function."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner, Alignment
from coma_torch.geometry.frames import boxes_from_eyes, pad_marks
from coma_torch.geometry.warp import Images
from coma_torch.runtime.devices import upload
from coma_torch.runtime.errors import InputError, require


class FunctionAligner(Aligner):
    """Calls `function(images, boxes)` with a list of N (C, H, W) images and (N, 4) boxes.

    The function returns marks, or a tuple of marks and (N,) confidence. Marks are (N, 2, 2) eyes, or (N, 5, 2)
    with the nose and the mouth's corners. A face with NaN for an eye, or with both eyes at one point, was missed: it
    gets its box's eyes and a confidence of 0. A face with NaN in its nose or mouth keeps only its eyes.
    """

    kind = "own"

    def __init__(self, function: Callable[[list[Tensor], Tensor], Any]) -> None:
        super().__init__()
        self.external = function

    @property
    def name(self) -> str:
        return getattr(self.external, "__name__", type(self.external).__name__)

    def require_storable(self) -> None:
        raise InputError(f"The aligner {self.name} is your own code, which cannot be saved in our files.")

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        answer = self._call_function(images, rough_eyes)
        eyes = answer.eyes
        eyes_differ = (eyes[:, 0] != eyes[:, 1]).any(1)
        found = _all_finite(eyes) & eyes_differ
        complete = found & _all_finite(answer.marks)

        eyes = torch.where(found[:, None, None], eyes, rough_eyes)
        eyes_alone = pad_marks(eyes, answer.marks.shape[1])
        marks = torch.where(complete[:, None, None], answer.marks, eyes_alone)
        return Alignment(marks, answer.confidence * found)

    def _call_function(self, images: Images, rough_eyes: Tensor) -> Alignment:
        """The function's answer, on the host and with its shapes checked."""
        count = len(images)
        boxes = upload(boxes_from_eyes(rough_eyes), self.device)
        answer = self.external(list(images), boxes)
        if not isinstance(answer, tuple):
            answer = (answer, torch.ones(count))
        require(
            len(answer) == 2,
            f"The aligner {self.name} returned a tuple of {len(answer)}, not marks or (marks, confidence).",
        )
        marks = torch.as_tensor(answer[0]).to(rough_eyes)
        confidence = torch.as_tensor(answer[1]).to(rough_eyes)
        two_marks = (count, 2, 2)
        five_marks = (count, 5, 2)
        require(
            marks.shape in (two_marks, five_marks),
            f"The aligner {self.name} returned eyes of shape {tuple(marks.shape)}, not {two_marks}, "
            f"or {five_marks} with the nose and mouth.",
        )
        require(
            confidence.shape == (count,),
            f"The aligner {self.name} returned confidence of shape {tuple(confidence.shape)}, not ({count},).",
        )
        return Alignment(marks, confidence)


def _all_finite(marks: Tensor) -> Tensor:
    """(N,) whether a face has all its (N, K, 2) marks."""
    return marks.isfinite().flatten(1).all(1)
