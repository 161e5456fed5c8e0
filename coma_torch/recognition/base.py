"""The contract that every recognizer keeps: turn crops into features, enrol a gallery, then score probes."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.geometry.templates import Template, as_template
from coma_torch.geometry.view import Stage, View, widen
from coma_torch.models.base import Model
from coma_torch.models.fingerprints import FINGERPRINT_LENGTH
from coma_torch.ops.normalise import unit_length
from coma_torch.ops.pca_lda import project
from coma_torch.recognition.crop_input import checked_crops, view_of_crops
from coma_torch.recognition.fitting import Fitting, Pass, faces_to_fit
from coma_torch.runtime.devices import upload
from coma_torch.runtime.errors import require

TIE = 1e-6
"""Cosines closer than this differ by float32 rounding only: it is about eight times float32's epsilon."""


class Probes(NamedTuple):
    """Probes as a recognizer has read them: (S, N, D) unit features, and the view that they came from."""

    features: Tensor
    view: View


class Recognizer(Model):
    """Turns faces into features, which are compared by cosine. `model(crops)` gives them, as any module does.

    A subclass sets `template` and implements `embed(view)` or `forward(crops)`; each defaults to calling the other.
    It sees faces only through a `View` or its crops, and so never sees their true eyes.

    Attributes:
        template: The layout of its crops. A name becomes that `Template`.
        channels: Of its crops: 1 for grey, 3 for RGB.
        fit_passes: How many passes over the training faces `fit` makes.
        gives_unit_features: Whether `embed` and `forward` already give features of unit length. A subclass
            that overrides either does not inherit this.

    Example:
        >>> import torch
        >>> import coma_torch as coma
        >>> class Thumbnail(coma.Recognizer):
        ...     template = "ban"
        ...
        ...     def embed(self, view):
        ...         return view.pixels(self.template)[..., ::9] - 0.5
        >>> Thumbnail()(torch.rand(2, 3, 45, 40)).shape
        torch.Size([2, 200])
    """

    template: Template
    channels = 1
    fit_passes = 0
    gives_unit_features: ClassVar[bool] = False
    fit_notes: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = vars(cls)
        if isinstance(own.get("template"), str):
            cls.template = as_template(cls.template)
        if "embed" in own or "forward" in own:
            cls.gives_unit_features = own.get("gives_unit_features", False)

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
        return _no_fingerprints()

    @property
    def shipped(self) -> bool:
        """Whether it scores as the recognizer that ships fitted does."""
        return self.shipped_weights is not None

    @property
    def wraps_network(self) -> bool:
        """Whether it is, or is built on, the user's own network."""
        inner = [part for part in self.modules() if isinstance(part, Recognizer) and part is not self]
        return any(part.wraps_network for part in inner)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the last fit decided for the user."""
        return self.fit_notes

    @property
    def crop_bytes(self) -> int:
        """Working memory per face and setting."""
        return torch.float32.itemsize * self.channels * len(self.template.pixels)

    def forward(self, crops: Tensor) -> Tensor:
        """The features of faces that are already cropped, with all preprocessing. The crops are not changed.

        Args:
            crops: (B, C, H, W) in the model's template, grey or RGB, as uint8 or as float in 0..1. A subclass that
                implements this method alone is given float32 with its own `channels`, and without the mask.

        Returns:
            (B, D) features of unit length, differentiable in the crops.
        """
        self._require_implementation()
        crops = self.prepare_crops(crops)
        if not len(crops):  # a view needs a face, and only its features can tell D
            blank = crops.new_zeros(1, *crops.shape[1:])
            return self.unit_features(view_of_crops(blank, self.template))[0, :0]
        return self.unit_features(view_of_crops(crops, self.template))[0]

    def embed(self, view: View) -> Tensor:
        """The features of the faces in a view.

        Args:
            view: N faces at S settings.

        Returns:
            (S, N, D) features. They need not have unit length.
        """
        self._require_implementation()
        crops = view.crop(self.template, self.channels).flatten(0, 1)
        features = self(crops)
        require(
            _has_leading_shape(features, (len(crops),)),
            f"{self.name}.forward must return a (B, D) tensor, where B is the number of crops, here {len(crops)}.",
        )
        return features.unflatten(0, view.shape)

    def prepare_crops(self, crops: Tensor) -> Tensor:
        """Check and convert the argument of `forward`.

        Args:
            crops: As `forward` takes them.

        Returns:
            (B, channels, H, W) float32 in 0..1, which may share the memory of `crops`.
        """
        self.require_fitted()
        return checked_crops(crops, self.template, self.channels, self.name)

    def to_unit_length(self, features: Tensor) -> Tensor:
        """The (..., D) features that its `embed` or `forward` gave, as float32 of unit length."""
        features = features.float()
        return features if self.gives_unit_features else unit_length(features)

    def unit_features(self, view: View) -> Tensor:
        """The (S, N, D) features that `embed` gives for a view, checked and scaled to unit length."""
        features = self.embed(view)
        require(
            _has_leading_shape(features, view.shape),
            f"{self.name}.embed must return an (S, N, D) tensor, where (S, N) is view.shape, here {view.shape}.",
        )
        return self.to_unit_length(features)

    def enrol(self, view: View) -> Tensor:
        """Make gallery entries.

        Args:
            view: G faces at one setting.

        Returns:
            (K, G, D): K entries of unit length for each face.
        """
        return self.unit_features(view)

    def read(self, view: View) -> Probes:
        """Do the work on probes that does not depend on the gallery.

        Args:
            view: N faces at S settings.

        Returns:
            The probes as `compare` takes them.
        """
        return Probes(self.unit_features(view), view)

    def compare(self, probes: Probes, entries: Tensor) -> Tensor:
        """Score probes against a gallery.

        Args:
            probes: What `read` gave.
            entries: (K, G, D), as `enrol` gave them. The best of a face's K counts.

        Returns:
            (S, N, G) similarities.
        """
        return best_entries(probes.features, entries)

    def entries_at(self, blur_level: int, entries: Tensor) -> Tensor:
        """Choose the entries that `compare` uses for a probe.

        Args:
            blur_level: Of the probe, from 0 for a sharp face to 3 for a tiny one.
            entries: (K, G, D), as `enrol` gave them.

        Returns:
            Some or all of the K.
        """
        return entries

    def fit(self, faces: Faces, progress: bool = False) -> Self:
        """Learn from the faces' identities. Fitting again starts afresh.

        Args:
            faces: The training faces. Missing eyes are found. Given a list's `train` when it has no train rows, a
                recognizer keeps its shipped weights or else fits on the gallery.
            progress: Show a progress bar.

        Returns:
            The recognizer itself.
        """
        chosen = faces_to_fit(self, faces)
        if chosen is not None:
            Fitting(self, chosen, progress).run()
        return self

    def describe_input(self) -> str:
        """Its crops in words, for reports.

        Returns:
            Their size, and the colours and values that a network in it takes.
        """
        inner = next((part for part in self.children() if isinstance(part, Recognizer) and part.wraps_network), None)
        if inner is not None:
            return inner.describe_input()
        return f"{self.template.width}x{self.template.height} {'GREY' if self.channels == 1 else 'RGB'} crops"

    def settle_input(self, faces: Faces) -> None:
        """Let any network in it check its input on a few faces, once. Sweeps, fits and galleries call this.

        Args:
            faces: Those of them that have marks are sampled.
        """
        for part in self.children():
            if isinstance(part, Recognizer):
                part.settle_input(faces)

    def passes(self, faces: Faces) -> Iterator[Pass]:
        """A fit on these faces as a generator of `fit_passes` passes. It resumes when a pass has seen every face."""
        return iter(())

    def window(self, role: str) -> Tensor:
        """(M, 2) points of the face frame that span what it crops of a "train", "gallery" or "probe" face."""
        return self.template.corners()

    def stage(self, role: str, offsets: Tensor | None = None) -> Stage:
        """The canvas that holds all it crops of faces in that role, under any of the (S, K, 2) offsets."""
        window = self.window(role)
        if offsets is not None:
            window = widen(window, offsets)
        return Stage(self.template, window, self.channels)

    def require_fitted(self) -> None:
        """Refuse to go on before `fit`."""
        require(hasattr(self, "template"), f"The recognizer {self.name} has no template. Set one in its class.")
        require(self.fitted, f"The recognizer {self.name} is not fitted. Call fit(faces) first.")

    def _require_implementation(self) -> None:
        own_class = type(self)
        require(
            own_class.embed is not Recognizer.embed or own_class.forward is not Recognizer.forward,
            f"The recognizer {self.name} gives no features. Implement embed(view) or forward(crops) in its class.",
        )


class TrainableRecognizer(Recognizer):
    """A recognizer that is fitted, and remembers on which faces."""

    fingerprints: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("fingerprints", _no_fingerprints())

    @property
    def fitted(self) -> bool:
        return len(self.fingerprints) > 0

    @property
    def trained_on(self) -> Tensor:
        return self.fingerprints.cpu()

    def remember(self, faces: Faces) -> None:
        """End a fit on these faces."""
        self.origin = None
        self.fingerprints = upload(faces.fingerprints(), self.device)
        self.fit_notes = faces.notes


def _has_leading_shape(features: object, shape: tuple[int, ...]) -> bool:
    """Whether it is a tensor of shape (*shape, D)."""
    return isinstance(features, Tensor) and features.shape[:-1] == shape


def _no_fingerprints() -> Tensor:
    return torch.empty(0, FINGERPRINT_LENGTH, dtype=torch.long)


def best_entries(features: Tensor, entries: Tensor) -> Tensor:
    """(..., G) the cosine of (..., D) features with the nearest of each face's (K, G, D) entries."""
    scores = project(features, entries[0])
    for variant in entries[1:]:
        torch.maximum(scores, project(features, variant), out=scores)
    return scores
