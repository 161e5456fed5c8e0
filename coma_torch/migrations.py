"""Bringing the tensors of a stored model up to the current format version."""

from typing import Any

import torch
from torch import Tensor

from coma_torch.fingerprints import upgrade_fingerprints
from coma_torch.storage import Stored


def upgraded(stored: Stored) -> dict[str, Tensor]:
    """The model's tensors as this release would have written them."""
    tensors = stored.tensors
    if stored.version < 2:
        tensors = _from_version_1(stored.header, tensors)
    return tensors


def _from_version_1(recipe: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Version 2 added a sketch of the photo to fingerprints, and a blurred cohort to galleries."""
    tensors = dict(tensors)
    for name in tensors:
        if name.split(".")[-1] == "fingerprints":
            tensors[name] = upgrade_fingerprints(tensors[name])
    if recipe["kind"] == "gallery":
        tensors["cohort"] = torch.empty(0)
        tensors["cohort_rows"] = torch.empty(0, dtype=torch.long)
        arguments = recipe["arguments"]
        if arguments["names"] and arguments["recognizer"]["model"]["arguments"].get("widths") == [26, 14]:
            tensors |= _cohort_from_blurred_entries(tensors["entries"], arguments["names"])
    return tensors


def _cohort_from_blurred_entries(entries: Tensor, names: list[str]) -> dict[str, Tensor]:
    """The last two of `robust`'s (K, G, D) entries are as at 26 and 14 px. The last also stands in for 9 px."""
    rows = torch.tensor(list({name: row for row, name in enumerate(names)}.values())[:128])
    return {"cohort": entries[-2:, rows][[0, 1, 1]], "cohort_rows": rows}
