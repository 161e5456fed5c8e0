"""Watching r* and R while a network trains."""

from collections.abc import Callable, Sequence
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor
from torchmetrics import Metric

from coma_torch.data.faces import Faces
from coma_torch.evaluation.metrics import overall_rate, robustness
from coma_torch.evaluation.sweeps.axes import Axis, paper_axes
from coma_torch.evaluation.sweeps.run import sweep
from coma_torch.geometry.offsets import as_offsets, join_offsets
from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.runtime.distributed import across_processes
from coma_torch.runtime.errors import require


class MisalignmentRobustness(Metric):
    """r0, and r* and R per axis, from hits at `self.offsets`: no offset first, then each axis in turn.

    Args:
        axes: By default the paper's three.
        sigma: Of the Gaussian that weights them.
    """

    full_state_update = False
    higher_is_better = True
    sums: Tensor
    probes: Tensor

    def __init__(self, axes: Sequence[Axis] | None = None, sigma: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.axes = list(axes or paper_axes())
        self.weights = [axis.weights(sigma).float() for axis in self.axes]
        self.offsets = as_offsets(join_offsets([torch.zeros(1, 2, 2), *(axis.offsets for axis in self.axes)]))
        self.add_state("sums", torch.zeros(1 + len(self.axes)), dist_reduce_fx="sum")
        self.add_state("probes", torch.zeros(()), dist_reduce_fx="sum")

    def update(self, hits: Tensor) -> None:
        """Add (S, N) bool: whether each probe was right at each of `offsets`."""
        require(
            hits.ndim == 2 and len(hits) == len(self.offsets),
            f"hits must be ({len(self.offsets)}, N), not {tuple(hits.shape)}.",
        )
        aligned, *parts = hits.to(self.sums).split([1, *map(len, self.weights)])
        rates = [
            part.amin(0) if axis.rule == "worst" else overall_rate(part, weights.to(part))
            for axis, weights, part in zip(self.axes, self.weights, parts, strict=True)
        ]
        self.sums += torch.stack([aligned[0], *rates]).sum(1)
        self.probes += hits.shape[1]

    def compute(self) -> dict[str, Tensor]:
        """r0, r_star/AXIS and R/AXIS."""
        r0, *overall = self.sums / self.probes.clamp(min=1)
        figures = {"r0": r0}
        for axis, r_star in zip(self.axes, overall, strict=True):
            figures |= {f"r_star/{axis.name}": r_star, f"R/{axis.name}": robustness(r_star, r0)}
        return figures


class MisalignmentMonitor(pl.Callback):
    """Sweeps the module at the end of training epochs, and logs coma/r0, coma/r_star/AXIS and coma/R/AXIS.

    Args:
        embed: Picks the embedding network or method out of the LightningModule. By default the module itself.
        every: Epochs between sweeps.
        options: For `Embedder`, such as `template`, `colour` and `value_range`.
    """

    def __init__(
        self,
        gallery: Faces,
        probe: Faces,
        embed: Callable[[Any], Any] | None = None,
        axes: Sequence[Axis] | None = None,
        sigma: float = 1.0,
        every: int = 1,
        **options: Any,
    ) -> None:
        require(every >= 1, f"every is {every}. Give 1 epoch or more.")
        self.gallery, self.probe, self.embed, self.every, self.options = gallery, probe, embed, every, options
        self.metric = MisalignmentRobustness(axes, sigma, sync_on_compute=False)  # the sweep already gathers

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if (trainer.current_epoch + 1) % self.every == 0:
            embedder = Embedder(self.embed(pl_module) if self.embed else pl_module, **self.options).to(pl_module.device)
            with across_processes():
                result = sweep(embedder, self.gallery, self.probe, self.metric.offsets, scores=False)
            self.metric.reset()
            self.metric.update(result.hits)
            pl_module.log_dict({f"coma/{name}": float(value) for name, value in self.metric.compute().items()})
