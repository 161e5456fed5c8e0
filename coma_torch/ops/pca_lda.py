"""PCA and LDA from streamed sums."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.runtime.devices import float64_device
from coma_torch.runtime.distributed import all_gather, all_gather_tensors, all_reduce_

# Round numbers of rows, below which the plain product is used.
_FEWEST_ROWS_TO_CONVOLVE = 256
_FEWEST_ROWS_TO_SPLIT = 256

# Round numbers, well above rounding noise and well below any real variance.
_LEAST_EIGENVALUE_SHARE = 1e-9  # of the largest; a smaller one lies past the data's rank
_LEAST_EIGENVALUE = 1e-10  # for rows that are all equal
_LEAST_WITHIN_SHARE = 1e-6  # of the mean variance; with one image per class, this floor leaves PCA


def project(rows: Tensor, directions: Tensor, bias: Tensor | None = None) -> Tensor:
    """(..., F) rows times (D, F) directions -> (..., D).

    On the CPU a large product runs as a 1x1 convolution, which oneDNN computes in place of MKL. On two threads of an
    AMD EPYC, `F.linear` took 1.9 times as long for 576 x 3228 rows by 400 directions, and 2.3 for 4096 x 400 by 1196.
    A timing on one thread shows no gain, since torch then gives such a convolution to MKL too.
    """
    if torch.compiler.is_exporting():  # a choice by the number of rows would limit the program's batch
        return F.linear(rows, directions, bias)
    features = rows.shape[-1]
    is_large = rows.numel() >= _FEWEST_ROWS_TO_CONVOLVE * features
    if not (is_large and rows.device.type == "cpu" and rows.dtype == torch.float32):
        return F.linear(rows, directions, bias)
    image = rows.reshape(1, -1, 1, features).permute(0, 3, 1, 2)  # channels last, with one pixel per row
    projected = F.conv2d(image, directions[..., None, None], bias)
    return projected.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)


def gram(rows: Tensor) -> Tensor:
    """rows @ rows.T for (N, F) rows. A large one is made from the blocks on and above its diagonal."""
    if len(rows) < _FEWEST_ROWS_TO_SPLIT:
        return rows @ rows.T
    top, bottom = rows.chunk(2)
    off_diagonal = top @ bottom.T
    upper = torch.cat([gram(top), off_diagonal], 1)
    lower = torch.cat([off_diagonal.T, gram(bottom)], 1)
    return torch.cat([upper, lower])


class PrincipalComponents(NamedTuple):
    """The result of PCA, in float64, with the largest variance first.

    Attributes:
        mean: (F,).
        directions: (D, F) of unit length.
        variances: (D,) along the directions.
    """

    mean: Tensor
    directions: Tensor
    variances: Tensor


class StreamingPCA:
    """Accumulates `count` rows for PCA: the rows themselves if they are fewer than their length, else their moments."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.count = count
        self.device = float64_device(device)
        self.rows: list[Tensor] = []
        self.sums = torch.empty(0)
        self.moment: Tensor | None = None

    def _allocate_once(self, features: int) -> None:
        if len(self.sums):
            return
        self.sums = torch.zeros(features, dtype=torch.float64, device=self.device)
        if self.count > features:
            self.moment = self.sums.new_zeros(features, features)

    def update(self, rows: Tensor) -> None:
        """Add (B, F) rows."""
        rows = rows.to(self.device).double()
        self._allocate_once(rows.shape[1])
        self.sums += rows.sum(0)
        if self.moment is None:
            self.rows.append(rows)
        else:
            self.moment.addmm_(rows.T, rows)

    def solve(self, most: int) -> PrincipalComponents:
        """At most that many components of the rows of all processes. They stop at the data's rank."""
        features = max(all_gather([len(self.sums)]))  # a process may have had no chunk
        self._allocate_once(features)
        mean = all_reduce_(self.sums) / self.count
        if self.moment is None:
            # Turk and Pentland's method: the small Gram matrix has the eigenvalues of the large scatter matrix.
            parts = [part.to(self.device) for part in all_gather_tensors(self.rows)]
            centred = torch.cat(parts).sub_(mean)
            values, vectors = _leading_eigenpairs(gram(centred), most)
            directions = (vectors @ centred) / values.sqrt()[:, None]
        else:
            scatter = all_reduce_(self.moment) - self.count * torch.outer(mean, mean)
            values, directions = _leading_eigenpairs(scatter, most)
        variances = values / max(self.count - 1, 1)
        return PrincipalComponents(mean, _fix_signs(directions), variances)


