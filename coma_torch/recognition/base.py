"""The contract that every recognizer keeps: enrol a gallery, then score probes."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.geometry.templates import Template, as_template
from coma_torch.geometry.view import Stage, View, widen
from coma_torch.models.base import Model
from coma_torch.models.fingerprints import FINGERPRINT_LENGTH
from coma_torch.ops.normalise import unit_length
from coma_torch.ops.pca_lda import project
from coma_torch.recognition.fitting import Fitting, Pass
from coma_torch.runtime.devices import upload
from coma_torch.runtime.errors import require
from coma_torch.runtime.progress import progress_bar

TIE = 1e-6
"""Cosines closer than this differ by float32 rounding only."""


class Probes(NamedTuple):
    """Probes as a recognizer has read them: (S, N, D) unit features, and the view that they came from."""

    features: Tensor
    view: View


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
        return self.shipped_weights is not None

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
        """(K, N, D): K gallery entries for each face of a view with one setting."""
        return self.unit_features(view)

    def read(self, view: View) -> Probes:
        """The work on probes that does not depend on the gallery."""
        return Probes(self.unit_features(view), view)

    def compare(self, probes: Probes, entries: Tensor) -> Tensor:
        """(S, N, G) similarities to the faces enrolled as (K, G, D) entries. The best of the K counts."""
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
            with progress_bar(
                f"Fitting {self.name}", self.fit_passes * len(fitting.chunks), progress, "chunk"
            ) as shown:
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


class TrainableRecognizer(Recognizer):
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
        self.origin = None
        self.fingerprints, self.fit_notes = upload(faces.fingerprints(), self.device), faces.notes


def best_entries(features: Tensor, entries: Tensor) -> Tensor:
    """(..., G) the cosine of (..., D) features with the nearest of each face's (K, G, D) entries."""
    scores = project(features, entries[0])
    for variant in entries[1:]:
        torch.maximum(scores, project(features, variant), out=scores)
    return scores
