"""ONNX and torch.export files as recognizers. They are the user's trusted code."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.export.passes import move_to_device_pass

from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.runtime.errors import InputError, missing_extra, require


def load_onnx(path: Path, device: torch.device, **options: Any) -> Embedder:
    """An ONNX model with one (B, C, H, W) input. Its first output is the embedding."""
    try:
        import onnxruntime
    except ImportError:
        raise missing_extra("An ONNX file", "onnx") from None
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3  # InsightFace's files declare a batch of 1 on their output only
    settings.intra_op_num_threads = torch.get_num_threads()
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores in between
    on_gpu = device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    providers = [("CUDAExecutionProvider", {"device_id": device.index or 0})] * on_gpu + ["CPUExecutionProvider"]
    try:
        session = onnxruntime.InferenceSession(str(path), settings, providers)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(f"{path} cannot be opened as an ONNX model: {error}") from None
    require(
        len(session.get_inputs()) == 1, f"{path} has {len(session.get_inputs())} inputs. It must have one: the crops."
    )
    port, output = session.get_inputs()[0], session.get_outputs()[0].name
    dtype = {"tensor(float16)": np.float16, "tensor(double)": np.float64}.get(port.type, np.float32)

    def run(crops: Tensor) -> Any:
        if on_gpu and dtype is np.float32:
            torch.cuda.current_stream(crops.device).synchronize()
            binding = session.io_binding()
            binding.bind_input(port.name, "cuda", crops.device.index, dtype, tuple(crops.shape), crops.data_ptr())
            binding.bind_output(output)
            session.run_with_iobinding(binding)
            return binding.copy_outputs_to_cpu()[0]
        return session.run([output], {port.name: crops.cpu().numpy().astype(dtype, copy=False)})[0]

    return _embedder(path, run, port.shape, options).to(device)


def load_exported(path: Path, device: torch.device, **options: Any) -> Embedder:
    """A program saved by torch.export.save, with one (B, C, H, W) input."""
    logging.getLogger("torch.export").setLevel(logging.ERROR)  # it logs a traceback before it raises
    try:
        program = move_to_device_pass(torch.export.load(path), device)
    except Exception as error:  # archives, JSON and pickles each fail in their own way
        raise InputError(f"{path} cannot be opened as a torch.export program: {error}") from None
    signature = program.graph_signature
    require(len(signature.user_inputs) == 1, f"{path} must have one input: the crops.")
    require(
        not any(
            "batch_norm" in str(node.target) and node.args[5:6] == (True,) and node.args[3] is not None
            for node in program.graph.nodes
        ),
        f"{path} was exported in training mode, so a face's embedding would depend on its batch. Export model.eval().",
    )
    port = next(node for node in program.graph.nodes if node.name == signature.user_inputs[0])
    return _embedder(path, program.module(), port.meta["val"].shape, options).to(device)


def _embedder(path: Path, function: Any, shape: Any, options: dict[str, Any]) -> Embedder:
    fixed = [size if isinstance(size, int) and size > 0 else None for size in shape]
    require(len(fixed) == 4, f"{path} takes an input of shape {list(shape)}, not (B, C, H, W).")
    batch = {"batch_size": fixed[0], "fixed_batch": True} if fixed[0] else {}
    embedder = Embedder(function, **{"name": path.stem, **options, **batch})
    given = (embedder.channels, *embedder.template.size)
    require(
        all(size in (None, ours) for size, ours in zip(fixed[1:], given, strict=True)),
        f"{path} takes crops of shape {tuple(fixed[1:])}, but its template and colour give {given}. "
        "Set --template or --colour.",
    )
    return embedder
