"""The layers of a running network, as the calls that it makes. A module, an exported program and a graph look alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_aten = torch.ops.aten
CONVOLUTIONS: tuple[Callable[..., Any], ...] = (F.conv2d, _aten.conv2d.default)
LINEAR_MAPS: tuple[Callable[..., Any], ...] = (F.linear, _aten.linear.default)
PRODUCTS: tuple[Callable[..., Any], ...] = (torch.matmul, Tensor.matmul, Tensor.__matmul__, _aten.matmul.default)
PRELUS: tuple[Callable[..., Any], ...] = (F.prelu, _aten.prelu.default)
VIEWS: tuple[Callable[..., Any], ...] = (Tensor.view, _aten.view.default)


class LayerCall(NamedTuple):
    """The arguments of `conv2d`. Those of `linear` are the first three."""

    input: Tensor
    weight: Tensor
    bias: Tensor | None = None
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1
