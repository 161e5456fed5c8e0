"""What we note in a network's file when we write one, so that it opens again with no flag."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from coma_torch.geometry.templates import Template, as_template
from coma_torch.runtime.errors import InputError

KEY = "coma_torch"
"""Among an ONNX file's metadata, or a torch.export file's extra files."""


class FileNotes(NamedTuple):
    """The input, as `Embedder` takes it, and the `signature` of each network that this one was hardened from."""

    template: Template
    colour: str
    value_range: tuple[float, float]
    ancestors: tuple[Tensor, ...] = ()

    def text(self) -> str:
        """As JSON."""
        template = dataclasses.asdict(self.template)
        ancestors = [signature.tolist() for signature in self.ancestors]
        return json.dumps(self._asdict() | {"template": template, "ancestors": ancestors})

    @staticmethod
    def read(path: Path, text: str | None) -> "FileNotes | None":
        """The notes of that file, if it has any."""
        if not text:
            return None
        try:
            fields: dict[str, Any] = json.loads(text)
            template = as_template(Template(**fields["template"]))
            black, white = map(float, fields["value_range"])
            ancestors = tuple(torch.tensor(rows, dtype=torch.float32) for rows in fields["ancestors"])
            return FileNotes(template, str(fields["colour"]), (black, white), ancestors)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path}: its {KEY} metadata is damaged ({type(error).__name__}: {error}).") from None
