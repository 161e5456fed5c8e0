"""What a network's file says about its input, and the `Embedder` that follows from it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from coma_torch.geometry.templates import arcface_at_size
from coma_torch.recognition.networks.calling import in_fixed_batches
from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.recognition.networks.file_notes import FileNotes
from coma_torch.recognition.networks.value_range import guess_range
from coma_torch.runtime.errors import require

_USUAL_SIDE = 112  # of a file that takes any size


class FileInput(NamedTuple):
    """A file's one input. A size that it leaves open is None."""

    batch: int | None
    channels: int | None
    height: int | None
    width: int | None
    channels_last: bool
    dtype: torch.dtype

    @staticmethod
    def of(path: Path, shape: Sequence[Any], dtype: torch.dtype) -> "FileInput":
        """From the shape as the file has it, where a name, a symbol or -1 stands for any size."""
        require(len(shape) == 4, f"{path} takes an input of shape {list(shape)}, not (B, C, H, W) or (B, H, W, C).")
        batch, second, third, last = (size if isinstance(size, int) and size > 0 else None for size in shape)
        if last in (1, 3) and second not in (1, 3):
            return FileInput(batch, last, second, third, channels_last=True, dtype=dtype)
        return FileInput(batch, second, third, last, channels_last=False, dtype=dtype)

    def convert(self, crops: Tensor) -> Tensor:
        """(B, C, H, W) floats, in the file's layout and type."""
        if self.channels_last:
            crops = crops.permute(0, 2, 3, 1)
        if self.dtype == torch.uint8:
            crops = crops.round().clamp(0, 255)
        return crops.to(self.dtype)


class WithFileInput(nn.Module):
    """A module that is called with (B, C, H, W) floats, whatever its own layout and type.

    Args:
        batch: The only number of crops that the network takes, if the caller does not see to that.
    """

    def __init__(self, network: nn.Module, takes: FileInput, batch: int | None = None) -> None:
        super().__init__()
        self.network = network
        self.takes = takes
        self.batch = batch

    def forward(self, crops: Tensor) -> Any:
        return in_fixed_batches(self.network, self.takes.convert(crops), self.batch)


def file_embedder(
    path: Path,
    network: Callable[[Tensor], Any],
    takes: FileInput,
    device: torch.device,
    options: dict[str, Any],
    notes: FileNotes | None = None,
) -> Embedder:
    """The recognizer of a file's network. The options must agree with what the file fixes."""
    from_file: dict[str, Any] = {"name": path.stem}
    from_file["template"] = arcface_at_size(takes.height or _USUAL_SIDE, takes.width or _USUAL_SIDE)
    if takes.channels == 1:
        from_file["colour"] = "grey"
    if takes.dtype == torch.uint8:
        from_file["value_range"] = (0, 255)
    if notes:
        from_file |= {"template": notes.template, "colour": notes.colour, "value_range": notes.value_range}
        from_file["check_input"] = "value_range" in options
    embedder = Embedder(network, **(from_file | options)).to(device)
    embedder.ancestors = notes.ancestors if notes else ()

    fixed = (takes.channels, takes.height, takes.width)
    given = (embedder.channels, *embedder.template.size)
    require(
        all(size in (None, own) for size, own in zip(fixed, given, strict=True)),
        f"{path} takes crops of shape {fixed}, but its template and colour give {given}. Set --template or --colour.",
    )
    if not embedder.range_is_given:
        guess_range(embedder)
    return embedder
