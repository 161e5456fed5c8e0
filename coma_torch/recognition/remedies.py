"""Remedies that wrap any recognizer: modelling the error in the gallery, and retuning the probe's alignment."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from coma_torch.alignment.base import CONFIDENT, Aligner
from coma_torch.alignment.loader import load_aligner
from coma_torch.data.degradations.distance import blur_at_width
from coma_torch.data.faces import Faces
from coma_torch.geometry.frames import eye_error, offsets_between
from coma_torch.geometry.offsets import as_offsets, star_offsets
from coma_torch.geometry.templates import Template
from coma_torch.geometry.view import View, widen
from coma_torch.models.registry import Weights
from coma_torch.recognition.base import Probes, Recognizer
from coma_torch.recognition.fitting import Pass
from coma_torch.runtime.devices import upload
from coma_torch.runtime.errors import require


class Remedy(Recognizer):
    """Passes everything on to its base. A subclass overrides the step that it changes."""

    def __init__(self, base: Recognizer) -> None:
        super().__init__()
        require(isinstance(base, Recognizer), f"A remedy wraps a recognizer, not a {type(base).__name__}.")
        self.to(base.device)
        self.base, self.template, self.channels, self.fit_passes = base, base.template, base.channels, base.fit_passes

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
    def notes(self) -> tuple[str, ...]:
        return self.base.notes

    @property
    def crop_bytes(self) -> int:
        return self.base.crop_bytes

    def window(self, role: str) -> Tensor:
        return self.base.window(role)

    def passes(self, faces: Faces) -> Iterator[Pass]:
        return self.base.passes(faces)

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

    Args:
        offsets: (M, 2, 2). By default 2 each way along x, y, rotation and scale.
        widths: Also enrol each face blurred as at these face widths, for probes far smaller than the gallery's.
    """

    kind = "perturb"

    def __init__(self, base: Recognizer, offsets: Any = None, widths: Sequence[float] = ()) -> None:
        super().__init__(base)
        self.offsets, self.widths = as_offsets(star_offsets(2) if offsets is None else offsets), list(widths)

    @property
    def shipped_weights(self) -> Weights | None:
        return self.base.shipped_weights

    def window(self, role: str) -> Tensor:
        return widen(super().window(role), self.offsets) if role == "gallery" else super().window(role)

    def enrol(self, view: View) -> Tensor:
        views = [view, *map(view.moved, self.offsets)]
        entries = [self.base.enrol(each) for each in views]
        return torch.cat(entries + [self.base.enrol(view.blurred(blur_at_width(width))) for width in self.widths])


class Recrop(Remedy):
    """Crop the probe again round its given eyes, and give each gallery face its best match.

    Args:
        offsets: (M, 2, 2). By default 1.5 each way along x, y, rotation and scale.
    """

    kind = "recrop"

    def __init__(self, base: Recognizer, offsets: Any = None) -> None:
        super().__init__(base)
        self.offsets = as_offsets(star_offsets(1.5) if offsets is None else offsets)

    def window(self, role: str) -> Tensor:
        return widen(super().window(role), self.offsets) if role == "probe" else super().window(role)

    def compare(self, probes: Probes, entries: Tensor) -> Tensor:
        scores = self.base.compare(probes, entries)
        for offset in self.offsets:
            torch.maximum(scores, self.base.compare(self.base.read(probes.view.moved(offset)), entries), out=scores)
        return scores


class Retune(Remedy):
    """Affine correlation after Wakahara et al.: move the probe to where it best matches each leading candidate.

    The features are linearised in shift, rotation and scale by central differences, so the base needs no
    gradient. That gives the best offset for a candidate in closed form; the probe is then cropped there.

    Args:
        candidates: How many of the best gallery faces get a crop of their own.
        radius: The farthest move along each of the four axes.
    """

    kind = "retune"
    _STEP = 1.0

    def __init__(self, base: Recognizer, candidates: int = 5, radius: float = 3.0) -> None:
        super().__init__(base)
        require(candidates >= 1 and 0 < radius <= 6, "Give one candidate or more, and a radius in 0..6.")
        self.candidates, self.radius = candidates, radius

    def window(self, role: str) -> Tensor:
        signs = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 4)
        extremes = (signs[..., None, None] * star_offsets(max(self.radius, self._STEP))[:4]).sum(1)
        return widen(super().window(role), extremes) if role == "probe" else super().window(role)

    def compare(self, probes: Probes, entries: Tensor) -> Tensor:
        scores, steps = self.base.compare(probes, entries), upload(star_offsets(self._STEP), self.device)
        around = torch.stack([self.base.unit_features(probes.view.moved(step)) for step in steps], -2)
        tangents = (around[..., :4, :] - around[..., 4:, :]) / 2  # (S, N, 4, D)
        gram = tangents @ tangents.mT
        gram += torch.eye(4, device=self.device) * (1e-3 * gram.diagonal(0, -2, -1).mean(-1)[..., None, None] + 1e-12)
        best, leaders = scores.topk(min(self.candidates, entries.shape[1]))
        for score, leader in zip(best.unbind(-1), leaders.unbind(-1), strict=True):
            # The cosine of f + J't with g peaks at t = (JJ')^-1 J g / (f.g), as J is orthogonal to the unit f.
            pull = (tangents * entries[0][leader][..., None, :]).sum(-1) / score.clamp(min=0.2)[..., None]
            move = torch.linalg.solve_ex(gram, pull).result.clamp(-self.radius / self._STEP, self.radius / self._STEP)
            moved = self.base.read(probes.view.moved((move[..., None, None] * steps[:4]).sum(-3)))
            torch.maximum(scores, self.base.compare(moved, entries), out=scores)
        return scores


class Realign(Remedy):
    """Let an aligner correct the given eyes of gallery and probe alike. This makes R near 1 by construction."""

    kind = "realign"
    _FARTHEST = 0.4  # eye distances; a larger correction is more likely another face

    def __init__(self, base: Recognizer, aligner: Aligner | None = None) -> None:
        super().__init__(base)
        # Not by name: a stored file supplies these arguments, and a name could be module:object.
        require(isinstance(aligner, Aligner | None), "Realign takes an aligner, such as coma.load_aligner gives.")
        self.aligner = load_aligner(aligner or "net", base.device)
        scale = base.template.eye_distance / 20
        self.context = Template(
            round(72 * scale), round(72 * scale), ((25.5 * scale, 30 * scale), (45.5 * scale, 30 * scale))
        )

    @property
    def crop_bytes(self) -> int:
        return 4 * self.channels * len(self.context.pixels)

    def window(self, role: str) -> Tensor:
        if role == "train":
            return super().window(role)
        return torch.cat([widen(super().window(role), star_offsets(28 * self._FARTHEST / 2)), self.context.corners()])

    def _realigned(self, view: View) -> View:
        crops = view.crop(self.context, 1).flatten(0, 1)
        given = torch.tensor(self.context.marks).expand(len(crops), 2, 2)
        found = self.aligner.align_from(crops, given)
        offsets = offsets_between(given, found.eyes)
        trusted = (found.confidence >= CONFIDENT) & (eye_error(offsets) < self._FARTHEST)
        return view.moved(torch.where(trusted[:, None, None], offsets, 0).unflatten(0, view.shape))

    def enrol(self, view: View) -> Tensor:
        return self.base.enrol(self._realigned(view))

    def read(self, view: View) -> Probes:
        return self.base.read(self._realigned(view))
