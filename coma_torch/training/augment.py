"""Mis-alignment as an augmentation for training networks."""

import torch
from torch import Tensor, nn

from coma_torch.devices import chunk_length, full_precision, upload
from coma_torch.errors import require
from coma_torch.geometry.frames import move_marks, resize_points, similarity
from coma_torch.geometry.offsets import ErrorModel, Jitter
from coma_torch.geometry.pixels import sample
from coma_torch.geometry.templates import Template, as_template


class RandomMisalignment(nn.Module):
    """Re-crop aligned faces as if their marks had been off. In evaluation mode it changes nothing.

    Args:
        errors: An error model, or the sigma of a `Jitter`.
        template: Where the marks lie in the crops. Crops of another size are taken as resized ones.
        p: The chance that a face is moved.
        seed: None draws from torch's global generator. Each DataLoader worker and process gets its own stream.

    >>> RandomMisalignment(1.0, seed=0)(torch.rand(8, 3, 112, 112)).shape
    torch.Size([8, 3, 112, 112])
    """

    def __init__(
        self,
        errors: ErrorModel | float = 1.0,
        template: Template | str = "arcface",
        p: float = 1.0,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        require(0 <= p <= 1, f"p is {p}. It must lie in 0..1.")
        self.errors = Jitter(errors) if isinstance(errors, int | float) else errors
        self.template, self.p, self.seed, self._calls = as_template(template), p, seed, 0

    def _generator(self) -> torch.Generator | None:
        if self.seed is None:
            return None
        worker, self._calls = torch.utils.data.get_worker_info(), self._calls + 1
        rank = (
            torch.distributed.get_rank()
            if torch.distributed.is_available() and torch.distributed.is_initialized()
            else 0
        )
        return torch.Generator().manual_seed(hash((self.seed, self._calls, rank, worker.seed if worker else 0)) % 2**62)

    def forward(self, crops: Tensor) -> Tensor:
        """(B, C, H, W) or (C, H, W) crops, of any value range, -> the same shape and dtype. The border repeats."""
        require(crops.ndim in (3, 4), f"Crops must be (B, C, H, W) or (C, H, W), not {tuple(crops.shape)}.")
        if not self.training or not crops.numel():
            return crops
        batch, generator = crops.reshape(-1, *crops.shape[-3:]), self._generator()
        height, width = batch.shape[2:]
        marks = resize_points(
            torch.tensor(self.template.marks),
            torch.tensor([width / self.template.width, height / self.template.height]),
        )
        offsets = self.errors.sample(len(batch), generator, len(marks))
        chosen = upload(torch.rand(len(batch), 1, 1, 1, generator=generator) < self.p, crops.device)
        matrices = upload(similarity(marks, move_marks(marks, offsets)), crops.device)[:, None, None]
        x, y = torch.arange(width, device=crops.device), torch.arange(height, device=crops.device)[:, None]
        length, parts = chunk_length(32 * batch[0].numel(), crops.device), []
        with full_precision(crops.device):
            for some, matrix, moves in zip(*(t.split(length) for t in (batch, matrices, chosen)), strict=True):
                moved = sample(some.float(), matrix, x, y)
                parts.append(torch.where(moves, (moved if some.is_floating_point() else moved.round()).to(some), some))
        return torch.cat(parts).view(crops.shape)
