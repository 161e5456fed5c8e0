"""Any network or function as a recognizer."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from coma_torch.geometry.pixels import as_float
from coma_torch.geometry.templates import Template, as_template
from coma_torch.geometry.view import View
from coma_torch.ops.normalise import unit_length
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.networks.drawn_faces import drawn_faces
from coma_torch.runtime.batching import NETWORK_CROPS
from coma_torch.runtime.devices import full_precision, upload
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import PathLike

COLOURS = ("rgb", "bgr", "grey")


@contextmanager
def evaluating(function: object) -> Iterator[None]:
    """Run the function's modules in evaluation mode, then give each its own mode back.

    A plain function may call modules that we cannot see, so those are caught as they are called.
    """
    owner, thread = getattr(function, "__self__", function), threading.get_ident()
    training: list[nn.Module] = []

    def switch(module: nn.Module, *_: object) -> None:
        if module.training and threading.get_ident() == thread:
            module.training = False
            training.append(module)

    hook = None if isinstance(owner, nn.Module) else nn.modules.module.register_module_forward_pre_hook(switch)
    try:
        for part in owner.modules() if isinstance(owner, nn.Module) else ():
            switch(part)
        yield
    finally:
        if hook:
            hook.remove()
        for part in training:
            part.training = True


class Embedder(Recognizer):
    """Compares the outputs of the user's function by cosine. It computes where that function's weights are.

    Args:
        fn: (B, C, H, W) float32 crops -> (B, D), as a tensor or an array. A module runs in evaluation mode.
        template: A name or a `Template`.
        colour: The channels that `fn` takes: "rgb", "bgr" or "grey".
        value_range: What black and white map to, such as (-1, 1) or (0, 255).
        batch_size: Crops per call. By default 64 on the CPU and 512 elsewhere.
        fixed_batch: Pad the last call, for a model that takes exactly `batch_size`.
        name: The label in tables.
    """

    kind = "embedder"

    def __init__(
        self,
        fn: Callable[[Tensor], Any],
        template: Template | str = "arcface",
        colour: str = "rgb",
        value_range: tuple[float, float] = (0.0, 1.0),
        batch_size: int | None = None,
        fixed_batch: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        colour = colour.lower().replace("gray", "grey")
        require(callable(fn), f"An Embedder needs a function or a module, not a {type(fn).__name__}.")
        require(colour in COLOURS, f"The colour is {colour!r}. Give one of {', '.join(COLOURS)}.")
        require((batch_size is None and not fixed_batch) or (batch_size or 0) >= 1, "batch_size must be 1 or more.")
        require(
            len(value_range) == 2 and value_range[0] != value_range[1], "value_range is the values of black and white."
        )
        owner = getattr(fn, "__self__", fn)
        if (
            isinstance(owner, nn.Module)
            and (weight := next(itertools.chain(owner.parameters(), owner.buffers()), None)) is not None
        ):
            self.to(weight.device)
        self.external, self.template, self.colour, self.value_range = (
            fn,
            as_template(template),
            colour,
            tuple(value_range),
        )
        self.channels, self.batch_size, self.fixed_batch = 1 if colour == "grey" else 3, batch_size, fixed_batch
        self._name = name or getattr(fn, "__name__", type(fn).__name__).strip("<>")

    @property
    def name(self) -> str:
        return self._name

    @property
    def notes(self) -> tuple[str, ...]:
        size, (black, white) = f"{self.template.width}x{self.template.height}", self.value_range
        return (f"{self.name} was given {size} {self.colour.upper()} crops with values in {black:g}..{white:g}.",)

    def arguments(self) -> dict[str, Any]:
        return {"template": self.template, "colour": self.colour, "value_range": self.value_range}

    def train(self, mode: bool = True) -> Self:
        """The user's module keeps its own mode."""
        self.training = mode
        return self

    def save(self, path: PathLike, half: bool = False) -> None:
        raise InputError(
            "An Embedder holds only your own model, and our files hold no code. Export that model instead."
        )

    def require_storable(self) -> None:
        """Any Embedder can be part of a saved model, since the user gives it again."""

    def with_input(self, template: Template, colour: str, value_range: Sequence[float]) -> "Embedder":
        """The same network with that input."""
        black, white = value_range
        if (template, colour, (black, white)) == (self.template, self.colour, self.value_range):
            return self
        changed = Embedder(
            self.external, template, colour, (black, white), self.batch_size, self.fixed_batch, self.name
        )
        return changed.to(self.device)

    @torch.no_grad()
    def signature(self) -> Tensor:
        """Its features of eight drawn faces, which tell this network from any other."""
        crops = as_float(upload(drawn_faces(self.template), self.device), self.channels)
        with full_precision(self.device):
            return self._features(crops)

    def embed(self, view: View) -> Tensor:
        return self._features(view.crop(self.template, self.channels).flatten(0, 1)).unflatten(0, view.shape)

    def _features(self, crops: Tensor) -> Tensor:
        crops = crops * upload(self.template.mask, crops.device) if self.template.masked else crops
        crops = crops.flip(1) if self.colour == "bgr" else crops
        if (span := self.value_range) != (0, 1):
            crops = crops * (span[1] - span[0]) + span[0]
        with evaluating(self.external):
            length = self.batch_size or NETWORK_CROPS.on(self.device)
            parts = [self._call(batch, length) for batch in crops.split(length)]
        require(len({part.shape[1] for part in parts}) == 1, f"{self.name} returned embeddings of different lengths.")
        features = torch.cat(parts)
        require(features.isfinite().all(), f"{self.name} returned NaN or infinity. Check its value range and weights.")
        return unit_length(features)

    def _call(self, crops: Tensor, length: int) -> Tensor:
        count = len(crops)
        if self.fixed_batch and count < length:
            crops = torch.cat([crops, crops[-1:].expand(length - count, -1, -1, -1)])
        weight = next(self.parameters(), crops)
        try:
            output = self.external(crops.to(weight.dtype if weight.is_floating_point() else crops.dtype).contiguous())
        except Exception as error:  # whatever the user's code raises
            raise InputError(
                f"{self.name} failed on a batch of shape {tuple(crops.shape)}. Check that its template and colour "
                f"give the input size that it expects. It said: {type(error).__name__}: {error}"
            ) from error
        output = (
            output[0]
            if isinstance(output, tuple | list) and len(output) == 1 and getattr(output[0], "ndim", 0) > 1
            else output
        )
        require(
            hasattr(output, "shape"), f"{self.name} returned a {type(output).__name__}, not one (B, D) tensor or array."
        )
        features = torch.as_tensor(output)
        require(
            features.ndim >= 2 and len(features) == len(crops) and features.shape[1] == features[0].numel() > 1,
            f"{self.name} returned the shape {tuple(features.shape)} for {len(crops)} crops, not ({len(crops)}, D).",
        )
        return features[:count].flatten(1).to(crops.device, torch.float32, copy=True)
