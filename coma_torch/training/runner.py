"""Running, resuming and logging any seeded Lightning module.

A training's folder holds the record of what it was started with, a checkpoint of its last whole epoch, CSV logs,
and in the end its result.
"""

import io
import json
import logging
import os
import signal
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint, TQDMProgressBar
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities import rank_zero_only

from coma_torch.runtime.distributed import across_processes
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike, as_path, claim, write_bytes
from coma_torch.runtime.journal import locked_folder
from coma_torch.training.seeded import SeededModule

MODEL_FILE = "model.safetensors"
RECORD_FILE = "training.json"
CHECKPOINT_FILE = "last.ckpt"

_STEPS_PER_REDRAW = 10  # of the progress bar


class Record(NamedTuple):
    """All that decides a training's result, as values that JSON can hold. Only an equal record resumes it.

    Attributes:
        inputs: What every training of this family has, such as the seed and a checksum of the data. A file that
            lacks one of these keys is taken for somebody else's, and is not replaced.
        options: The module's own options.
    """

    inputs: Mapping[str, object]
    options: Mapping[str, object]

    def text(self) -> str:
        """What the folder stores."""
        return json.dumps({**self.inputs, **self.options}, indent=1)


def run(
    build_module: Callable[[], SeededModule],
    folder: PathLike,
    record: Record,
    *,
    result_name: str = MODEL_FILE,
    device: torch.device | str = "cpu",
    devices: int = 1,
    overwrite: bool = False,
    progress: bool = False,
) -> Path:
    """Train a module, from the folder's checkpoint if it has one, and return the path of its saved result.

    Args:
        build_module: Makes the untrained module. It is called once the folder has been accepted, and before
            anything in it changes.
        result_name: The file in the folder that the module's `save_result` writes.
        devices: Processes on this machine. Lightning starts the others by running the program again.
        overwrite: Start afresh, and replace whatever training the folder holds.
    """
    folder = as_path(folder)
    with claimed_result(folder / result_name, overwrite) as result:
        module = fit(build_module, folder, record, torch.device(device), devices, overwrite, progress)
        if module.trainer.is_global_zero:
            with across_processes(False):
                module.save_result(result)
    return result


def fit[ModuleT: SeededModule](
    build_module: Callable[[], ModuleT],
    folder: Path,
    record: Record,
    device: torch.device,
    devices: int,
    overwrite: bool,
    progress: bool,
) -> ModuleT:
    """The trained module, in a folder that is `held`. The arguments are those of `run`."""
    if not overwrite:
        _require_resumable(folder, record)
    module = build_module()
    checkpoint = _usable_checkpoint(folder, overwrite)
    if is_first_process():
        write_bytes(folder / RECORD_FILE, record.text().encode())
    with quiet_lightning():
        trainer = _logging_trainer(folder, module.epochs, device, devices, progress)
        with across_processes():
            fit_or_interrupt(trainer, module, ckpt_path=checkpoint, weights_only=True)
    return module


def held(folder: Path) -> AbstractContextManager[None]:
    """Lock a training's folder. The other processes repeat the call while the first holds the lock."""
    return locked_folder(folder) if is_first_process() else nullcontext()


@contextmanager
def claimed_result(path: Path, overwrite: bool) -> Iterator[Path]:
    """Lock the folder of a training's result, and refuse a result that exists and must stay."""
    with held(path.parent):
        yield claim(path, overwrite)


def is_first_process() -> bool:
    """By the launcher's environment, since the process group does not exist yet."""
    return getattr(rank_zero_only, "rank", 0) == 0


def _require_resumable(folder: Path, record: Record) -> None:
    """Refuse to replace a record that is not ours, or to go on from another training's checkpoint."""
    stored = _read_record(folder / RECORD_FILE)
    is_ours = record.inputs.keys() <= stored.keys()
    claim(folder / RECORD_FILE, overwrite=is_ours)
    if (folder / CHECKPOINT_FILE).exists():
        require(
            stored == json.loads(record.text()),
            f"{folder} holds an unfinished training with other faces or options. Restore them, or pass --overwrite.",
        )


def _read_record(path: Path) -> dict[str, object]:
    """The stored entries. A file that is missing or is no record has none."""
    if not path.is_file():
        return {}
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def _usable_checkpoint(folder: Path, overwrite: bool) -> Path | None:
    """The checkpoint to resume from. One that is unwanted, or was cut short, is removed."""
    checkpoint = folder / CHECKPOINT_FILE
    if not overwrite and zipfile.is_zipfile(checkpoint):
        return checkpoint
    checkpoint.unlink(missing_ok=True)
    return None


class _AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer copies from the temporary folder, so a kill can leave half a checkpoint."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: PathLike, storage_options: Any = None) -> None:
        content = io.BytesIO()  # torch's file writer would report a full disk as a RuntimeError
        torch.save(checkpoint, content)
        write_bytes(path, content.getvalue())


def _logging_trainer(folder: Path, epochs: int, device: torch.device, devices: int, progress: bool) -> pl.Trainer:
    """A Trainer that keeps its logs and its last checkpoint in the folder."""
    checkpoint_name = Path(CHECKPOINT_FILE).stem
    saver = ModelCheckpoint(folder, checkpoint_name, enable_version_counter=False, save_on_train_epoch_end=True)
    callbacks: list[pl.Callback] = [saver]
    if progress:
        callbacks.append(TQDMProgressBar(refresh_rate=_STEPS_PER_REDRAW))
    nodes = node_count(devices)
    strategy = DDPStrategy(broadcast_buffers=False) if devices * nodes > 1 else "auto"
    return make_trainer(
        device,
        devices,
        num_nodes=nodes,
        strategy=strategy,
        max_epochs=epochs,
        logger=CSVLogger(folder, name="logs"),
        callbacks=callbacks,
        plugins=[_AtomicCheckpointIO()],
        enable_progress_bar=progress,
        log_every_n_steps=1,
    )


def make_trainer(device: torch.device, devices: int, **options: Any) -> pl.Trainer:
    """A Trainer on the user's device. Make it and use it inside `quiet_lightning`."""
    one_chosen = device.type == "cuda" and device.index is not None and devices == 1
    return pl.Trainer(
        accelerator=device.type,
        devices=[device.index] if one_chosen else devices,
        use_distributed_sampler=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **options,
    )


def fit_or_interrupt(trainer: pl.Trainer, module: pl.LightningModule, **options: Any) -> None:
    """`trainer.fit`, in which Ctrl-C stays a KeyboardInterrupt. Lightning would exit, and ignore the next one."""
    try:
        trainer.fit(module, **options)
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, signal.default_int_handler)
        raise KeyboardInterrupt from None


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Inside, Lightning keeps to itself the advice that is meant for authors of modules."""
    with warnings.catch_warnings(), ExitStack() as undo:
        for name in ("pytorch_lightning", "lightning_fabric"):
            logger = logging.getLogger(name)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
            warnings.filterwarnings("ignore", module=name)
        yield


def node_count(devices: int) -> int:
    """The number of machines that torchrun started."""
    processes = int(os.environ.get("WORLD_SIZE", devices))
    return max(1, processes // devices)
