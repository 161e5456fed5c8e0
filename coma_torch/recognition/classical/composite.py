"""Ban et al.'s recognizer, reconstructed from the three sentences that describe it (section III.2).

They give no numbers, so those here are ours.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.geometry.templates import TEMPLATES
from coma_torch.geometry.view import View
from coma_torch.ops.normalise import standardised, unit_length
from coma_torch.ops.pca_lda import StreamingPCA, StreamingScatter, fisher_directions, project
from coma_torch.ops.svm import nonnegative_svm
from coma_torch.recognition.base import TrainableRecognizer
from coma_torch.recognition.classical.gradient_histograms import ORIENTATIONS, edge_distribution
from coma_torch.recognition.fitting import Pass
from coma_torch.runtime.devices import download
from coma_torch.runtime.distributed import all_gather
from coma_torch.runtime.errors import require

# Rows of the mugshot, whose eyes are in row 15: the whole face, the eyes, and the nose and mouth. Chosen by trial.
_BANDS = (slice(0, 45), slice(5, 23), slice(18, 45))
_DESCRIPTIONS = len(_BANDS) + 1  # and the edges
_SHRINKAGE = 0.1  # of the covariance within a person; a round number

# Round numbers that bound the SVM's time and memory.
_SVM_FACES = 2000  # about how many faces it learns from, taken person by person
_MOST_SVM_FACES = 2 * _SVM_FACES  # where those people have more images than most
_MOST_SVM_PAIRS = 50_000  # of one person, and as many of two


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
    gives_unit_features = True
    directions: Tensor
    bias: Tensor
    whitening: Tensor
    weights: Tensor

    def __init__(self, components: int = 100) -> None:
        super().__init__()
        self.template = TEMPLATES["ban"]
        self.components = components
        self.register_buffer("directions", torch.empty(0))  # (D, F), the four PCAs side by side
        self.register_buffer("bias", torch.empty(0))  # (4, D) takes away the training means
        self.register_buffer("whitening", torch.empty(0))  # (4, D, D)
        self.register_buffer("weights", torch.empty(0))  # (8,) of the similarities

    @property
    def crop_bytes(self) -> int:
        return ORIENTATIONS * super().crop_bytes

    def forward(self, crops: Tensor) -> Tensor:
        vectors = self._unit_vectors(self.prepare_crops(crops))
        weighted = vectors * self.weights.sqrt()[:, None]
        return unit_length(weighted.flatten(1))  # the weights sum to one, but a file may hold them rounded

    def _components(self, crops: Tensor) -> Tensor:
        """(B, 4, D): the principal components of each description."""
        descriptions = _describe(crops)
        lengths = [description.shape[1] for description in descriptions]
        pcas = self.directions.split(lengths, 1)
        components = []
        for description, directions, bias in zip(descriptions, pcas, self.bias, strict=True):
            components.append(project(description, directions, bias))
        return torch.stack(components, 1)

    def _unit_vectors(self, crops: Tensor) -> Tensor:
        """(B, 8, D): the vectors whose dot products are the eight similarities."""
        plain = self._components(crops)
        whitened = (plain.transpose(0, 1) @ self.whitening.mT).transpose(0, 1)
        return unit_length(torch.cat([plain, whitened], 1))

    def _crops(self, view: View) -> Tensor:
        return view.crop(self.template, 1).flatten(0, 1)

    def passes(self, faces: Faces) -> Iterator[Pass]:
        faces.require_identities("training")
        require(len(faces.people) >= 2, f"{faces.origins[0]}: composite needs two people or more to train on.")
        yield from self._fit_pcas(faces)
        yield from self._fit_whitening(faces)
        yield from self._fit_weights(faces)
        self.remember(faces)

    def _fit_pcas(self, faces: Faces) -> Iterator[Pass]:
        pcas = [StreamingPCA(len(faces), self.device) for _ in range(_DESCRIPTIONS)]

        def accumulate(view: View, _: Tensor) -> None:
            for pca, description in zip(pcas, _describe(self._crops(view)), strict=True):
                pca.update(description)

        yield accumulate

        solved = [pca.solve(self.components) for pca in pcas]
        count = min(len(directions) for _, directions, _ in solved)
        require(count, f"{faces.origins[0]}: all training faces look the same, so composite can learn nothing.")
        kept = []
        biases = []
        for mean, directions, _ in solved:
            kept.append(directions[:count])
            biases.append(-directions[:count] @ mean)
        self.directions = torch.cat(kept, 1).float().to(self.device)
        self.bias = torch.stack(biases).float().to(self.device)

    def _fit_whitening(self, faces: Faces) -> Iterator[Pass]:
        _, count = self.bias.shape
        scatters = [StreamingScatter(len(faces.people), count, self.device) for _ in range(_DESCRIPTIONS)]

        def accumulate(view: View, labels: Tensor) -> None:
            by_description = self._components(self._crops(view)).unbind(1)
            for scatter, components in zip(scatters, by_description, strict=True):
                scatter.update(components[None], labels)

        yield accumulate

        whitening = []
        for scatter in scatters:
            within, between = scatter.matrices()
            whitening.append(fisher_directions(within, between, count, _SHRINKAGE))
        self.whitening = torch.stack(whitening).float().to(self.device)

    def _fit_weights(self, faces: Faces) -> Iterator[Pass]:
        people = max(2, len(faces.people) * _SVM_FACES // len(faces))
        kept_vectors: list[Tensor] = []
        kept_labels: list[Tensor] = []

        def collect(view: View, labels: Tensor) -> None:
            vectors, labels = download(self._unit_vectors(self._crops(view)), labels)
            is_kept = labels < people
            kept_vectors.append(vectors[is_kept])
            kept_labels.append(labels[is_kept])

        yield collect

        vectors = _thinned(torch.cat(all_gather(kept_vectors)), _MOST_SVM_FACES)
        labels = _thinned(torch.cat(all_gather(kept_labels)), _MOST_SVM_FACES)
        self.weights = _svm_weights(vectors, labels).to(self.device)


def _describe(crops: Tensor) -> list[Tensor]:
    """The four (B, F) descriptions of (B, 1, H, W) crops, each centred and of unit length."""
    descriptions = [crops[:, 0, rows].flatten(1).clone() for rows in _BANDS]
    descriptions.append(edge_distribution(crops))
    return [standardised(description) for description in descriptions]


def _thinned(rows: Tensor, most: int) -> Tensor:
    """At most so many of the rows, evenly spaced."""
    step = math.ceil(len(rows) / most)
    return rows[::step]


def _svm_weights(vectors: Tensor, labels: Tensor) -> Tensor:
    """(8,) weights that sum to one, from (N, 8, D) unit vectors. They are equal if nobody has two images."""
    _, count, _ = vectors.shape
    equal_weights = torch.full((count,), 1 / count)
    first, second = torch.triu_indices(len(labels), len(labels), 1)
    is_same = labels[first] == labels[second]
    if not is_same.any():
        return equal_weights

    intra_person = _thinned(is_same.nonzero()[:, 0], _MOST_SVM_PAIRS)
    extra_person = _thinned((~is_same).nonzero()[:, 0], _MOST_SVM_PAIRS)
    pairs = torch.cat([intra_person, extra_person])
    similarities = []
    for of_one_kind in vectors.unbind(1):
        cosines = of_one_kind @ of_one_kind.T
        similarities.append(cosines[first[pairs], second[pairs]])

    weights, _ = nonnegative_svm(torch.stack(similarities, 1).double(), is_same[pairs])
    if not weights.any():
        return equal_weights
    return (weights / weights.sum()).float()
