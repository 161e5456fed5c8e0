"""A tuned network as a file that takes the original's place: the same input, output and layers."""

import copy
import io
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from coma_torch.exporting.onnx_writer import add_notes, require_agreement, require_onnx, to_onnx
from coma_torch.exporting.recognizers import MOST_FEATURE_GAP
from coma_torch.recognition.loader import load_recognizer
from coma_torch.recognition.networks.calling import ForeignNetwork, evaluating
from coma_torch.recognition.networks.drawn_faces import drawn_faces
from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.recognition.networks.file_input import WithFileInput
from coma_torch.recognition.networks.file_notes import KEY, FileNotes
from coma_torch.runtime.errors import InputError, require

if TYPE_CHECKING:
    from onnx import ModelProto

_EXAMPLE_CROPS = 3


@torch.no_grad()
def drop_in_file(tuned: Embedder, source: object, path: Path) -> bytes:
    """The content of an .onnx or a .pt2 file, which has been opened again and checked against `tuned`.

    Args:
        tuned: Its network is a module: for an ONNX file, a copy of the twin.
        source: The original's network.
    """
    suffix = path.suffix.lower()
    require(suffix in (".onnx", ".pt2"), f"{path} must end in .onnx or .pt2, which says what to write.")
    network = copy.deepcopy(tuned.torch_network("hardened")).cpu()
    ancestors = tuned.ancestors
    tuned = tuned.with_network(network)
    notes = FileNotes(tuned.template, tuned.colour, tuned.value_range, ancestors)
    if suffix == ".pt2":
        with evaluating(network):
            content = _as_exported_program(tuned, notes)
    else:
        require_onnx("Writing an ONNX file")
        model = source.with_weights_of(network) if isinstance(source, ForeignNetwork) else _traced_to_onnx(tuned)
        add_notes(model, notes)
        content = model.SerializeToString()
    _check(tuned, content, suffix)
    return content


def _bare_network(tuned: Embedder) -> tuple[nn.Module, Tensor]:
    """The network as its user calls it, and an example of its input."""
    network = tuned.torch_network("saved")
    count = tuned.batch_size if tuned.fixed_batch and tuned.batch_size else _EXAMPLE_CROPS
    example = torch.zeros(count, tuned.channels, *tuned.template.size, dtype=tuned.input_dtype())
    if isinstance(network, WithFileInput):
        return network.network, network.takes.convert(example).contiguous()
    return network, example


def _traced_to_onnx(tuned: Embedder) -> "ModelProto":
    network, example = _bare_network(tuned)
    free_axes = {} if tuned.fixed_batch else {0: "batch"}
    with evaluating(network):
        return to_onnx(network, {"crops": example}, [free_axes], [], tuned.name)


def _as_exported_program(tuned: Embedder, notes: FileNotes) -> bytes:
    network, example = _bare_network(tuned)
    free_axes = {} if tuned.fixed_batch else {0: torch.export.Dim.DYNAMIC}
    try:
        program = torch.export.export(network, (example,), dynamic_shapes=(free_axes,))
    except Exception as error:  # whatever the user's code raises when it is traced
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"{tuned.name} cannot be written, since torch.export cannot trace it: {cause}") from None
    content = io.BytesIO()
    torch.export.save(program, content, extra_files={KEY: notes.text()})
    return content.getvalue()


def _check(tuned: Embedder, content: bytes, suffix: str) -> None:
    crops = drawn_faces(tuned.template)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"tuned{suffix}")
        file.write_bytes(content)
        found = load_recognizer(file)(crops)
    require_agreement(tuned.name, (found - tuned(crops)).norm(dim=1), MOST_FEATURE_GAP, "of their length")
