"""An ONNX graph as a torch module, which can run on any device, in low precision, and with gradients."""

from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor, nn

from coma_torch.recognition.networks.onnx_ops import OPERATORS, TAKE_SIZES


class _Node(NamedTuple):
    """One step. `released` are the values that no later step needs."""

    operator: str
    inputs: list[str]
    attributes: dict[str, Any]
    output: str
    released: list[str]


class OnnxGraph(nn.Module):
    """The part of a graph that leads from one input to one output.

    Args:
        written_batch: The batch size that the exporter wrote into the graph's shapes, where any is to stand.

    Raises:
        NotImplementedError: If that has an operator that `onnx_ops` lacks. The message is the operator's name.

    Attributes:
        weights: The graph's float constants, which are called `weight_names` there.
    """

    def __init__(self, graph: onnx.GraphProto, input_name: str, output_name: str, written_batch: int | None) -> None:
        super().__init__()
        self.input_name = input_name
        self.output_name = output_name
        self.nodes = _nodes_leading_to(output_name, graph)
        for node in self.nodes:
            if node.operator == "Reshape":
                node.attributes["written_batch"] = written_batch
        used = {name for node in self.nodes for name in node.inputs}
        constants = {
            each.name: torch.from_numpy(onnx.numpy_helper.to_array(each).copy())
            for each in graph.initializer
            if each.name in used
        }
        self.weight_names = [name for name, constant in constants.items() if constant.is_floating_point()]
        self.weights = nn.ParameterList(nn.Parameter(constants.pop(name), False) for name in self.weight_names)
        self.integers = constants
        self.sizes = {name: constant.reshape(-1).tolist() for name, constant in constants.items()}

    def forward(self, inputs: Tensor) -> Tensor:
        values: dict[str, Any] = dict(zip(self.weight_names, self.weights, strict=True))
        values |= self.integers
        values[self.input_name] = inputs
        values[""] = None  # the name of an optional input that is left out
        for node in self.nodes:
            given = [values[name] for name in node.inputs]
            if node.operator in TAKE_SIZES:  # torch.export cannot read sizes from a tensor
                given[1:] = [self.sizes.get(name, values[name]) for name in node.inputs[1:]]
            values[node.output] = OPERATORS[node.operator](*given, **node.attributes)
            for name in node.released:
                del values[name]
        return values[self.output_name]


def _nodes_leading_to(output_name: str, graph: onnx.GraphProto) -> list[_Node]:
    needed = {output_name}
    nodes = []
    for node in reversed(graph.node):
        if needed.isdisjoint(node.output):
            continue
        if node.op_type not in OPERATORS or node.domain or not needed.isdisjoint(node.output[1:]):
            raise NotImplementedError(node.op_type)
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        last_used_here = {name for name in node.input if name} - needed
        nodes.append(_Node(node.op_type, list(node.input), attributes, node.output[0], list(last_used_here)))
        needed |= last_used_here
    return nodes[::-1]
