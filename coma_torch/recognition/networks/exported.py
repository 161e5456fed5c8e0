"""ONNX and torch.export files as recognizers. They are the user's trusted code."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.export.passes import move_to_device_pass

from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.runtime.errors import InputError, missing_extra, require

_CUDA = "CUDAExecutionProvider"
_ERRORS_ONLY = 3  # ONNX Runtime's log level
_INPUT_TYPES = {"tensor(float16)": np.float16, "tensor(double)": np.float64}  # any other is given float32

# Places among the arguments of ATen's batch_norm(input, weight, bias, running_mean, running_var, training, ...).
_RUNNING_MEAN = 3
_TRAINING = 5


def load_onnx(path: Path, device: torch.device, **options: Any) -> Embedder:
    """An ONNX model with one (B, C, H, W) input. Its first output is the embedding."""
    network = _OnnxNetwork(path, device)
    return _embedder(path, network, network.input.shape, options).to(device)


class _OnnxNetwork:
    """An ONNX Runtime session as a function of crops. No gradient passes through it."""

    def __init__(self, path: Path, device: torch.device) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise missing_extra("An ONNX file", "onnx") from None
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = _ERRORS_ONLY  # InsightFace's files declare a batch of 1 on their output only
        settings.intra_op_num_threads = torch.get_num_threads()
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores in between

        self.on_gpu = device.type == "cuda" and _CUDA in onnxruntime.get_available_providers()
        providers: list[Any] = ["CPUExecutionProvider"]
        if self.on_gpu:
            providers.insert(0, (_CUDA, {"device_id": device.index or 0}))
        try:
            self.session = onnxruntime.InferenceSession(str(path), settings, providers)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InputError(f"{path} cannot be opened as an ONNX model: {error}") from None

        inputs = self.session.get_inputs()
        require(len(inputs) == 1, f"{path} has {len(inputs)} inputs. It must have one: the crops.")
        self.input = inputs[0]
        self.output = self.session.get_outputs()[0]
        self.dtype = _INPUT_TYPES.get(self.input.type, np.float32)

    def __deepcopy__(self, memo: dict[int, object]) -> "_OnnxNetwork":
        """Copies of a recognizer share the session, which never changes and cannot be copied."""
        return self

    def __call__(self, crops: Tensor) -> np.ndarray:
        if self.on_gpu and self.dtype is np.float32:
            return self._run_from_gpu(crops)
        array = crops.detach().cpu().numpy().astype(self.dtype, copy=False)
        return self.session.run([self.output.name], {self.input.name: array})[0]

    def _run_from_gpu(self, crops: Tensor) -> np.ndarray:
        """The session reads the crops where they are."""
        torch.cuda.current_stream(crops.device).synchronize()
        binding = self.session.io_binding()
        binding.bind_input(
            self.input.name, "cuda", crops.device.index, self.dtype, tuple(crops.shape), crops.data_ptr()
        )
        binding.bind_output(self.output.name)
        self.session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]


def load_exported(path: Path, device: torch.device, **options: Any) -> Embedder:
    """A program saved by torch.export.save, with one (B, C, H, W) input."""
    logging.getLogger("torch.export").setLevel(logging.ERROR)  # it logs a traceback before it raises
    try:
        program = move_to_device_pass(torch.export.load(path), device)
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
    return _embedder(path, program.module(), example.shape, options).to(device)


def _is_batch_norm_in_training(node: torch.fx.Node) -> bool:
    """One without running statistics uses its batch's in either mode, so that does not count."""
    if "batch_norm" not in str(node.target) or len(node.args) <= _TRAINING:
        return False
    return node.args[_TRAINING] is True and node.args[_RUNNING_MEAN] is not None


def _embedder(path: Path, network: Callable[[Tensor], Any], shape: Sequence[Any], options: dict[str, Any]) -> Embedder:
    """The `Embedder` of a file whose input has this shape. The options must agree with the sizes that it fixes."""
    require(len(shape) == 4, f"{path} takes an input of shape {list(shape)}, not (B, C, H, W).")
    batch_size, *crop_shape = [_fixed_size(size) for size in shape]
    options = {"name": path.stem} | options
    if batch_size is not None:
        options |= {"batch_size": batch_size, "fixed_batch": True}
    embedder = Embedder(network, **options)

    given = (embedder.channels, *embedder.template.size)
    agrees = all(fixed in (None, size) for fixed, size in zip(crop_shape, given, strict=True))
    require(
        agrees,
        f"{path} takes crops of shape {tuple(crop_shape)}, but its template and colour give {given}. "
        "Set --template or --colour.",
    )
    return embedder


def _fixed_size(size: object) -> int | None:
    """None for an axis of any size, which files mark by a name, a symbol or -1."""
    return size if isinstance(size, int) and size > 0 else None
