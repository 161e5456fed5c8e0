"""Turning a module into ONNX, and writing a model only once ONNX Runtime has given torch's answers."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from coma_torch.recognition.networks.file_notes import KEY, FileNotes
from coma_torch.runtime.errors import InputError, missing_extra, require

if TYPE_CHECKING:
    from onnx import ModelProto

_OPSET = 18  # the oldest that torch's exporter writes without converting


def require_onnx(purpose: str) -> None:
    """Refuse to go on without the packages that write and run ONNX."""
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise missing_extra(purpose, "onnx")


def to_onnx(
    module: nn.Module, inputs: Mapping[str, Tensor], free_axes: Sequence[dict[int, str]], outputs: list[str], name: str
) -> "ModelProto":
    """Trace a module on the CPU.

    Args:
        inputs: Examples, by name.
        free_axes: For each input, the names of its axes that take any size.
        name: What messages call the module.
    """
    for logger in ("torch.onnx", "torch.export", "onnxscript"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=tuple(free_axes),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"{name} cannot be exported, since torch cannot trace it to ONNX: {cause}") from None
    assert program is not None
    model = program.model_proto
    _forget_sources(model)
    return model


def _forget_sources(model: "ModelProto") -> None:
    """The exporter notes a stack trace on each node, which holds the paths of the user's machine."""
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]


def add_notes(model: "ModelProto", notes: FileNotes) -> None:
    """Put them among the model's metadata, in place of any earlier ones."""
    others = {entry.key: entry.value for entry in model.metadata_props}
    del model.metadata_props[:]
    for key, value in (others | {KEY: notes.text()}).items():
        model.metadata_props.add(key=key, value=value)


def run_onnx(model: "ModelProto", inputs: Mapping[str, Tensor]) -> list[Tensor]:
    """The outputs that ONNX Runtime gives."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    outputs: Any = session.run(None, {name: values.contiguous().numpy() for name, values in inputs.items()})
    return [torch.from_numpy(output) for output in outputs]


def require_agreement(name: str, gaps: Tensor, most: float, unit: str) -> None:
    """Refuse a file whose answers lie further than that from torch's."""
    gap = float(gaps.max())
    require(gap <= most, f"The file of {name} was not written: its answers are {gap:.3g} {unit} from torch's.")
