"""Remedies that wrap any recognizer: modelling the error in the gallery, and retuning the probe's alignment."""

from collections.abc import Iterator, Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from coma_torch.alignment.base import CONFIDENT, Aligner
from coma_torch.alignment.loader import load_aligner
from coma_torch.data.degradations.distance import blur_at_width
from coma_torch.data.faces import Faces
from coma_torch.geometry.frames import EYE_DISTANCE, eye_error, offsets_between
from coma_torch.geometry.offsets import as_offsets, star_offsets
from coma_torch.geometry.templates import Template
from coma_torch.geometry.view import View, widen
from coma_torch.models.registry import Weights
from coma_torch.recognition.affine_correlation import best_move, farthest_moves, linearise, offsets_of
from coma_torch.recognition.base import Probes, Recognizer
from coma_torch.recognition.fitting import Pass
from coma_torch.runtime.devices import upload
from coma_torch.runtime.errors import require

_LARGEST_RADIUS = 6  # of Retune, in units of offsets; a round number
_DIFFERENCE_STEP = 1.0  # of Retune's central differences: one unit of offsets

_LARGEST_CORRECTION = 0.4  # in eye distances, chosen by trial. A larger one by Realign is more likely another face.
_CONTEXT = Template(72, 72, ((25.5, 30), (45.5, 30)))  # what Realign's aligner sees: a round size that holds the head


class Remedy(Recognizer):
    """Passes everything on to its base. A subclass overrides the step that it changes."""

    gives_unit_features = True

    def __init__(self, base: Recognizer) -> None:
        super().__init__()
        require(isinstance(base, Recognizer), f"A remedy wraps a recognizer, not a {type(base).__name__}.")
        self.to(base.device)
        require(base.name.rpartition("+")[2] != "matched", f"Put +matched last, after +{self.kind}.")
        self.base = base
        self.template = base.template
        self.channels = base.channels
        self.fit_passes = base.fit_passes

    @property
    def name(self) -> str:
        return f"{self.base.name}+{self.kind}"

    @property
    def fitted(self) -> bool:
        return self.base.fitted

    @property
    def trained_on(self) -> Tensor:
        return self.base.trained_on

    @property
    def wraps_network(self) -> bool:
        return self.base.wraps_network

    @property
    def notes(self) -> tuple[str, ...]:
        return self.base.notes

    @property
    def crop_bytes(self) -> int:
        return self.base.crop_bytes

    def window(self, role: str) -> Tensor:
        return self.base.window(role)

    def passes(self, faces: Faces) -> Iterator[Pass]:
        return self.base.passes(faces)

    def forward(self, crops: Tensor) -> Tensor:
        features = self.base(self.prepare_crops(crops))
        return self.base.to_unit_length(features)

    def embed(self, view: View) -> Tensor:
        return self.read(view).features

    def enrol(self, view: View) -> Tensor:
        return self.base.enrol(view)

    def read(self, view: View) -> Probes:
        return self.base.read(view)

    def compare(self, probes: Probes, entries: Tensor) -> Tensor:
        return self.base.compare(probes, entries)


class PerturbedGallery(Remedy):
    """Martinez's remedy: enrol each face at several offsets too, and match the nearest. Probes cost no more crops.

    It acts at enrolment, so `model(crops)` gives its base's features.

    Args:
        base: Any recognizer. `fit` fits it.
        offsets: (M, 2, 2). By default 2 each way along x, y, rotation and scale, which was chosen by trial.
        widths: Also enrol each face blurred as at these face widths, for probes far smaller than the gallery's.
    """

    kind = "perturb"

    def __init__(
        self, base: Recognizer, offsets: Tensor | ArrayLike | None = None, widths: Sequence[float] = ()
    ) -> None:
        super().__init__(base)
        if offsets is None:
            offsets = star_offsets(2)
        self.offsets = as_offsets(offsets)
        self.widths = list(widths)

    @property
    def shipped_weights(self) -> Weights | None:
        return self.base.shipped_weights

    def window(self, role: str) -> Tensor:
        window = super().window(role)
        return widen(window, self.offsets) if role == "gallery" else window

    def enrol(self, view: View) -> Tensor:
        entries = [self.base.enrol(view)]
        for offset in self.offsets:
            entries.append(self.base.enrol(view.moved(offset)))
        for width in self.widths:
            blurred = view.blurred(blur_at_width(width))
            entries.append(self.base.enrol(blurred))
        return torch.cat(entries)


class Recrop(Remedy):
    """Crop the probe again round its given eyes, and give each gallery face its best match.

    It acts at comparison, so `model(crops)` gives its base's features.

    Args:
        base: Any recognizer. `fit` fits it.
        offsets: (M, 2, 2). By default 1.5 each way along x, y, rotation and scale, which was chosen by trial.

    Example:
        >>> import coma_torch as coma
        >>> model = coma.Recrop(coma.Fisherface(), offsets=coma.star_offsets(2))
        >>> model = model.fit(coma.load_orl().train[:15])
        >>> model.name, model.base.fitted
        ('fisherface+recrop', True)
    """

    kind = "recrop"

    def __init__(self, base: Recognizer, offsets: Tensor | ArrayLike | None = None) -> None:
        super().__init__(base)
        if offsets is None:
            offsets = star_offsets(1.5)
        self.offsets = as_offsets(offsets)

    def window(self, role: str) -> Tensor:
        window = super().window(role)
        return widen(window, self.offsets) if role == "probe" else window

    def compare(self, probes: Probes, entries: Tensor) -> Tensor:
        scores = self.base.compare(probes, entries)
        for offset in self.offsets:
            moved = self.base.read(probes.view.moved(offset))
            torch.maximum(scores, self.base.compare(moved, entries), out=scores)
        return scores


