"""A network whose layers can be given small learnt changes, while it still serves unchanged as their teacher."""

import copy
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.runtime.batching import LOW_PRECISION_CROPS
from coma_torch.runtime.devices import mixed_precision
from coma_torch.runtime.errors import require
from coma_torch.training.hardening.calls import CONVOLUTIONS, LINEAR_MAPS, PRODUCTS, VIEWS, LayerCall
from coma_torch.training.hardening.quick_gradients import QuickGradients

_MOST_INPUTS = 4096  # channels of a tuned layer; whitening takes their square
_MOST_ROWS = 8192  # of a layer's inputs, from which their moments are taken
_RIDGE = 0.1  # of the mean eigenvalue. It was chosen by trial, on held-out web faces


class Layer(NamedTuple):
    """The coordinates in which a layer's weight is learnt: weight + output_scale * (change @ whitening.T).

    In them every input direction has about the same strength, and every output its own spread. So one learning rate
    suits all layers of any network, whether or not its normalisations were folded in.

    Attributes:
        output_scale: (O,) each output's standard deviation.
        whitening: (I, I).
        inputs_first: Whether the weight is (I, O), as in a plain product, and not (O, I, ...).
    """

    output_scale: Tensor
    whitening: Tensor
    inputs_first: bool

    def zero_change(self, weight: Tensor) -> Tensor:
        """(O, ..., I)."""
        return torch.zeros((weight.T if self.inputs_first else weight.movedim(1, -1)).shape)

    def changed(self, weight: Tensor, change: Tensor) -> Tensor:
        """The weight with that change."""
        fan_in = change[0].numel()
        scale = self.output_scale.view(-1, *[1] * (change.ndim - 1)) / fan_in**0.5
        step = (change @ self.whitening.T) * scale
        return weight + (step.T if self.inputs_first else step.movedim(-1, 1))


class Student:
    """A private copy of a recognizer's network. Its dense layers are tuned, except for the last, which sets the space.

    Attributes:
        layers: By the name of their weight, once `choose_layers` has run.
    """

    def __init__(self, original: Embedder) -> None:
        network = original.torch_network("hardened")
        require(
            not _holds_torchscript(network),
            f"{original.name} cannot be hardened: TorchScript hides its layers. Give it as ONNX, .pt2 or a module.",
        )
        self.original = original
        self.network = copy.deepcopy(network).requires_grad_(False)
        for weight in self.network.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        self._runner = _Runner(self.network)
        self._embedder = original.with_network(self._runner)
        self.layers: dict[str, Layer] = {}

    def to(self, device: torch.device) -> None:
        """Move the network and the layers' coordinates."""
        self._embedder.to(device)
        for name, layer in self.layers.items():
            self.layers[name] = Layer(layer.output_scale.to(device), layer.whitening.to(device), layer.inputs_first)

    @torch.no_grad()
    def choose_layers(self, crops: Tensor) -> None:
        """Find the layers to tune, and their coordinates, by running the network on typical crops."""
        names = {id(weight): name for name, weight in self.network.named_parameters()}
        survey = _Survey(names)
        self._run(crops, survey)
        self.layers = survey.layers()
        require(self.layers, f"{self.original.name} cannot be hardened: it has no convolution or linear layer to tune.")

    def zero_changes(self) -> list[Tensor]:
        """One for each layer."""
        return [layer.zero_change(self.network.get_parameter(name)) for name, layer in self.layers.items()]

    def changed_weights(self, changes: Any) -> dict[str, Tensor]:
        """By name, from a change for each layer."""
        pairs = zip(self.layers.items(), changes, strict=True)
        return {name: layer.changed(self.network.get_parameter(name), change) for (name, layer), change in pairs}

    @torch.no_grad()
    def targets(self, crops: Tensor) -> Tensor:
        """(N, D) the original's unit features."""
        return torch.cat([self._run(batch) for batch in crops.split(LOW_PRECISION_CROPS.on(crops.device))])

    def features(self, crops: Tensor, changes: Any) -> Tensor:
        """(N, D) unit features with those changes, which get gradients."""
        with mixed_precision(crops.device):
            weights = self.changed_weights(changes)
        by_id = {id(self.network.get_parameter(name)): weight for name, weight in weights.items()}
        return self._run(crops, _WithWeights(by_id))

    def _run(self, crops: Tensor, mode: TorchFunctionMode | None = None) -> Tensor:
        self._runner.mode = mode or _WithWeights({})
        return self._embedder(crops)

    @torch.no_grad()
    def tuned_network(self, changes: Any) -> nn.Module:
        """A new copy of the original's network, with those changes."""
        network = copy.deepcopy(self.original.torch_network("hardened"))
        for name, weight in self.changed_weights(changes).items():
            network.get_parameter(name).copy_(weight)
        return network


