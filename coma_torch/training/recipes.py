"""From a list of marked faces to a trained model."""

import inspect
import json
import re
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.utilities import rank_zero_only

from coma_torch.data.faces import Faces
from coma_torch.models.fingerprints import EXACT_LENGTH
from coma_torch.runtime.distributed import across_processes
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike, as_path, claim, write_bytes
from coma_torch.runtime.journal import locked_folder
from coma_torch.runtime.limits import MAX_BATCH_SIZE, MAX_CLUTTER, MAX_TRAINING_COUNT
from coma_torch.training.aligners.cascade import CascadeTraining
from coma_torch.training.aligners.mct import MctTraining
from coma_torch.training.aligners.net import NetTraining
from coma_torch.training.aligners.tiny import TinyTraining
from coma_torch.training.inpainter import InpainterTraining
from coma_torch.training.runner import Training, run
from coma_torch.training.synthetic.camera import SIDE, Camera, face_tiles
from coma_torch.training.synthetic.clutter import clutter_tiles, dead_leaves, sample_pictures

MODELS: dict[str, type[Training]] = {
    "net": NetTraining,
    "net-tiny": TinyTraining,
    "mct": MctTraining,
    "cascade": CascadeTraining,
    "inpainter": InpainterTraining,
}
MODEL_FILE = "model.safetensors"
RECORD_FILE = "training.json"
CHECKPOINT_FILE = "last.ckpt"
_OUR_RECORD = re.compile(r'\{\s*"model": "[\w-]+",\s*"seed": \d+,\s*"clutter"')
_HELD_OUT_PERCENT = 6


def is_held_out(names: Sequence[str], percent: int = _HELD_OUT_PERCENT) -> torch.Tensor:
    """(N,) which people validate. It depends on the name alone, so every model leaves out the same ones."""
    return torch.tensor([zlib.crc32(name.encode()) % 100 < percent for name in names])


def checked_options(model: str, options: dict[str, Any]) -> dict[str, Any]:
    """The model's options with their defaults filled in. An unknown one, or one of the wrong type, is refused."""
    require(model in MODELS, f"Unknown model {model!r}. Give one of {', '.join(MODELS)}.")
    defaults = {name: p.default for name, p in list(inspect.signature(MODELS[model]).parameters.items())[3:]}
    for name, value in options.items():
        require(name in defaults, f"{model} has no option {name!r}. It has {', '.join(defaults)}.")
        kind = type(defaults[name])
        fits = type(value) is kind or (kind is float and type(value) is int)
        require(fits, f"The option {name} is {value!r}. It must be of the type {kind.__name__}.")
        may_be_zero = name in ("tuning_epochs", "distillation", "weight_decay")
        require(
            kind in (str, bool) or value > 0 or (value == 0 and may_be_zero),
            f"The option {name} is {value}. It must be positive.",
        )
        most = MAX_BATCH_SIZE if name == "batch" else MAX_TRAINING_COUNT
        require(kind in (str, bool) or value <= most, f"The option {name} is {value}, past the limit of {most:,}.")
    return defaults | options


def cameras(faces: Faces, clutter: int, channels: int = 1) -> tuple[Camera, Camera]:
    """Cameras on the training people and on the held-out ones."""
    require(faces.marked.all(), "Training needs marked eyes in every row. `coma align` can propose them.")
    parts = [face_tiles(images, faces.eyes[chunk], channels) for chunk, images in faces.stream(faces.chunks())]
    tiles, eyes = map(torch.cat, zip(*parts, strict=True))
    names = [name or str(i) for i, name in enumerate(faces.identities)]
    held = is_held_out(names)
    held = held if held.any() else torch.tensor([name == names[-1] for name in names])
    require(not held.all(), "Training needs more people: some are held out to validate.")
    pictures = sample_pictures() + [dead_leaves(seed) for seed in range(clutter // 300)]
    background = clutter_tiles(pictures, clutter, SIDE, 0)
    return Camera(tiles[~held], eyes[~held], background), Camera(tiles[held], eyes[held], background)


def train(
    model: str,
    faces: Faces,
    folder: PathLike,
    options: dict[str, Any] | None = None,
    *,
    clutter: int = 3000,
    seed: int = 0,
    device: torch.device | str = "cpu",
    devices: int = 1,
    overwrite: bool = False,
    progress: bool = False,
) -> Path:
    """Train "net", "net-tiny", "mct", "cascade" or "inpainter", and return the path of the saved model.

    The folder also gets logs and a checkpoint after each epoch. An unfinished run in it is resumed, unless
    its inputs have changed.
    """
    options = checked_options(model, options or {})
    require(
        1 <= clutter <= MAX_CLUTTER, f"clutter is {clutter}. It must lie between 1 and the limit of {MAX_CLUTTER:,}."
    )
    folder = as_path(folder)
    leads = getattr(rank_zero_only, "rank", 0) == 0  # Lightning starts the other processes by repeating this call
    with locked_folder(folder) if leads else nullcontext():
        target = claim(folder / MODEL_FILE, overwrite)
        data = zlib.crc32(faces.fingerprints()[:, :EXACT_LENGTH].numpy().tobytes())
        recipe = json.dumps({"model": model, "seed": seed, "clutter": clutter, "faces": data, **options}, indent=1)
        _require_resumable(folder, recipe, overwrite)
        module = MODELS[model](*cameras(faces, clutter, MODELS[model].channels), seed=seed, **options)
        checkpoint = folder / CHECKPOINT_FILE
        # Lightning copies its checkpoint into place from the temporary folder, so a kill can leave half of one.
        if overwrite or not zipfile.is_zipfile(checkpoint):
            checkpoint.unlink(missing_ok=True)
        if leads:
            write_bytes(folder / RECORD_FILE, recipe.encode())
        with across_processes():
            if run(module, folder, torch.device(device), devices, progress):
                with across_processes(False):
                    module.result().save(target, half=not model.startswith("net"))
    return target


def _require_resumable(folder: Path, recipe: str, overwrite: bool) -> None:
    """Refuse to replace another training's checkpoint, or a record that is not ours."""
    record = folder / RECORD_FILE
    begun = record.read_text(errors="replace") if record.is_file() else ""
    claim(record, overwrite or _OUR_RECORD.match(begun) is not None)
    require(
        overwrite or begun == recipe or not (folder / CHECKPOINT_FILE).exists(),
        f"{folder} holds an unfinished training with other faces or options. Restore them, or pass --overwrite.",
    )
