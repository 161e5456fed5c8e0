"""Any network or function as a recognizer."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from coma_torch.geometry.templates import Template, as_template
from coma_torch.geometry.view import View
from coma_torch.ops.normalise import unit_length
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.networks.calling import as_embeddings, device_of, evaluating
from coma_torch.recognition.networks.drawn_faces import drawn_faces
from coma_torch.runtime.batching import NETWORK_CROPS
from coma_torch.runtime.devices import full_precision, upload
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import PathLike

COLOURS = ("rgb", "bgr", "grey")


class Embedder(Recognizer):
    """Compares the outputs of the user's function by cosine. It computes where that function's weights are.

    `model(crops)` includes the mask, the order of the colours and the value range. It is differentiable in the crops
    and in the function's weights if the function is, which an ONNX file is not.

    Args:
        fn: (B, C, H, W) float32 crops -> (B, D), as a tensor or an array. A module runs in evaluation mode.
        template: A name or a `Template`.
        colour: The channels that `fn` takes: "rgb", "bgr" or "grey".
        value_range: What black and white map to, such as (-1, 1) or (0, 255).
        batch_size: Crops per call. By default 64 on the CPU and 512 elsewhere.
        fixed_batch: Pad the last call, for a model that takes exactly `batch_size`.
        name: The label in tables.

    Example:
        >>> import torch
        >>> import coma_torch as coma
        >>> network = torch.nn.Sequential(torch.nn.Conv2d(3, 1, 16, stride=16), torch.nn.Flatten())
        >>> model = coma.Embedder(network, "arcface", value_range=(-1, 1))
        >>> features = model(torch.randint(256, (2, 3, 112, 112), dtype=torch.uint8))
        >>> features.shape, features.requires_grad
        (torch.Size([2, 49]), True)
    """

    kind = "embedder"
    gives_unit_features = True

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
        if fixed_batch or batch_size is not None:
            require(batch_size is not None and batch_size >= 1, "batch_size must be 1 or more.")
        require(
            len(value_range) == 2 and value_range[0] != value_range[1], "value_range is the values of black and white."
        )
        device = device_of(fn)
        if device is not None:
            self.to(device)
        self.external = fn  # a model's files leave out whatever is kept under this name
        self.template = as_template(template)
        self.colour = colour
        self.channels = 1 if colour == "grey" else 3
        self.value_range = tuple(value_range)
        self.batch_size = batch_size
        self.fixed_batch = fixed_batch
        if not name:
            name = getattr(fn, "__name__", type(fn).__name__).strip("<>")
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    @property
    def wraps_network(self) -> bool:
        return True

    @property
    def notes(self) -> tuple[str, ...]:
        size = f"{self.template.width}x{self.template.height}"
        black, white = self.value_range
        return (f"{self.name} was given {size} {self.colour.upper()} crops with values in {black:g}..{white:g}.",)

    def arguments(self) -> dict[str, Any]:
        return {"template": self.template, "colour": self.colour, "value_range": self.value_range}

    def train(self, mode: bool = True) -> Self:
        """The user's module keeps its own mode."""
        self.training = mode
        return self

    def save(self, path: PathLike, half: bool = False) -> None:
        """Always refuses: an Embedder holds nothing but the user's own model."""
        raise InputError(
            "An Embedder holds only your own model, and our files hold no code. Export that model instead."
        )

    def require_storable(self) -> None:
        """Any Embedder can be part of a saved model, since the user gives it again."""

    def with_input(self, template: Template, colour: str, value_range: Sequence[float]) -> "Embedder":
        """The same network with another input.

        Args:
            template: As the constructor takes it, and so are `colour` and `value_range`.

        Returns:
            A new `Embedder` that shares the network, or this one if nothing changes.
        """
        black, white = value_range
        value_range = (black, white)
        if template == self.template and colour == self.colour and value_range == self.value_range:
            return self
        changed = Embedder(self.external, template, colour, value_range, self.batch_size, self.fixed_batch, self.name)
        return changed.to(self.device)

    @torch.no_grad()
    def signature(self) -> Tensor:
        """Its (8, D) features of eight drawn faces, which tell this network from any other."""
        crops = upload(drawn_faces(self.template), self.device)
        with full_precision(self.device):
            features = self(crops)
        self._require_finite(features)
        return features

    def embed(self, view: View) -> Tensor:
        features = super().embed(view)
        self._require_finite(features)
        return features

    def forward(self, crops: Tensor) -> Tensor:
        inputs = self._network_input(self.prepare_crops(crops))
        with evaluating(self.external):
            outputs = [self._call(batch) for batch in self._batches(inputs)]
        lengths = {output.shape[1] for output in outputs}
        require(len(lengths) == 1, f"{self.name} returned embeddings of different lengths.")
        return unit_length(torch.cat(outputs))

    def _require_finite(self, features: Tensor) -> None:
        """This waits for the device and cannot be traced, so `forward` leaves it to its callers."""
        require(features.isfinite().all(), f"{self.name} returned NaN or infinity. Check its value range and weights.")

    def _network_input(self, crops: Tensor) -> Tensor:
        if self.template.masked:
            crops = crops * upload(self.template.mask, crops.device)
        if self.colour == "bgr":
            crops = crops.flip(1)
        if self.value_range != (0, 1):
            black, white = self.value_range
            crops = crops * (white - black) + black
        return crops

    def _batches(self, inputs: Tensor) -> Sequence[Tensor]:
        if torch.compiler.is_exporting() and not self.fixed_batch:
            return [inputs]  # splitting would tie the exported program to the example's number of crops
        if self.batch_size is None:
            return inputs.split(NETWORK_CROPS.on(self.device))
        return inputs.split(self.batch_size)

    def _call(self, batch: Tensor) -> Tensor:
        """The network's (B, D) float32 output, on the batch's device."""
        count = batch.shape[0]  # `len` would fix it in an exported program
        batch = self._padded(batch)
        # Both copies are needed: a network may work in place on its input, or reuse the memory of its output.
        own_copy = batch.to(self._input_dtype(), memory_format=torch.contiguous_format, copy=True)
        try:
            output = self.external(own_copy)
        except Exception as error:  # whatever the user's code raises
            raise InputError(
                f"{self.name} failed on a batch of shape {tuple(batch.shape)}. Check that its template and colour "
                f"give the input size that it expects. It said: {type(error).__name__}: {error}"
            ) from error
        embeddings = as_embeddings(output, batch.shape[0], self.name)
        return embeddings[:count].to(batch.device, torch.float32, copy=True)

    def _padded(self, batch: Tensor) -> Tensor:
        """Fill the batch up, if the network takes exactly `batch_size`."""
        if not self.fixed_batch or self.batch_size is None or len(batch) == self.batch_size:
            return batch
        filler = batch[-1:] if len(batch) else batch.new_zeros(1, *batch.shape[1:])
        padding = filler.expand(self.batch_size - len(batch), -1, -1, -1)
        return torch.cat([batch, padding])

    def _input_dtype(self) -> torch.dtype:
        weight = next(self.parameters(), None)
        if weight is not None and weight.is_floating_point():
            return weight.dtype
        return torch.float32
