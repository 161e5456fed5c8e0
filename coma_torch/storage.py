"""Our stored files: safetensors with a JSON header, a format version and a checksum. No pickles."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from coma_torch.errors import InputError
from coma_torch.files import PathLike, write_bytes

FORMAT_VERSION = 1


def checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    """A CRC of a header and of tensors' names, shapes and bytes."""
    crc = zlib.crc32(header.encode())
    for name in sorted(tensors):
        tensor = tensors[name].detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        crc = zlib.crc32(f"{name}{tuple(tensor.shape)}".encode(), crc)
        if tensor.numel():
            crc = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def write_tensors(path: PathLike, content: str, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Store tensors atomically. `content` says what the file is, such as "model"."""
    plain = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    text = json.dumps(header)
    metadata = {
        "coma_torch": content,
        "format_version": str(FORMAT_VERSION),
        "header": text,
        "crc32": checksum(text, plain),
    }
    write_bytes(path, safetensors.torch.save(plain, metadata))


def read_tensors(path: PathLike, content: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and tensors that `write_tensors` stored. Damaged, foreign and newer files are refused."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if "coma_torch" not in metadata:
                raise InputError(f"{path} is a safetensors file, but coma_torch did not write it.")
            if metadata["coma_torch"] != content:
                raise InputError(f"{path} holds a {metadata['coma_torch']}, not a {content}.")
            if metadata.get("format_version") != str(FORMAT_VERSION):
                raise InputError(
                    f"{path} has format version {metadata.get('format_version')}, and this release reads "
                    f"version {FORMAT_VERSION}. Upgrade to a newer coma_torch."
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is damaged, or is not a coma_torch {content} file ({error}).") from None
    if checksum(metadata.get("header", ""), tensors) != metadata.get("crc32"):
        raise InputError(f"{path} is damaged: its content does not match its checksum.")
    return json.loads(metadata["header"]), tensors