def _holds_torchscript(network: nn.Module) -> bool:
    return any(isinstance(part, torch.jit.ScriptModule) for part in network.modules())


class _Runner(nn.Module):
    """Calls a network in mixed precision and channels-last order, under a mode that sees its layers."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.mode: TorchFunctionMode = _WithWeights({})

    def forward(self, crops: Tensor) -> Any:
        with mixed_precision(crops.device), QuickGradients() if crops.is_cpu else nullcontext(), self.mode:
            return self.network(crops.contiguous(memory_format=torch.channels_last))


class _WithWeights(TorchFunctionMode):
    """Inside, layers use other weights in place of those with these ids, and `view` takes any memory layout."""

    def __init__(self, weights: Mapping[int, Tensor]) -> None:
        super().__init__()
        self.weights = weights

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in VIEWS:
            args = (args[0].contiguous(), *args[1:])
        elif len(args) > 1 and id(args[1]) in self.weights:
            args = (args[0], self.weights[id(args[1])].to(args[1].dtype), *args[2:])
        return func(*args, **(kwargs or {}))


class _Survey(_WithWeights):
    """Gathers the inputs and outputs of the dense layers whose weights have these names, by id."""

    def __init__(self, names: Mapping[int, str]) -> None:
        super().__init__({})
        self.names = names
        self.moments: dict[str, list[tuple[Tensor, Tensor]]] = {}
        self.inputs_first: dict[str, bool] = {}
        self.last = ""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = super().__torch_function__(func, types, args, kwargs)
        is_layer = func in CONVOLUTIONS or func in LINEAR_MAPS or func in PRODUCTS
        if is_layer and len(args) > 1 and id(args[1]) in self.names and args[1].ndim in (2, 4):
            self._add(func, LayerCall(*args, **(kwargs or {})), output)
        return output

    def _add(self, func: Callable[..., Any], call: LayerCall, output: Tensor) -> None:
        self.last = self.names[id(call.weight)]
        channel_axis = 1 if func in CONVOLUTIONS else -1
        if call.groups == 1 and call.input.shape[channel_axis] <= _MOST_INPUTS:
            inputs, outputs = (_some_rows(values, channel_axis) for values in (call.input, output))
            with torch.autocast(inputs.device.type, enabled=False):
                moments = (inputs.T @ inputs / len(inputs), outputs.var(0, correction=0))
            self.moments.setdefault(self.last, []).append(moments)
            self.inputs_first[self.last] = func in PRODUCTS

    def layers(self) -> dict[str, Layer]:
        """All but the last, unless it is the only one."""
        layers = {}
        for name in [name for name in self.moments if name != self.last] or list(self.moments):
            second_moment, variance = (torch.stack(parts).mean(0) for parts in zip(*self.moments[name], strict=True))
            values, vectors = torch.linalg.eigh(second_moment.cpu().double())
            floor = _RIDGE * values.mean() + torch.finfo(torch.float32).tiny
            whitening = (vectors / (values.clamp(min=0) + floor).sqrt()).float()
            layers[name] = Layer(variance.sqrt(), whitening.to(variance.device), self.inputs_first[name])
        return layers


def _some_rows(values: Tensor, channel_axis: int) -> Tensor:
    """(M, C) float32, from all over the batch and the image."""
    rows = values.movedim(channel_axis, -1).reshape(-1, values.shape[channel_axis])
    return rows[:: 2 * (len(rows) // _MOST_ROWS // 2) + 1].float()
