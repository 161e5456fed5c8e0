"""torch.export and TorchScript files as recognizers. They are the user's trusted code."""

import itertools
import logging
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass

from coma_torch.geometry.templates import as_template
from coma_torch.recognition.networks.calling import as_embeddings
from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.recognition.networks.file_input import FileInput, WithFileInput, file_embedder
from coma_torch.recognition.networks.file_notes import KEY, FileNotes
from coma_torch.runtime.errors import InputError, require

# Places among the arguments of ATen's batch_norm(input, weight, bias, running_mean, running_var, training, ...).
_RUNNING_MEAN = 3
_TRAINING = 5

# A TorchScript file does not say what it takes. These are the heights and widths of ArcFace, FaceNet, ImageNet
# networks, SphereFace, LightCNN, dlib and OpenFace.
_USUAL_SIZES = ((112, 112), (160, 160), (224, 224), (112, 96), (128, 128), (150, 150), (96, 96))


def load_torch_file(path: Path, device: torch.device, **options: Any) -> Embedder:
    """A program from torch.export.save or from torch.jit.save, whatever its suffix."""
    members = {Path(name).name for name in zipfile.ZipFile(path).namelist()} if zipfile.is_zipfile(path) else set()
    if "constants.pkl" in members:
        return _load_torchscript(path, device, options)
    require(
        "archive_format" in members or path.suffix.lower() == ".pt2",
        f"{path} is a pickle, which we do not open. Export the model to .pt2 or .onnx, or name it as module:object.",
    )
    return _load_exported(path, device, options)


def _load_exported(path: Path, device: torch.device, options: dict[str, Any]) -> Embedder:
    logging.getLogger("torch.export").setLevel(logging.ERROR)  # it logs a traceback before it raises
    extra_files = {KEY: ""}
    try:
        with path.open("rb") as file:
            program = move_to_device_pass(torch.export.load(file, extra_files=extra_files), device)
    except Exception as error:  # archives, JSON and pickles each fail in their own way
        raise InputError(f"{path} cannot be opened as a torch.export program: {error}") from None
    inputs = program.graph_signature.user_inputs
    require(len(inputs) == 1, f"{path} must have one input: the crops.")
    require(
        not any(_is_batch_norm_in_training(node) for node in program.graph.nodes),
        f"{path} was exported in training mode, so a face's embedding would depend on its batch. Export model.eval().",
    )
    nodes = {node.name: node for node in program.graph.nodes}
    example = nodes[inputs[0]].meta["val"]
    takes = FileInput.of(path, example.shape, example.dtype)
    return _embedder(path, program.module(), takes, device, options, FileNotes.read(path, extra_files.get(KEY)))


def _is_batch_norm_in_training(node: torch.fx.Node) -> bool:
    """One without running statistics uses its batch's in either mode, so that does not count."""
    if "batch_norm" not in str(node.target) or len(node.args) <= _TRAINING:
        return False
    return node.args[_TRAINING] is True and node.args[_RUNNING_MEAN] is not None


def _load_torchscript(path: Path, device: torch.device, options: dict[str, Any]) -> Embedder:
    try:
        from torch.jit._serialization import load  # since torch 2.16 it has no public name

        with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated is no news to its users
            module = load(path, map_location=device).eval()
    except ImportError:
        raise InputError(f"{path} is TorchScript, which this torch no longer reads. Export to .pt2 or .onnx.") from None
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path} cannot be opened as TorchScript: {error}") from None
    sizes = [as_template(options["template"]).size] if "template" in options else _USUAL_SIZES
    dtype = next((weight.dtype for weight in module.parameters() if weight.is_floating_point()), torch.float32)
    layouts = ((3, False), (1, False), (3, True))  # channels, and whether they come last
    for batch, (channels, channels_last), size in itertools.product((None, 1), layouts, sizes):
        takes = FileInput(batch, channels, *size, channels_last, dtype)
        if _accepts(module, takes, torch.zeros(batch or 2, channels, *size, device=device)):
            return _embedder(path, module, takes, device, options)
    tried = ", ".join(f"{width}x{height}" for height, width in sizes)
    raise InputError(f"{path} gives no (B, D) embeddings for crops of {tried}. Give its size as --template.")


@torch.no_grad()
def _accepts(module: nn.Module, takes: FileInput, crops: Tensor) -> bool:
    try:
        as_embeddings(module(takes.convert(crops)), len(crops), "It")
    except (RuntimeError, torch.jit.Error, InputError):
        return False
    return True


def _embedder(
    path: Path,
    module: nn.Module,
    takes: FileInput,
    device: torch.device,
    options: dict[str, Any],
    notes: FileNotes | None = None,
) -> Embedder:
    if takes.batch is not None:
        options = options | {"batch_size": takes.batch, "fixed_batch": True}
    return file_embedder(path, WithFileInput(module, takes), takes, device, options, notes)
