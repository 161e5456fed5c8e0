"""Ban et al.'s recognizer, reconstructed from the three sentences that describe it."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.geometry.templates import TEMPLATES
from coma_torch.geometry.view import View
from coma_torch.ops.normalise import standardise_, unit_length
from coma_torch.ops.pca_lda import StreamingPCA, StreamingScatter, fisher_directions, project
from coma_torch.ops.svm import nonnegative_svm
from coma_torch.recognition.base import TrainableRecognizer
from coma_torch.recognition.fitting import Pass
from coma_torch.runtime.devices import download
from coma_torch.runtime.distributed import all_gather
from coma_torch.runtime.errors import require

_BANDS = ((0, 45), (5, 23), (18, 45))  # rows of the mugshot: the whole face, the eyes, the nose and mouth
_ORIENTATIONS, _CELL = 8, 5
_MOST_FACES = 2000  # whose pairs train the SVM


class Composite(TrainableRecognizer):
    """Three PCAs of face bands and a distribution of edges give eight similarities, which a linear SVM weighs.

    Each of the four descriptions is compared twice, by the cosine of its components as they are and after
    whitening the differences within a person. The SVM separates intra-person from extra-person pairs in that
    space. Its weights are not negative, so they fold into the features, and the score is again one cosine.

    Args:
        components: Of each PCA, at most.
    """

    kind = "composite"
    fit_passes = 3
    directions: Tensor
    bias: Tensor
    whitening: Tensor
    weights: Tensor

    def __init__(self, components: int = 100) -> None:
        super().__init__()
        self.template, self.components = TEMPLATES["ban"], components
        for name in ("directions", "bias", "whitening", "weights"):
            self.register_buffer(name, torch.empty(0))

    @property
    def crop_bytes(self) -> int:
        return _ORIENTATIONS * super().crop_bytes

    def _describe(self, view: View) -> list[Tensor]:
        crops = view.crop(self.template, 1).flatten(0, 1)
        bands = [crops[:, 0, top:bottom].flatten(1).clone() for top, bottom in _BANDS]
        return [standardise_(part) for part in (*bands, edge_distribution(crops))]

    def _components(self, view: View) -> Tensor:
        """(S N, 4, D)."""
        parts = self._describe(view)
        directions = self.directions.split([part.shape[1] for part in parts], 1)
        return torch.stack([project(*each) for each in zip(parts, directions, self.bias, strict=True)], 1)

    def _measures(self, view: View) -> Tensor:
        """(S N, 8, D): unit vectors whose dot products are the eight similarities."""
        plain = self._components(view)
        return unit_length(torch.cat([plain, (plain.transpose(0, 1) @ self.whitening.mT).transpose(0, 1)], 1))

    def embed(self, view: View) -> Tensor:
        self.require_fitted()
        return (self._measures(view) * self.weights.sqrt()[:, None]).flatten(1).unflatten(0, view.shape)

    def passes(self, faces: Faces) -> Iterator[Pass]:
        faces.require_identities("training")
        require(len(faces.people) >= 2, f"{faces.origins[0]}: composite needs two people or more to train on.")
        principals = [StreamingPCA(len(faces), self.device) for _ in range(len(_BANDS) + 1)]

        def accumulate(view: View, _: Tensor) -> None:
            for principal, part in zip(principals, self._describe(view), strict=True):
                principal.update(part)

        def solve() -> None:
            solved = [principal.solve(self.components) for principal in principals]
            count = min(len(variances) for _, _, variances in solved)
            require(count, f"{faces.origins[0]}: all training faces look the same, so composite can learn nothing.")
            self.directions = torch.cat([d[:count] for _, d, _ in solved], 1).float().to(self.device)
            self.bias = torch.stack([-d[:count] @ mean for mean, d, _ in solved]).float().to(self.device)

        yield Pass(accumulate, solve)

        count = self.bias.shape[1]
        scatters = [StreamingScatter(len(faces.people), count, self.device) for _ in principals]

        def spread(view: View, labels: Tensor) -> None:
            for scatter, components in zip(scatters, self._components(view).unbind(1), strict=True):
                scatter.update(components[None], labels)

        def whiten() -> None:
            self.whitening = (
                torch.stack([fisher_directions(*s.matrices(), count, 0.1) for s in scatters]).float().to(self.device)
            )

        yield Pass(spread, whiten)

        kept: list[tuple[Tensor, Tensor]] = []
        people = max(2, len(faces.people) * _MOST_FACES // len(faces))

        def collect(view: View, labels: Tensor) -> None:
            measures, labels = download(self._measures(view), labels)
            kept.append((measures[labels < people], labels[labels < people]))

        def judge() -> None:
            measures, labels = map(torch.cat, zip(*all_gather(kept), strict=True))
            rows = slice(None, None, -(-len(labels) // (2 * _MOST_FACES)))
            self.weights = _svm_weights(measures[rows], labels[rows]).to(self.device)
            self.remember(faces)

        yield Pass(collect, judge)


def edge_distribution(crops: Tensor) -> Tensor:
    """(B, 1, H, W) -> (B, F): the square root of the gradient's strength in each orientation and 5x5 cell."""
    padded = F.pad(crops, [1] * 4, mode="replicate")
    dx, dy = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    angles = torch.arange(_ORIENTATIONS, device=crops.device)[:, None, None] * (2 * math.pi / _ORIENTATIONS)
    along = (dx * angles.cos()).addcmul_(dy, angles.sin()).relu_()
    return F.avg_pool2d(along.square_().div_(torch.hypot(dx, dy) + 1e-6), _CELL).sqrt_().flatten(1)


def _svm_weights(measures: Tensor, labels: Tensor) -> Tensor:
    """(8,) weights that sum to one. They are equal if nobody has two images."""
    first, second = torch.triu_indices(len(labels), len(labels), 1)
    same = labels[first] == labels[second]
    equal = torch.full((measures.shape[1],), 1 / measures.shape[1])
    if not same.any():
        return equal
    chosen = torch.cat([rows[:: -(-len(rows) // 50_000)] for rows in (same.nonzero()[:, 0], (~same).nonzero()[:, 0])])
    similarities = torch.stack([(m @ m.T)[first[chosen], second[chosen]] for m in measures.unbind(1)], 1)
    weights, _ = nonnegative_svm(similarities.double(), same[chosen])
    return (weights / weights.sum()).float() if weights.any() else equal
