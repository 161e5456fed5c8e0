"""Fitting a recognizer: whether to, on which faces, and the loop over them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.detection.roles import with_marks
from coma_torch.geometry.view import View
from coma_torch.recognition.chunks import faces_per_chunk
from coma_torch.runtime.devices import full_precision, upload
from coma_torch.runtime.distributed import shard
from coma_torch.runtime.errors import require

if TYPE_CHECKING:
    from coma_torch.recognition.base import Recognizer

_KEPT_BYTES = 2**29  # staged training faces are kept between passes up to this size


def training_rows(faces: Faces) -> Faces:
    """What a fit on this set learns from: its train rows, else its gallery, and all rows if it has no split."""
    if not any(faces.splits):
        return faces
    train = faces.train
    return train.stand_in or train


def needs_fit(recognizer: "Recognizer", faces: Faces, built_in: bool) -> bool:
    """Whether to fit a recognizer before it is used on these faces.

    One that is fitted stays as it is, unless it was asked for by a built-in name and the faces have train rows.
    """
    if not recognizer.fit_passes:
        return False
    return not recognizer.fitted or (built_in and "train" in faces.splits)


class Pass(NamedTuple):
    """One pass over the training faces: `update` takes each staged chunk and its labels, then `finish` solves."""

    update: Callable[[View, Tensor], None]
    finish: Callable[[], None]


class Fitting:
    """A fit, cut into steps that a plain loop or a Lightning Trainer can drive."""

    def __init__(self, recognizer: "Recognizer", faces: Faces, progress: bool = False) -> None:
        require(len(faces), "There are no training faces. Mark some rows as train, or fit on the gallery.")
        self.recognizer, self.faces = recognizer, with_marks(faces, "train", recognizer.device, progress)
        self.labels, self.stage = self.faces.labels(self.faces.people), recognizer.stage("train")
        self.chunks = shard(self.faces.chunks(faces_per_chunk(self.stage, recognizer.device, len(self.faces))))
        self._passes = recognizer.passes(self.faces)
        self._kept: dict[int, View] = {}

    def begin(self) -> None:
        """Start the next pass."""
        self._pass = next(self._passes)
        self._stream = self.faces.stream([c for i, c in enumerate(self.chunks) if i not in self._kept])

    @torch.no_grad()
    def update(self, index: int) -> None:
        """Feed a chunk to the pass. Chunks come in order."""
        chunk, device = self.chunks[index], self.recognizer.device
        with full_precision(device):
            view = self._kept.get(index) or self.stage.view(next(self._stream)[1], self.faces.marks[chunk], device)
            if 2 * len(self.faces) * self.stage.face_bytes <= _KEPT_BYTES:
                self._kept[index] = view
            self._pass.update(view, upload(self.labels[chunk], device))

    @torch.no_grad()
    def finish(self) -> None:
        """End the pass."""
        with full_precision(self.recognizer.device):
            self._pass.finish()
