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
    """r0, and r* and R per axis, as a torchmetrics `Metric` over hits that you measure at its `offsets`.

    r0 is the rate with the eyes as given, r* its mean over an axis's errors, and R = r*/r0 (Shan et al.).

    Args:
        axes: By default the paper's three.
        sigma: Of the Gaussian that weights their settings, in units of 1/28 of the eye distance.
        options: For `torchmetrics.Metric`, such as `sync_on_compute`.

    Attributes:
        offsets: (S, K, 2) the settings to measure at: no offset first, then those of each axis in turn.

    >>> import coma_torch as coma
    >>> metric = coma.MisalignmentRobustness(coma.paper_axes(3, 3))
    >>> hits = torch.ones(len(metric.offsets), 4, dtype=torch.bool)  # as in coma.sweep(..., metric.offsets).hits
    >>> hits[1:, 0] = False  # one probe of four fails at every setting of every axis
    >>> metric.update(hits)
    >>> round(float(metric.compute()["R/rotation"]), 2)
    0.75
    """

    full_state_update = False
    higher_is_better = True
    sums: Tensor
    probes: Tensor

    def __init__(self, axes: Sequence[Axis] | None = None, sigma: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.axes = list(axes or paper_axes())
        self.weights = [axis.weights(sigma).float() for axis in self.axes]
        no_offset = torch.zeros(1, 2, 2)
        per_axis = [axis.offsets for axis in self.axes]
        self.offsets = as_offsets(join_offsets([no_offset, *per_axis]))
        self.add_state("sums", torch.zeros(1 + len(self.axes)), dist_reduce_fx="sum")
        self.add_state("probes", torch.zeros(()), dist_reduce_fx="sum")

    def update(self, hits: Tensor) -> None:
        """Add some probes.

        Args:
            hits: (S, N) bool: whether each of N probes was right at each of `offsets`.
        """
        require(
            hits.ndim == 2 and len(hits) == len(self.offsets),
            f"hits must be ({len(self.offsets)}, N), not {tuple(hits.shape)}.",
        )
        settings_per_axis = [len(weights) for weights in self.weights]
        aligned, *by_axis = hits.to(self.sums).split([1, *settings_per_axis])
        rates = [aligned[0]]
        for axis, weights, axis_hits in zip(self.axes, self.weights, by_axis, strict=True):
            if axis.rule == "worst":
                rates.append(axis_hits.amin(0))
            else:
                rates.append(overall_rate(axis_hits, weights.to(axis_hits)))
        self.sums += torch.stack(rates).sum(1)
        self.probes += hits.shape[1]

    def compute(self) -> dict[str, Tensor]:
        """The figures over all probes so far.

        Returns:
            Scalars under "r0", and under "r_star/AXIS" and "R/AXIS" for each axis's name. Rates lie in 0..1.
        """
        r0, *overall = self.sums / self.probes.clamp(min=1)
        figures = {"r0": r0}
        for axis, r_star in zip(self.axes, overall, strict=True):
            figures[f"r_star/{axis.name}"] = r_star
            figures[f"R/{axis.name}"] = robustness(r_star, r0)
        return figures


class MisalignmentMonitor(pl.Callback):
    """A Lightning callback that sweeps your network at the end of training epochs.

    It logs `coma/r0`, and `coma/r_star/AXIS` and `coma/R/AXIS` for each axis, as `MisalignmentRobustness` defines
    them. Under DDP the processes share the sweep.

    Args:
        gallery: The faces to enrol.
        probe: The faces to move and to name, of people in the gallery.
        embed: Picks the embedding network or method out of the LightningModule. By default the module itself.
        axes: By default the paper's three.
        sigma: Of the Gaussian that weights their settings, in units of 1/28 of the eye distance.
        every: Epochs between sweeps.
        options: For `Embedder`, such as `template`, `colour` and `value_range`.

    >>> import coma_torch as coma
    >>> faces = coma.load_orl()
    >>> monitor = coma.MisalignmentMonitor(faces.gallery, faces.probe, lambda module: module.backbone, every=5)
    >>> isinstance(monitor, pl.Callback)  # for pl.Trainer(callbacks=[monitor])
    True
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
        self.gallery = gallery
        self.probe = probe
        self.embed = embed
        self.every = every
        self.options = options
        self.metric = MisalignmentRobustness(axes, sigma, sync_on_compute=False)  # the sweep already gathers

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Sweep and log, if this epoch is due. Lightning calls it.

        Args:
            trainer: Tells the epoch.
            pl_module: Holds the network, and takes the figures.
        """
        epochs_done = trainer.current_epoch + 1
        if epochs_done % self.every != 0:
            return
        network = self.embed(pl_module) if self.embed else pl_module
        embedder = Embedder(network, **self.options, check_input=False).to(pl_module.device)
        with across_processes():
            result = sweep(embedder, self.gallery, self.probe, self.metric.offsets, scores=False)
        self.metric.reset()
        self.metric.update(result.hits)
        figures = self.metric.compute()
        pl_module.log_dict({f"coma/{name}": float(value) for name, value in figures.items()})
