"""Our stored files: safetensors with a JSON header, a format version and a checksum. No pickles."""

import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from coma_torch.errors import InputError
from coma_torch.files import PathLike, atomic

FORMAT_VERSION = 2
_READABLE_VERSIONS = [str(version) for version in range(1, FORMAT_VERSION + 1)]


class Stored(NamedTuple):
    """What a file holds, and the format version that wrote it."""

    header: dict[str, Any]
    tensors: dict[str, Tensor]
    version: int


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
    path: PathLike, content: str, header: Mapping[str, Any], tensors: Mapping[str, Tensor], *, private: bool = False
) -> None:
    """Store tensors atomically.

    Args:
        content: What the file is, such as "model".
        private: Only its owner may read a new file.
    """
    plain = {name: _plain(t) for name, t in tensors.items()}
    text = json.dumps(header)
    metadata = {
        "coma_torch": content,
        "format_version": str(FORMAT_VERSION),
        "header": text,
        "crc32": checksum(text, plain),
    }
    with atomic(path) as scratch:
        scratch.touch(0o600 if private else 0o666)
        mode = scratch.stat().st_mode  # safetensors would ignore the user's umask
        try:
            safetensors.torch.save_file(plain, scratch, metadata)
        except SafetensorError as error:
            raise OSError(None, str(error)) from error
        scratch.chmod(mode)


def read_tensors(path: PathLike, content: str) -> Stored:
    """The header and tensors that `write_tensors` stored. Damaged, foreign and newer files are refused."""
    try:
        with safe_open(path, "pt", backend="pread") as file:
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
    return Stored(json.loads(metadata["header"]), tensors, int(metadata["format_version"]))
