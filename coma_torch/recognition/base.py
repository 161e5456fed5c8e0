"""The contract that every recognizer keeps: enrol a gallery, then score probes."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from coma_torch.alignment.marking import with_eyes
from coma_torch.data.faces import Faces
from coma_torch.devices import chunk_length, full_precision, upload
from coma_torch.distributed import agreed, share
from coma_torch.errors import require
from coma_torch.fingerprints import FINGERPRINT_LENGTH
from coma_torch.geometry.templates import Template, as_template
from coma_torch.geometry.view import Stage, View, widen
from coma_torch.limits import MAX_SETTINGS
from coma_torch.model import Model
from coma_torch.ops.normalise import unit_length
from coma_torch.ops.subspace import project
from coma_torch.progress import bar

TIE = 1e-6
"""Cosines closer than this differ by float32 rounding only."""

_CACHED_CROPS = 576  # crops are written and read several times, so a step of them should stay in the cache
_KEPT_BYTES = 2**29  # staged training faces are kept between passes up to this size


class Probes(NamedTuple):
    """Probes as a recognizer has read them: (S, N, D) unit features, and the view that they came from."""

    features: Tensor
    view: View


class Pass(NamedTuple):
    """One pass over the training faces: `update` takes each staged chunk and its labels, then `finish` solves."""

    update: Callable[[View, Tensor], None]
    finish: Callable[[], None]


class Recognizer(Model):
    """A subclass implements `embed`. It sees faces only through a `View`, and so never sees their true eyes."""

    template: Template
    channels = 1
    fit_passes = 0
    """How many passes over the training faces `fit` makes."""
    fit_notes: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if isinstance(vars(cls).get("template"), str):
            cls.template = as_template(cls.template)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "template" and isinstance(value, str):
            value = as_template(value)
        super().__setattr__(name, value)

    @property
    def fitted(self) -> bool:
        """Whether it can enrol and score."""
        return True

    @property
    def trained_on(self) -> Tensor:
        """The fingerprints of the faces that it was fitted on, so that none of them is scored as a probe."""
        return torch.empty(0, FINGERPRINT_LENGTH, dtype=torch.long)

    @property
    def shipped(self) -> bool:
        """Whether it scores as the recognizer that ships fitted does."""
        return False

    @property
    def wraps_network(self) -> bool:
        """Whether it is, or is built on, the user's own network."""
        return any(hasattr(part, "external") for part in self.modules() if isinstance(part, Recognizer))

    @property
    def notes(self) -> tuple[str, ...]:
        """What the last fit decided for the user."""
        return self.fit_notes

    @property
    def crop_bytes(self) -> int:
        """Working memory per face and setting."""
        return 4 * self.channels * len(self.template.pixels)

    def window(self, role: str) -> Tensor:
        """(M, 2) points of the face frame that span what it crops of a "train", "gallery" or "probe" face."""
        return self.template.corners()

    def embed(self, view: View) -> Tensor:
        """(S, N, D) features, which are compared by cosine."""
        raise NotImplementedError

    def unit_features(self, view: View) -> Tensor:
        """`embed`, checked and scaled to unit length."""
        features = self.embed(view)
        require(
            isinstance(features, Tensor) and features.ndim == 3 and features.shape[:2] == view.shape,
            f"{self.name}.embed must return an (S, N, D) tensor, where (S, N) is view.shape, here {view.shape}.",
        )
        return unit_length(features.float())

    def enrol(self, view: View) -> Tensor:
        """(N, K, D): K gallery entries for each face of a view with one setting."""
        return self.unit_features(view).transpose(0, 1)

    def read(self, view: View) -> Probes:
        """The work on probes that does not depend on the gallery."""
        return Probes(self.unit_features(view), view)

    def compare(self, probes: Probes, entries: Tensor) -> Tensor:
        """(S, N, G) similarities to the faces enrolled as (G, K, D) entries. The best of the K counts."""
        return best_entries(probes.features, entries)

    def passes(self, faces: Faces) -> Iterator[Pass]:
        """The `fit_passes` passes that fit it. Each is made after the one before has finished."""
        return iter(())

    def fit(self, faces: Faces, progress: bool = False) -> Self:
        """Learn from the faces' identities. Missing eyes are found. Fitting again starts afresh.

        Given a list's `train` when it has no train rows, it keeps its shipped weights or else fits on the gallery.
        """
        if not len(faces) and faces.stand_in is not None:
            if self.shipped:
                return self
            faces = faces.stand_in
        if self.fit_passes:
            fitting = Fitting(self, faces, progress)
            with bar(f"Fitting {self.name}", self.fit_passes * len(fitting.chunks), progress, "chunk") as shown:
                for _ in range(self.fit_passes):
                    fitting.begin()
                    for index in range(len(fitting.chunks)):
                        fitting.update(index)
                        shown.update()
                    fitting.finish()
        return self

    def stage(self, role: str, offsets: Tensor | None = None) -> Stage:
        """The canvas that holds all it crops of faces in that role, under any of the offsets."""
        window = self.window(role)
        return Stage(self.template, window if offsets is None else widen(window, offsets), self.channels)

    def require_fitted(self) -> None:
        """Refuse to go on before `fit`."""
        require(hasattr(self, "template"), f"The recognizer {self.name} has no template. Set one in its class.")
        require(self.fitted, f"The recognizer {self.name} is not fitted. Call fit(faces) first.")


class Learner(Recognizer):
    """A recognizer that is fitted, and remembers on which faces."""

    fingerprints: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("fingerprints", torch.empty(0, FINGERPRINT_LENGTH, dtype=torch.long))

    @property
    def fitted(self) -> bool:
        return len(self.fingerprints) > 0

    @property
    def trained_on(self) -> Tensor:
        return self.fingerprints.cpu()

    def remember(self, faces: Faces) -> None:
        """End a fit on these faces."""
        self.fingerprints, self.fit_notes = upload(faces.fingerprints(), self.device), faces.notes


def best_entries(features: Tensor, entries: Tensor) -> Tensor:
    """(..., G) the cosine of (..., D) features with the nearest of each face's (G, K, D) entries."""
    scores = project(features, entries[:, 0])
    for k in range(1, entries.shape[1]):
        torch.maximum(scores, project(features, entries[:, k]), out=scores)
    return scores


def faces_per_chunk(stage: Stage, device: torch.device, count: int) -> int:
    """How many of `count` faces to stage at once: a multiple of eight that leaves no short last chunk."""
    most = chunk_length(stage.face_bytes, device, 48 if device.type == "cpu" else 2048)
    most = most - most % 8 or most
    even = math.ceil(count / math.ceil(count / most)) if count else most
    return agreed(min(most, even + -even % 8))


def settings_per_step(view: View, crop_bytes: int) -> int:
    """How many of a view's settings to crop at once, with that much working memory per crop."""
    faces = view.shape[1]
    most = max(1, _CACHED_CROPS // faces) if view.device.type == "cpu" else MAX_SETTINGS
    return chunk_length(faces * crop_bytes, view.device, most)


class Fitting:
    """A fit, cut into steps that a plain loop or a Lightning Trainer can drive."""

    def __init__(self, recognizer: Recognizer, faces: Faces, progress: bool = False) -> None:
        require(len(faces), "There are no training faces. Mark some rows as train, or fit on the gallery.")
        self.recognizer, self.faces = recognizer, with_eyes(faces, "train", recognizer.device, progress)
        self.labels, self.stage = self.faces.labels(self.faces.people), recognizer.stage("train")
        self.chunks = share(self.faces.chunks(faces_per_chunk(self.stage, recognizer.device, len(self.faces))))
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
