"""ONNX files as recognizers. ONNX Runtime computes on the CPU, and torch where that is faster or does not reach."""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from coma_torch.recognition.networks.calling import ForeignNetwork, choose_output, in_fixed_batches
from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.recognition.networks.file_input import FileInput, WithFileInput, file_embedder
from coma_torch.recognition.networks.file_notes import KEY, FileNotes
from coma_torch.recognition.networks.onnx_graph import OnnxGraph
from coma_torch.runtime.batching import LOW_PRECISION_CROPS
from coma_torch.runtime.errors import InputError, require

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_ERRORS_ONLY = 3  # ONNX Runtime's log level
_DTYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
    "tensor(uint8)": torch.uint8,
}
_TRIAL_SIDE = 112  # of a file that takes any size
_TRIAL_CROPS = 3
_WORTH_A_TWIN = 256  # crops, after which building one has paid off
_MOST_TWIN_ERROR = 2e-3  # of the outputs' norm; float16 files round to about half of this


def load_onnx(path: Path, device: torch.device, **options: Any) -> Embedder:
    """An ONNX model with one input that it needs: the crops."""
    network = OnnxNetwork(path)
    return file_embedder(path, network, network.takes, device, options, network.file_notes)


class OnnxNetwork(ForeignNetwork):
    """An ONNX file as a function of any number of (B, C, H, W) float crops, on any device."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._source, self._operators = _cleaned(path)
            self._session = self._open([_CPU])
        except InputError:
            raise
        except Exception as error:  # the errors of protobuf and of ONNX Runtime share no base class
            raise InputError(f"{path} cannot be opened as an ONNX model: {error}") from None

        inputs = self._session.get_inputs()
        names = ", ".join(each.name for each in inputs)
        require(len(inputs) == 1, f"{path} needs {len(inputs)} inputs ({names}). It must need one: the crops.")
        (self._input,) = inputs
        require(self._input.type in _DTYPES, f"{path} takes a {self._input.type}. It must take floats or uint8.")
        self.takes = FileInput.of(path, self._input.shape, _DTYPES[self._input.type])
        self._output_name = choose_output({each.name: each.shape for each in self._session.get_outputs()})
        self._gpu_sessions: dict[torch.device, onnxruntime.InferenceSession | None] = {}
        self._crops_seen = 0

    @property
    def file_notes(self) -> FileNotes | None:
        """What we noted in the file, if we wrote it."""
        return FileNotes.read(self.path, self._session.get_modelmeta().custom_metadata_map.get(KEY))

    def _open(self, providers: list[Any], simplified_file: Path | None = None) -> onnxruntime.InferenceSession:
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = _ERRORS_ONLY  # InsightFace's files declare a batch of 1 on their output only
        settings.intra_op_num_threads = torch.get_num_threads()
        settings.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores in between
        if "QuantizeLinear" not in self._operators:  # only the weights are quantised, and are best converted once
            settings.add_session_config_entry("session.disable_quant_qdq", "1")
        if simplified_file:
            settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
            settings.optimized_model_filepath = str(simplified_file)
        return onnxruntime.InferenceSession(self._source, settings, providers)

    def __deepcopy__(self, memo: dict[int, object]) -> "OnnxNetwork":
        """Copies of a recognizer share the sessions, which never change and cannot be copied."""
        return self

    def __call__(self, crops: Tensor) -> Tensor:
        if (not crops.is_cpu or crops.requires_grad) and (twin := self.twin):
            return twin.to(crops.device)(crops)
        self._crops_seen += len(crops)
        if self._is_faster_in_torch() and (twin := self.twin):
            batches = crops.contiguous(memory_format=torch.channels_last).split(LOW_PRECISION_CROPS.cpu)
            return torch.cat([twin.cpu()(batch) for batch in batches])
        return self._run(self._gpu_session(crops.device) or self._session, crops)

    def _is_faster_in_torch(self) -> bool:
        """ONNX Runtime 1.32 spends half of SFace's time in PReLU, and takes twice as long as the twin."""
        is_float32 = self.takes.dtype in (torch.float32, torch.uint8)
        return is_float32 and "PRelu" in self._operators and self._crops_seen > _WORTH_A_TWIN

    def _run(self, session: onnxruntime.InferenceSession, crops: Tensor) -> Tensor:
        def run_batch(batch: Tensor) -> Tensor:
            feed = {self._input.name: batch.contiguous().numpy()}
            output = torch.from_numpy(session.run([self._output_name], feed)[0])
            return output[None] if output.ndim == 1 and len(batch) == 1 else output

        return in_fixed_batches(run_batch, self.takes.convert(crops.detach().cpu()), self.takes.batch)

    def _gpu_session(self, device: torch.device) -> onnxruntime.InferenceSession | None:
        if device.type != "cuda" or _CUDA not in onnxruntime.get_available_providers():
            return None
        if device not in self._gpu_sessions:
            session = self._open([(_CUDA, {"device_id": device.index or 0}), _CPU])
            self._gpu_sessions[device] = session if _CUDA in session.get_providers() else None
        return self._gpu_sessions[device]

    def simplified(self) -> onnx.ModelProto:
        """The model with its constants worked out, and each batch normalisation folded into its convolution."""
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "simplified.onnx"
            self._open([_CPU], file)
            return onnx.load(file)

    def with_weights_of(self, twin: nn.Module) -> onnx.ModelProto:
        graph = next(part for part in twin.modules() if isinstance(part, OnnxGraph))
        weights = dict(zip(graph.weight_names, graph.weights, strict=True))
        model = self.simplified()
        for stored in model.graph.initializer:
            if stored.name in weights:
                stored.CopyFrom(onnx.numpy_helper.from_array(weights[stored.name].numpy(force=True), stored.name))
        domains = {"", *(node.domain for node in model.graph.node)}
        for opset in [opset for opset in model.opset_import if opset.domain not in domains]:
            model.opset_import.remove(opset)  # ONNX Runtime lists all of its own, which other runtimes refuse
        return model

    @cached_property
    def twin(self) -> nn.Module | None:
        """The same network in torch, if we can build one that gives ONNX Runtime's answers."""
        twin = self._checked_twin(batch=None)
        if twin is None and self.takes.batch:  # the graph's constants hold the batch in a way that we cannot follow
            twin = self._checked_twin(self.takes.batch)
        return twin

    def _checked_twin(self, batch: int | None) -> nn.Module | None:
        """One that runs so many crops at a time, or with None any number."""
        size = (self.takes.channels or 3, self.takes.height or _TRIAL_SIDE, self.takes.width or _TRIAL_SIDE)
        written_batch = None if batch else self.takes.batch or 1
        count = _TRIAL_CROPS + (self.takes.batch == _TRIAL_CROPS)  # the file's own batch would prove nothing
        crops = 255 * torch.rand(count, *size, generator=torch.Generator().manual_seed(0))
        try:
            with torch.inference_mode(False):
                graph = OnnxGraph(self.simplified().graph, self._input.name, self._output_name, written_batch)
                twin = WithFileInput(graph, self.takes, batch)
                twin.to(memory_format=torch.channels_last)  # twice as fast on the CPU
            expected = self._run(self._session, crops).float()
            error = (twin(crops).float().view_as(expected) - expected).norm()
        except NotImplementedError as missing:
            self.no_twin_because = f"its operator {missing} is not among those that we translate to torch"
            return None
        except Exception as failure:  # any operator may meet attributes or shapes that we did not foresee
            self.no_twin_because = f"its translation to torch failed ({type(failure).__name__}: {failure})"
            return None
        if not error <= _MOST_TWIN_ERROR * expected.norm():
            self.no_twin_because = "its translation to torch gives other answers"
            return None
        return twin.eval()

    def notes(self, name: str, device: torch.device) -> list[str]:
        notes = []
        if len(self._session.get_outputs()) > 1:
            notes.append(f"Of the outputs of {name}, {self._output_name!r} was taken as the embedding.")
        if device.type != "cpu" and not self.twin and not self._gpu_session(device):
            notes.append(
                f"{name} ran on the CPU and not on {device.type}: {self.no_twin_because}, and this ONNX Runtime "
                "cannot use that device. For CUDA, install onnxruntime-gpu."
            )
        return notes


def _cleaned(path: Path) -> tuple[str | bytes, set[str]]:
    """The model without the inputs that are weights or unused, and the names of its operators."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    graph = model.graph
    operators = {node.op_type for node in graph.node}
    has_subgraphs = any(attribute.HasField("g") for node in graph.node for attribute in node.attribute)
    used = {name for node in graph.node for name in node.input}
    weights = {each.name for each in graph.initializer}
    needed = [each for each in graph.input if each.name not in weights and (has_subgraphs or each.name in used)]
    if len(needed) == len(graph.input):
        return str(path), operators
    del graph.input[:]
    graph.input.extend(needed)
    model.ir_version = max(model.ir_version, 4)  # before that, every weight had to be an input too
    onnx.load_external_data_for_model(model, str(path.parent))
    return model.SerializeToString(), operators
