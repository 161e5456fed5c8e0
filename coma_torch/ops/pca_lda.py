"""PCA and LDA from streamed sums."""

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.runtime.devices import float64_device
from coma_torch.runtime.distributed import all_gather, all_reduce_


def project(rows: Tensor, directions: Tensor, bias: Tensor | None = None) -> Tensor:
    """(..., F) rows times (D, F) directions -> (..., D).

    On the CPU a large product runs as a 1x1 convolution: oneDNN is as fast as MKL on Intel and faster on AMD.
    """
    if rows.device.type != "cpu" or rows.numel() < 256 * rows.shape[-1] or rows.dtype != torch.float32:
        return F.linear(rows, directions, bias)
    image = rows.reshape(1, -1, 1, rows.shape[-1]).permute(0, 3, 1, 2)
    return F.conv2d(image, directions[..., None, None], bias).permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)


def gram(rows: Tensor) -> Tensor:
    """rows @ rows.T for (N, F) rows. A large one is made from the blocks on and above its diagonal."""
    if len(rows) < 256:
        return rows @ rows.T
    top, bottom = rows.chunk(2)
    across = top @ bottom.T
    return torch.cat([torch.cat([gram(top), across], 1), torch.cat([across.T, gram(bottom)], 1)])


class StreamingPCA:
    """Accumulates `count` rows for PCA: the rows themselves if they are fewer than their length, else their moments."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.count, self.device = count, float64_device(device)
        self.rows: list[Tensor] = []
        self.sums = torch.empty(0)
        self.moment: Tensor | None = None

    def _start(self, features: int) -> None:
        if not len(self.sums):
            self.sums = torch.zeros(features, dtype=torch.float64, device=self.device)
            self.moment = self.sums.new_zeros(features, features) if self.count > features else None

    def update(self, rows: Tensor) -> None:
        """Add (B, F) rows."""
        rows = rows.to(self.device).double()
        self._start(rows.shape[1])
        self.sums += rows.sum(0)
        if self.moment is None:
            self.rows.append(rows)
        else:
            self.moment.addmm_(rows.T, rows)

    def solve(self, most: int) -> tuple[Tensor, Tensor, Tensor]:
        """The (F,) mean, (D, F) unit directions and (D,) variances, largest first. D stops at the data's rank."""
        self._start(max(all_gather([len(self.sums)])))  # a process may have had no chunk
        mean = all_reduce_(self.sums) / self.count
        if self.moment is None:
            rows = torch.cat([part.to(self.device) for part in all_gather(self.rows)]).sub_(mean)
            values, vectors = torch.linalg.eigh(gram(rows))
        else:
            values, vectors = torch.linalg.eigh(all_reduce_(self.moment) - self.count * torch.outer(mean, mean))
        kept = min(most, int((values > (values[-1] * 1e-9).clamp(min=1e-10)).sum()))
        values, vectors = values.flip(0)[:kept], vectors.flip(1)[:, :kept].T
        directions = (vectors @ rows) / values.sqrt()[:, None] if self.moment is None else vectors
        return mean, _fix_signs(directions), values / max(self.count - 1, 1)


class StreamingScatter:
    """Accumulates class sums and one second moment, which is all that LDA needs."""

    def __init__(self, classes: int, features: int, device: torch.device) -> None:
        self.moment = torch.zeros(features, features, dtype=torch.float64, device=float64_device(device))
        self.sums = self.moment.new_zeros(classes, features)
        self.counts = self.moment.new_zeros(classes)

    def update(self, rows: Tensor, labels: Tensor) -> None:
        """Add (S, N, D) roughly centred rows, of which [:, n] belong to the class labels[n]."""
        flat, labels = rows.flatten(0, 1), labels.to(self.moment.device)
        # One chunk's product is exact enough in float32, unless TF32 rounds it; the sum over chunks is not.
        flat = flat.double() if flat.is_cuda else flat
        self.moment += gram(flat.T).to(self.moment.device)
        self.sums.index_add_(0, labels, rows.sum(0).to(self.sums.device).double())
        self.counts.index_add_(0, labels, self.counts.new_full((len(labels),), len(rows)))

    def matrices(self) -> tuple[Tensor, Tensor]:
        """The within-class and the between-class covariance."""
        moment, sums, counts = (all_reduce_(t.clone()) for t in (self.moment, self.sums, self.counts))
        count, mean = counts.sum(), sums.sum(0) / counts.sum()
        of_means = sums.T @ (sums / counts.clamp(min=1)[:, None]) / count
        return moment / count - of_means, of_means - torch.outer(mean, mean)


def fisher_directions(within: Tensor, between: Tensor, count: int, shrinkage: float) -> Tensor:
    """(count, D) directions with the largest ratio of between- to within-class variance, which they whiten.

    `shrinkage` moves the within-class covariance that share of the way to a multiple of the identity.
    """
    values, vectors = torch.linalg.eigh(within)
    floor = 1e-6 * (within + between).diagonal().mean()  # with one image per class, this leaves PCA
    whiten = vectors / values.lerp(values.mean(), shrinkage).clamp(min=floor).sqrt()
    _, turns = torch.linalg.eigh(whiten.T @ between @ whiten)
    return _fix_signs((whiten @ turns.flip(1)[:, :count]).T)


def _fix_signs(directions: Tensor) -> Tensor:
    return directions * directions.gather(1, directions.abs().argmax(1, keepdim=True)).sign()