def _leading_eigenpairs(matrix: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The largest eigenvalues of a symmetric matrix, up to its rank, and their eigenvectors as rows."""
    values, vectors = torch.linalg.eigh(matrix)  # ascending
    noise = (values[-1] * _LEAST_EIGENVALUE_SHARE).clamp(min=_LEAST_EIGENVALUE)
    rank = int((values > noise).sum())
    kept = min(most, rank)
    return values.flip(0)[:kept], vectors.flip(1)[:, :kept].T


class ClassCovariances(NamedTuple):
    """The (D, D) within-class and between-class covariance."""

    within: Tensor
    between: Tensor


class StreamingScatter:
    """Accumulates class sums and one second moment, which is all that LDA needs."""

    def __init__(self, classes: int, features: int, device: torch.device) -> None:
        self.moment = torch.zeros(features, features, dtype=torch.float64, device=float64_device(device))
        self.sums = self.moment.new_zeros(classes, features)
        self.counts = self.moment.new_zeros(classes)

    def update(self, rows: Tensor, labels: Tensor) -> None:
        """Add (S, N, D) roughly centred rows, of which [:, n] belong to the class labels[n]."""
        device = self.moment.device
        labels = labels.to(device)
        samples = rows.flatten(0, 1)
        # One chunk's product is exact enough in float32, unless TF32 rounds it; the sum over chunks is not.
        if samples.is_cuda:
            samples = samples.double()
        self.moment += gram(samples.T).to(device)
        self.sums.index_add_(0, labels, rows.sum(0).to(device).double())
        samples_per_face = self.counts.new_full((len(labels),), len(rows))
        self.counts.index_add_(0, labels, samples_per_face)

    def matrices(self) -> ClassCovariances:
        """The covariances of the rows of all processes."""
        moment = all_reduce_(self.moment.clone())
        class_sums = all_reduce_(self.sums.clone())
        class_counts = all_reduce_(self.counts.clone())
        count = class_counts.sum()
        mean = class_sums.sum(0) / count
        class_means = class_sums / class_counts.clamp(min=1)[:, None]
        moment_of_means = class_sums.T @ class_means / count
        within = moment / count - moment_of_means
        between = moment_of_means - torch.outer(mean, mean)
        return ClassCovariances(within, between)


def fisher_directions(within: Tensor, between: Tensor, count: int, shrinkage: float) -> Tensor:
    """(count, D) directions with the largest ratio of between- to within-class variance, which they whiten.

    `shrinkage` moves the within-class covariance that share of the way to a multiple of the identity.
    """
    variances, axes = torch.linalg.eigh(within)
    floor = _LEAST_WITHIN_SHARE * (within + between).diagonal().mean()
    shrunk_variances = variances.lerp(variances.mean(), shrinkage).clamp(min=floor)
    whitening = axes / shrunk_variances.sqrt()
    _, rotation = torch.linalg.eigh(whitening.T @ between @ whitening)  # ascending
    leading = rotation.flip(1)[:, :count]
    return _fix_signs((whitening @ leading).T)


def _fix_signs(directions: Tensor) -> Tensor:
    """Make each row's largest entry positive, since solvers differ in the sign of an eigenvector."""
    largest = directions.abs().argmax(1, keepdim=True)
    return directions * directions.gather(1, largest).sign()
