"""Bringing a stored model up to the current format version."""

import copy
import math
import re
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from coma_torch.models.fingerprints import upgrade_fingerprints
from coma_torch.runtime.storage import Stored

# The `gabor` that shipped with format version 1: the CRC of its float32 bias, and the SHA-256 of its file.
_FIRST_GABOR_BIAS = 0xCEA00080
_FIRST_GABOR_FILE = "2e6af8f5b9d9eb960f8cd8da6b4d2c501418fd4e80a26b7fa94da6a63a9335dc"
_FIRST_COHORT_PEOPLE = 128

# The layers that every `net` had up to format version 2.
_FIRST_NET = {"mark_count": 2, "coarse_channels": [16, 32, 48, 48], "fine_channels": [16, 32, 32, 64, 64, 96]}
_FIRST_TINY_CHANNELS = [32, 48, 48, 48, 80, 80]


def upgraded(stored: Stored) -> Stored:
    """The model as this release would have written it."""
    if stored.version < 2:
        stored = _from_version_1(stored)
    if stored.version < 3:
        stored = _from_version_2(stored)
    return stored


def _from_version_1(stored: Stored) -> Stored:
    """Version 2 added sketches to fingerprints, a blurred cohort to galleries, and the models' plain `state`."""
    tensors = dict(stored.tensors)
    for name in tensors:
        if name.split(".")[-1] == "fingerprints":
            tensors[name] = upgrade_fingerprints(tensors[name])
    state = {}
    for path, recipe in _recipes(stored.header):
        if recipe["kind"] == "gabor":
            directions = tensors[".".join([*path, "directions"])]
            bias = tensors[".".join([*path, "bias"])]
            state[".".join(path)] = _gabor_state(recipe["arguments"], directions, bias)
    if stored.header["kind"] == "gallery":
        tensors["held_out_scores"] = tensors.pop("rehearsed")
        tensors |= _cohort(stored.header["arguments"], tensors["entries"])
    return stored._replace(header=stored.header | {"state": state}, tensors=tensors)


def _from_version_2(stored: Stored) -> Stored:
    """Version 3 gave `net` five marks, and layers of any width, and lets a detector have any scanner."""
    header = copy.deepcopy(stored.header)
    for _, recipe in _recipes(header):
        if recipe["kind"] == "net":
            has_tiny = recipe["arguments"].get("has_tiny", True)
            recipe["arguments"] = _FIRST_NET | {"tiny_channels": _FIRST_TINY_CHANNELS if has_tiny else []}
    if header["kind"] != "detector":
        return stored._replace(header=header)
    header["arguments"] = _cascade_as_scanner(header["arguments"])
    header["state"] = _cascade_as_scanner(header["state"])
    return stored._replace(header=header, tensors=_cascade_as_scanner(stored.tensors))


def _cascade_as_scanner(entries: dict[str, Any]) -> dict[str, Any]:
    return {re.sub("^cascade", "scanner", name): value for name, value in entries.items()}


def _recipes(recipe: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    """A model's recipe and those inside it, each with the argument names that lead to it."""
    yield path, recipe
    for name, value in recipe["arguments"].items():
        if isinstance(value, dict) and "model" in value:
            yield from _recipes(value["model"], (*path, name))


def _gabor_state(arguments: dict[str, Any], directions: Tensor, bias: Tensor) -> dict[str, Any]:
    """Mirroring halves the number of features, and the shipped weights are known by their bias."""
    template = arguments["template"]["template"]
    pitch = math.dist(*template["marks"][:2]) / 6  # of the grid of magnitudes
    places = max(1, round(template["width"] / pitch)) * max(1, round(template["height"] / pitch))
    features = places * len(arguments["wavelengths"]) * arguments["angles"]
    is_shipped = zlib.crc32(bias.float().numpy().tobytes()) == _FIRST_GABOR_BIAS
    return {"mirrored": directions.shape[-1] == features // 2, "origin": _FIRST_GABOR_FILE if is_shipped else None}


def _cohort(arguments: dict[str, Any], entries: Tensor) -> dict[str, Tensor]:
    """The last two of `robust`'s (K, G, D) entries are blurred as at 26 and 14 px. The last also stands in for 9 px."""
    names = arguments["names"]
    if not names or arguments["recognizer"]["model"]["arguments"].get("widths") != [26, 14]:
        return {"cohort": torch.empty(0), "cohort_rows": torch.empty(0, dtype=torch.long)}
    row_of = {name: row for row, name in enumerate(names)}
    rows = torch.tensor(list(row_of.values())[:_FIRST_COHORT_PEOPLE])
    return {"cohort": entries[-2:, rows][[0, 1, 1]], "cohort_rows": rows}
