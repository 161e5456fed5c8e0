"""Any network or function as a recognizer."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from coma_torch.data.faces import Faces
from coma_torch.geometry.templates import Template, as_template
from coma_torch.geometry.view import View
from coma_torch.ops.normalise import unit_length
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.networks.calling import (
    ForeignNetwork,
    as_embeddings,
    device_of,
    evaluating,
    in_fixed_batches,
)
from coma_torch.recognition.networks.drawn_faces import drawn_faces
from coma_torch.recognition.networks.value_range import DEFAULT_RANGE, settle_range
from coma_torch.runtime.batching import network_batch
from coma_torch.runtime.devices import full_precision, upload
from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import PathLike

COLOURS = ("rgb", "bgr", "grey")


class Embedder(Recognizer):
    """Compares the outputs of the user's function by cosine. It computes where that function's weights are.

    `model(crops)` includes the mask, the order of the colours and the value range. It is differentiable in the crops
    and in the function's weights if the function is.

    Args:
        fn: (B, C, H, W) float32 crops -> (B, D), as a tensor or an array. A module runs in evaluation mode.
        template: A name or a `Template`.
        colour: The channels that `fn` takes: "rgb", "bgr" or "grey".
        value_range: What black and white map to, such as (-1, 1) or (0, 255). By default it is (0, 1), unless another
            does clearly better on the first faces that are swept, enrolled or fitted on.
        batch_size: Crops per call. By default 8 to 64 on the CPU, where larger crops get fewer, and 512 elsewhere.
        fixed_batch: Pad the last call, for a model that takes exactly `batch_size`.
        name: The label in tables.
        check_input: Try other ranges on those faces, and refuse a given one that another clearly beats.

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
        value_range: Sequence[float] | None = None,
        batch_size: int | None = None,
        fixed_batch: bool = False,
        name: str | None = None,
        check_input: bool = True,
    ) -> None:
        super().__init__()
        colour = colour.lower().replace("gray", "grey")
        require(callable(fn), f"An Embedder needs a function or a module, not a {type(fn).__name__}.")
        require(colour in COLOURS, f"The colour is {colour!r}. Give one of {', '.join(COLOURS)}.")
        if fixed_batch or batch_size is not None:
            require(batch_size is not None and batch_size >= 1, "batch_size must be 1 or more.")
        self.range_is_given = value_range is not None
        if value_range is None:
            value_range = DEFAULT_RANGE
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
        self.value_range = (value_range[0], value_range[1])
        self.check_input = check_input
        self.registry_name: str | None = None  # if it was opened by a name such as "sface"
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

    def describe_input(self) -> str:
        size = f"{self.template.width}x{self.template.height}"
        black, white = self.value_range
        border = ", black past the image's edge" if self.template.black_border else ""
        return f"{size} {self.colour.upper()} crops with values in {black:g}..{white:g}{border}"

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"{self.name} was given {self.describe_input()}."]
        if not self.range_is_given and self.value_range != DEFAULT_RANGE:
            notes[0] += " It tells faces apart far better in that range than in the default 0..1."
        if isinstance(self.external, ForeignNetwork):
            notes += self.external.notes(self.name, self.device)
        return tuple(notes)

    def settle_input(self, faces: Faces) -> None:
        if self.check_input:
            settle_range(self, faces)
            self.check_input = False

    def arguments(self) -> dict[str, Any]:
        arguments = {"template": self.template, "colour": self.colour, "value_range": self.value_range}
        return arguments | {"registry_name": self.registry_name} if self.registry_name else arguments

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
        """The same network with another input, which is taken on trust.

        Args:
            template: As the constructor takes it, and so are `colour` and `value_range`.

        Returns:
            A new `Embedder` that shares the network.
        """
        changed = Embedder(
            self.external,
            template,
            colour,
            value_range,
            self.batch_size,
            self.fixed_batch,
            self.name,
            check_input=False,
        )
        changed.registry_name = self.registry_name
        changed.ancestors = self.ancestors
        return changed.to(self.device)

    def with_network(self, network: nn.Module, kind: "type[Embedder] | None" = None) -> "Embedder":
        """Another network behind the same input.

        Args:
            network: A module, which stays on its device.
            kind: A subclass to make.

        Returns:
            A new `Embedder` under the same name.
        """
        options = (self.template, self.colour, self.value_range, self.batch_size, self.fixed_batch, self.name)
        return (kind or Embedder)(network, *options, check_input=False)

    def torch_network(self, action: str) -> nn.Module:
        """Its network as a module.

        Args:
            action: What cannot be done without one, for the message, such as "exported".

        Returns:
            The user's own module, or the translation of an ONNX file.
        """
        if isinstance(self.external, ForeignNetwork):
            if self.external.twin is None:
                raise InputError(f"{self.name} cannot be {action}: {self.external.no_twin_because}.")
            return self.external.twin
        if not isinstance(self.external, nn.Module):
            raise InputError(f"{self.name} cannot be {action}: it is a plain function. Give the module, or its file.")
        return self.external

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
            fixed_size = self.batch_size if self.fixed_batch else None
            outputs = [in_fixed_batches(self._call, batch, fixed_size) for batch in self._batches(inputs)]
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
            return inputs.split(network_batch(inputs.shape[1:].numel(), self.device))
        return inputs.split(self.batch_size)

    def _call(self, batch: Tensor) -> Tensor:
        """The network's (B, D) float32 output, on the batch's device."""
        # Both copies are needed: a network may work in place on its input, or reuse the memory of its output.
        own_copy = batch.to(self.input_dtype(), memory_format=torch.contiguous_format, copy=True)
        try:
            output = self.external(own_copy)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # whatever the user's code raises
            raise InputError(
                f"{self.name} failed on a batch of shape {tuple(batch.shape)}. Check that its template and colour "
                f"give the input size that it expects. It said: {type(error).__name__}: {error}"
            ) from error
        embeddings = as_embeddings(output, batch.shape[0], self.name)  # `len` would fix it in an exported program
        return embeddings.to(batch.device, torch.float32, copy=True)

    def input_dtype(self) -> torch.dtype:
        """The type in which its network is given crops."""
        weight = next(self.parameters(), None)
        if weight is not None and weight.is_floating_point():
            return weight.dtype
        return torch.float32
