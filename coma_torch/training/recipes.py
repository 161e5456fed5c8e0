"""`train`: from marked faces to one of the models that the package ships."""

import os
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from coma_torch.data.faces import Faces
from coma_torch.data.readers.load import load_faces
from coma_torch.models.fingerprints import EXACT_LENGTH
from coma_torch.runtime.devices import choose_device
from coma_torch.runtime.errors import require
from coma_torch.runtime.files import PathLike, as_path
from coma_torch.runtime.limits import MAX_CLUTTER, require_count
from coma_torch.training.aligners.cascade import CascadeTraining
from coma_torch.training.aligners.fine import FineTraining
from coma_torch.training.aligners.mct import MctTraining
from coma_torch.training.aligners.net import NetTraining
from coma_torch.training.aligners.tiny import TinyTraining
from coma_torch.training.gabor import train_gabor
from coma_torch.training.inpainter import InpainterTraining
from coma_torch.training.options import parse_options
from coma_torch.training.proposer import ProposerTraining
from coma_torch.training.runner import CHECKPOINT_FILE, MODEL_FILE, RECORD_FILE, Record, claimed_result, run
from coma_torch.training.synthetic.base import CameraTraining, cameras

MODULES: dict[str, type[CameraTraining]] = {
    "net": NetTraining,
    "net-tiny": TinyTraining,
    "net-fine": FineTraining,
    "proposer": ProposerTraining,
    "mct": MctTraining,
    "cascade": CascadeTraining,
    "inpainter": InpainterTraining,
}
_GABOR = "gabor"  # it is solved in closed form, so it has no module and no checkpoint
_NOT_OPTIONS = ("camera", "held_out", "seed")


def train(
    model: str,
    faces: Faces | PathLike | Any,
    folder: PathLike,
    options: Mapping[str, object] | None = None,
    *,
    clutter: int = 3000,
    seed: int = 0,
    device: torch.device | str = "cpu",
    devices: int = 1,
    overwrite: bool = False,
    progress: bool = False,
) -> Path:
    """Train one of the models that the package ships on your own faces, as `coma train` does.

    The folder gets `model.safetensors`. Except for "gabor" it also gets CSV logs, a record of the inputs and a
    checkpoint after each epoch, and the same call resumes an unfinished training from there.

    Args:
        model: The aligners "net", with its later stages "net-tiny" and "net-fine", or "mct"; the detectors'
            "proposer" and "cascade"; the "inpainter" of coverings; or the recognizer "gabor".
        faces: `Faces`, or anything that `load_faces` takes. "gabor" needs people with two images or more. The
            others need marked eyes in every row, and the `train` extra.
        folder: Where the training is kept. It is made if it is missing, and locked meanwhile.
        options: The model's own, such as `{"epochs": 4}`, as values or as their text. The docstring of its class
            in `coma_torch.training.recipes.MODULES` explains each. "gabor" has none.
        clutter: The number of face-free tiles to make.
        seed: Of the samples and the first weights, for which it also seeds torch's global generator.
        device: Where to train.
        devices: The number of GPUs or processes. Lightning starts the others by running your program again.
        overwrite: Start afresh, and replace a finished or an unfinished training in the folder.
        progress: Show a progress bar.

    Returns:
        The path of the saved model, which `coma.load` opens.

    Raises:
        InputError: For an unknown model or option, or a value outside its range; if the folder is in use, or holds
            a finished model or an unfinished training with other inputs.

    >>> import tempfile
    >>> import coma_torch as coma
    >>> faces = coma.load_orl(eyes=((28, 52), (63, 52))).gallery[:8]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = coma.train("net", faces, folder, {"epochs": 1, "steps": 1, "batch": 16}, clutter=4)
    ...     coma.load(path).kind
    'net'
    """
    checked = checked_options(model, options or {})
    _require_settings(model, clutter, seed, devices)
    if isinstance(device, str):
        device = choose_device(device)
    if not isinstance(faces, Faces):
        faces = load_faces(faces, seed=seed)
    folder = as_path(folder)
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file, not a folder.")
    _require_apart(checked.values(), folder)

    with claimed_result(folder / MODEL_FILE, overwrite) as result:
        if model == _GABOR:
            train_gabor(faces, device, progress).save(result, half=True)
            return result

        def build_module() -> CameraTraining:
            module_class = MODULES[model]
            training, held_out = cameras(faces, clutter, module_class.channels)
            return module_class(training, held_out, seed=seed, **checked)

        inputs = {"model": model, "seed": int(seed), "clutter": int(clutter), "faces": _checksum(faces)}
        record = Record(inputs, checked)
        return run(build_module, folder, record, device=device, devices=devices, overwrite=overwrite, progress=progress)


def checked_options(model: str, options: Mapping[str, object]) -> dict[str, Any]:
    """The model's options with their defaults filled in. An unknown one, or one outside its type, is refused."""
    if model == _GABOR:
        require(not options, "gabor takes no options.")
        return {}
    require(model in MODULES, f"Unknown model {model!r}. Give one of {', '.join(MODULES)}, {_GABOR}.")
    return parse_options(model, MODULES[model], options, skip=_NOT_OPTIONS)


def _require_settings(model: str, clutter: int, seed: int, devices: int) -> None:
    require_count("clutter tiles", clutter, MAX_CLUTTER)
    require(0 <= seed < 2**31, "The seed must lie in 0..2147483647.")
    require(devices >= 1, f"devices is {devices}. Give 1 or more.")
    require(model != _GABOR or devices == 1, "gabor trains on one device.")


def _require_apart(option_values: Iterable[object], folder: Path) -> None:
    """Refuse to replace a file that an option names, such as the model that a second stage starts from."""
    named_files = [value for value in option_values if isinstance(value, str) and os.path.isfile(value)]
    for name in (MODEL_FILE, RECORD_FILE, CHECKPOINT_FILE):
        output = folder / name
        is_input = output.exists() and any(output.samefile(file) for file in named_files)
        require(not is_input, f"{output} is one of the inputs. Write to another folder.")


def _checksum(faces: Faces) -> int:
    """Of the faces' exact digests, in their order."""
    digests = faces.fingerprints()[:, :EXACT_LENGTH]
    return zlib.crc32(digests.numpy().tobytes())
