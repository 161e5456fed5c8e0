"""Our stored files: safetensors with a JSON header, a format version and a checksum. No pickles."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from coma_torch.runtime.errors import InputError, require
from coma_torch.runtime.files import PathLike, as_path, atomic

FORMAT_VERSION = 3
_READABLE_VERSIONS = [str(version) for version in range(1, FORMAT_VERSION + 1)]


class Stored(NamedTuple):
    """What a file holds, the format version that wrote it, and the checksum of its content."""

    header: dict[str, Any]
    tensors: dict[str, Tensor]
    version: int
    checksum: str


def _plain(tensor: Tensor) -> Tensor:
    """Dense and on the CPU. Small tensors are copied, since they may share memory, which safetensors refuses."""
    tensor = tensor.detach().cpu()
    return tensor.contiguous() if tensor.nbytes > 2**26 else tensor.clone(memory_format=torch.contiguous_format)


def checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    """A CRC of a header and of tensors' names, shapes and bytes."""
    crc = zlib.crc32(header.encode())
    for name in sorted(tensors):
        tensor = _plain(tensors[name])
        crc = zlib.crc32(f"{name}{tuple(tensor.shape)}".encode(), crc)
        if tensor.numel():
            crc = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def write_tensors(
    path: PathLike,
    content: str,
    header: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    *,
    private: bool = False,
    replaces: str | None = None,
) -> str:
    """Store tensors atomically, and return the new file's checksum.

    Args:
        content: What the file is, such as "model".
        private: Only its owner may read a new file.
        replaces: The checksum that the file had when it was read. If it has another now, nothing is written.
    """
    plain = {name: _plain(t) for name, t in tensors.items()}
    text = json.dumps(header)
    metadata = {
        "coma_torch": content,
        "format_version": str(FORMAT_VERSION),
        "header": text,
        "crc32": checksum(text, plain),
    }
    target = as_path(path)
    with atomic(target, private=private) as scratch:
        if replaces is not None and target.is_file():
            require(
                (_metadata(target) or {}).get("crc32") == replaces,
                f"{path} has changed since it was opened, and saving would undo that. "
                "Open it again and repeat your change, or save to another file.",
            )
        try:
            safetensors.torch.save_file(plain, scratch, metadata)
        except SafetensorError as error:
            raise OSError(None, str(error)) from error
    return metadata["crc32"]


def _metadata(path: Path) -> dict[str, str] | None:
    """None for anything but a safetensors file."""
    if not path.is_file():
        return None
    try:
        with safe_open(path, "pt", backend="pread") as file:
            return file.metadata() or {}
    except (SafetensorError, OSError):
        return None


def looks_stored(path: Path) -> bool:
    """Whether a file is named or starts as safetensors do, even if it is damaged: eight bytes of length, then JSON."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(9)
    return path.suffix == ".safetensors" or start[5:] == b"\0\0\0{"


def is_foreign(path: Path) -> bool:
    """Whether it is a safetensors file that another program wrote."""
    metadata = _metadata(path)
    return metadata is not None and "coma_torch" not in metadata


def read_tensors(path: PathLike, content: str) -> Stored:
    """The header and tensors that `write_tensors` stored. Damaged, foreign and newer files are refused."""
    try:
        with safe_open(as_path(path), "pt", backend="pread") as file:
            metadata = file.metadata() or {}
            if "coma_torch" not in metadata:
                raise InputError(f"{path} is a safetensors file, but coma_torch did not write it.")
            if metadata["coma_torch"] != content:
                raise InputError(f"{path} holds a {metadata['coma_torch']}, not a {content}.")
            if metadata.get("format_version") not in _READABLE_VERSIONS:
                raise InputError(
                    f"{path} has format version {metadata.get('format_version')}, and this release reads "
                    f"versions 1 to {FORMAT_VERSION}. Upgrade to a newer coma_torch."
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is damaged, or is not a coma_torch {content} file ({error}).") from None
    if checksum(metadata.get("header", ""), tensors) != metadata.get("crc32"):
        raise InputError(f"{path} is damaged: its content does not match its checksum.")
    return Stored(json.loads(metadata["header"]), tensors, int(metadata["format_version"]), metadata["crc32"])