class Retune(Remedy):
    """Affine correlation after Wakahara et al.: move the probe to where it best matches each leading candidate.

    The features are linearised in shift, rotation and scale by central differences, so the base needs no
    gradient. That gives the best offset for a candidate in closed form; the probe is then cropped there.
    It acts at comparison, so `model(crops)` gives its base's features.

    Args:
        base: Any recognizer. `fit` fits it.
        candidates: How many of the best gallery faces get a crop of their own.
        radius: The farthest move along each of the four axes, in units of offsets.
    """

    kind = "retune"

    def __init__(self, base: Recognizer, candidates: int = 5, radius: float = 3.0) -> None:
        super().__init__(base)
        require(
            candidates >= 1 and 0 < radius <= _LARGEST_RADIUS,
            f"Give one candidate or more, and a radius in 0..{_LARGEST_RADIUS}.",
        )
        self.candidates = candidates
        self.radius = radius

    def window(self, role: str) -> Tensor:
        window = super().window(role)
        if role != "probe":
            return window
        steps = star_offsets(max(self.radius, _DIFFERENCE_STEP))
        return widen(window, offsets_of(farthest_moves(), steps))

    def compare(self, probes: Probes, entries: Tensor) -> Tensor:
        scores = self.base.compare(probes, entries)
        steps = upload(star_offsets(_DIFFERENCE_STEP), self.device)
        stepped = [self.base.unit_features(probes.view.moved(step)) for step in steps]
        linearised = linearise(stepped)

        as_marked = entries[0]
        count = min(self.candidates, len(as_marked))
        leading = scores.topk(count)
        most_steps = self.radius / _DIFFERENCE_STEP
        for rank in range(count):
            candidate = as_marked[leading.indices[..., rank]]
            move = best_move(linearised, candidate, leading.values[..., rank])
            offsets = offsets_of(move.clamp(-most_steps, most_steps), steps)
            moved = self.base.read(probes.view.moved(offsets))
            torch.maximum(scores, self.base.compare(moved, entries), out=scores)
        return scores


class Realign(Remedy):
    """Let an aligner correct the given eyes of gallery and probe alike. This makes R near 1 by construction.

    `model(crops)` re-aligns within each crop, whose border repeats. Gradients treat the correction as a constant.
    The aligner plans on the host, so this remedy cannot be exported.

    Args:
        base: Any recognizer. `fit` fits it, on the eyes as they are given.
        aligner: As `coma.load_aligner` gives it. By default "net".
    """

    kind = "realign"
    gives_unit_features = True

    def __init__(self, base: Recognizer, aligner: Aligner | None = None) -> None:
        super().__init__(base)
        # Not by name: a stored file supplies these arguments, and a name could be module:object.
        require(isinstance(aligner, Aligner | None), "Realign takes an aligner, such as coma.load_aligner gives.")
        self.aligner = load_aligner("net" if aligner is None else aligner, base.device)
        self.context = _context_like(base.template)

    @property
    def crop_bytes(self) -> int:
        return torch.float32.itemsize * self.channels * len(self.context.pixels)

    def window(self, role: str) -> Tensor:
        window = super().window(role)
        if role == "train":
            return window
        corrections = star_offsets(EYE_DISTANCE * _LARGEST_CORRECTION / 2)
        return torch.cat([widen(window, corrections), self.context.corners()])

    def forward(self, crops: Tensor) -> Tensor:
        return Recognizer.forward(self, crops)  # by way of a view and `read`, not straight to the base

    def enrol(self, view: View) -> Tensor:
        return self.base.enrol(self._realigned(view))

    def read(self, view: View) -> Probes:
        return self.base.read(self._realigned(view))

    def _realigned(self, view: View) -> View:
        """The view with each face's eyes moved to where the aligner finds them, if it can be trusted."""
        crops = view.crop(self.context, 1).flatten(0, 1).detach()
        given_eyes = torch.tensor(self.context.marks).expand(len(crops), 2, 2)
        found = self.aligner.align_from(crops, given_eyes)
        offsets = offsets_between(given_eyes, found.eyes)
        is_confident = found.confidence >= CONFIDENT
        is_near = eye_error(offsets) < _LARGEST_CORRECTION
        is_trusted = is_confident & is_near
        corrections = torch.where(is_trusted[:, None, None], offsets, 0)
        return view.moved(corrections.unflatten(0, view.shape))


def _context_like(template: Template) -> Template:
    """The aligner's template, scaled to the eye distance of a recognizer's."""
    scale = template.eye_distance / _CONTEXT.eye_distance
    side = round(_CONTEXT.width * scale)
    eyes = tuple((x * scale, y * scale) for x, y in _CONTEXT.marks)
    return Template(side, side, eyes)
