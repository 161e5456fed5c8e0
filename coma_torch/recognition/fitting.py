"""Fitting a recognizer: whether to, on which faces, and the loop over them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.detection.roles import with_marks
from coma_torch.geometry.view import View
from coma_torch.recognition.chunks import faces_per_chunk
from coma_torch.runtime.devices import full_precision, upload
from coma_torch.runtime.distributed import shard
from coma_torch.runtime.errors import require
from coma_torch.runtime.progress import progress_bar

if TYPE_CHECKING:
    from coma_torch.recognition.base import Recognizer

_KEPT_BYTES = 2**29  # staged training faces are kept between passes up to this size, which is a round number
_LAYOUTS_OF_A_CANVAS = 2  # a view keeps its pixels by face, and again by pixel

Pass = Callable[[View, Tensor], None]
"""One pass over the training faces. It is called with each staged chunk of N faces, and their (N,) labels."""


def training_rows(faces: Faces) -> Faces:
    """What a fit on this set learns from: its train rows, else its gallery, and all rows if it has no split."""
    if not any(faces.splits):
        return faces
    train = faces.train
    if train.stand_in:
        return train.stand_in
    return train


def needs_fit(recognizer: "Recognizer", faces: Faces, built_in: bool) -> bool:
    """Whether to fit a recognizer before it is used on these faces.

    One that is fitted stays as it is, unless it was asked for by a built-in name and the faces have train rows.
    """
    if not recognizer.fit_passes:
        return False
    if not recognizer.fitted:
        return True
    return built_in and "train" in faces.splits


def faces_to_fit(recognizer: "Recognizer", faces: Faces) -> Faces | None:
    """What `recognizer.fit(faces)` learns from, or None if the recognizer stays as it is.

    The `train` of a list without train rows is empty, and offers the gallery in its place. Shipped weights are
    kept in preference to that.
    """
    if not recognizer.fit_passes:
        return None
    if len(faces) or faces.stand_in is None:
        return faces
    if recognizer.shipped:
        return None
    return faces.stand_in


class Fitting:
    """A fit, cut into steps that `run` or a Lightning Trainer can drive.

    Attributes:
        chunks: This process's rows of the faces. Each pass is `begin`, an `update` for each chunk, and `finish`.
    """

    def __init__(self, recognizer: "Recognizer", faces: Faces, progress: bool = False) -> None:
        require(len(faces), "There are no training faces. Mark some rows as train, or fit on the gallery.")
        self.recognizer = recognizer
        self.progress = progress
        self.faces = with_marks(faces, "train", recognizer.device, progress)
        recognizer.settle_input(self.faces)
        self.labels = self.faces.labels(self.faces.people)
        self.stage = recognizer.stage("train")
        length = faces_per_chunk(self.stage, recognizer.device, len(self.faces))
        self.chunks = shard(self.faces.chunks(length))

        staged_bytes = _LAYOUTS_OF_A_CANVAS * len(self.faces) * self.stage.face_bytes
        self._keeps_views = staged_bytes <= _KEPT_BYTES
        self._kept: dict[int, View] = {}
        self._passes = recognizer.passes(self.faces)
        self._pass = next(self._passes, None)

    def run(self) -> None:
        """Make all passes."""
        passes = self.recognizer.fit_passes
        steps = passes * len(self.chunks)
        with progress_bar(f"Fitting {self.recognizer.name}", steps, self.progress, "chunk") as bar:
            for _ in range(passes):
                self.begin()
                for index in range(len(self.chunks)):
                    self.update(index)
                    bar.update()
                self.finish()

    def begin(self) -> None:
        """Start a pass, by decoding the chunks that were not kept from the one before."""
        missing = [chunk for index, chunk in enumerate(self.chunks) if index not in self._kept]
        self._stream = self.faces.stream(missing)

    @torch.no_grad()
    def update(self, index: int) -> None:
        """Feed a chunk to the pass. Chunks come in order."""
        assert self._pass is not None, "the recognizer has fewer passes than its fit_passes"
        device = self.recognizer.device
        with full_precision(device):
            view = self._view(index)
            labels = self.labels[self.chunks[index]]
            self._pass(view, upload(labels, device))

    @torch.no_grad()
    def finish(self) -> None:
        """End the pass. The recognizer solves what it has accumulated, and sets up its next pass if it has one."""
        with full_precision(self.recognizer.device):
            self._pass = next(self._passes, None)

    def _view(self, index: int) -> View:
        if index in self._kept:
            return self._kept[index]
        chunk, images = next(self._stream)
        view = self.stage.view(images, self.faces.marks[chunk], self.recognizer.device)
        if self._keeps_views:
            self._kept[index] = view
        return view
