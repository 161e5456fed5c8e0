"""A recognizer as one ONNX graph, from crops to features."""

import copy
from typing import TYPE_CHECKING

import torch

from coma_torch.exporting.onnx_writer import add_notes, require_agreement, run_onnx, to_onnx
from coma_torch.geometry.pixels import as_float
from coma_torch.recognition.base import Recognizer
from coma_torch.recognition.networks.drawn_faces import drawn_faces
from coma_torch.recognition.networks.embedder import Embedder
from coma_torch.recognition.networks.file_notes import FileNotes
from coma_torch.recognition.remedies import Realign, Recrop, Retune
from coma_torch.runtime.errors import require

if TYPE_CHECKING:
    from onnx import ModelProto

MOST_FEATURE_GAP = 0.01
"""Between unit features. It is a cosine of 0.99995; float16 networks round to about a fifth of it."""

_EXAMPLE_CROPS = 3  # in the trace. The check takes other numbers, and so shows that the batch is free


@torch.no_grad()
def recognizer_as_onnx(recognizer: Recognizer) -> "ModelProto":
    """`crops` (B, C, H, W) in 0..1 -> `features` (B, D) of unit length, checked against the recognizer itself."""
    recognizer.require_fitted()
    name = recognizer.name
    require(
        not any(isinstance(part, Recrop | Retune | Realign) for part in recognizer.modules()),
        f"{name} crops each probe again, so it is no function of one crop. Export it without that remedy.",
    )
    recognizer = copy.deepcopy(recognizer).cpu().eval()
    crops = as_float(drawn_faces(recognizer.template), recognizer.channels).contiguous()
    expected = recognizer(crops)
    fixed_batch = None
    for part in recognizer.modules():
        if isinstance(part, Embedder):
            part.external = part.torch_network("exported").cpu()
            fixed_batch = part.batch_size if part.fixed_batch else None
    example = crops[torch.arange(fixed_batch or _EXAMPLE_CROPS) % len(crops)]
    model = to_onnx(recognizer, {"crops": example}, [{} if fixed_batch else {0: "batch"}], ["features"], name)
    for count in [fixed_batch] if fixed_batch else [1, len(crops)]:
        rows = torch.arange(count) % len(crops)
        (found,) = run_onnx(model, {"crops": crops[rows]})
        require_agreement(name, (found - expected[rows]).norm(dim=1), MOST_FEATURE_GAP, "of their length")
    add_notes(model, FileNotes(recognizer.template, "grey" if recognizer.channels == 1 else "rgb", (0.0, 1.0)))
    return model
