"""`net` as one ONNX graph, from an image and boxes to marks.

In torch the host plans each crop and chooses the next pass. A graph has no host, so here every face takes every pass,
and the crops come from running sums of the image's rows.
"""

import copy
from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from coma_torch.alignment.net import SETTLED, TINY_BELOW, NetAligner
from coma_torch.alignment.regressor import MOST_RESCALE, Regressor
from coma_torch.exporting.onnx_writer import require_agreement, run_onnx, to_onnx
from coma_torch.geometry.frames import boxes_from_eyes, eye_distance, eyes_from_boxes, transform
from coma_torch.geometry.pixels import as_float
from coma_torch.geometry.planning import MOST_QUICK_ROWS, QUICK_ROUNDING, sampling_step
from coma_torch.geometry.templates import arcface_at_size
from coma_torch.recognition.networks.drawn_faces import drawn_faces

if TYPE_CHECKING:
    from onnx import ModelProto

_CHECKED_SIDES = (24, 90, 400)  # of drawn faces, which reach the tiny regressor, the fine one and large blocks
_MOST_MARK_GAP = 0.002  # of the eye distance


@torch.no_grad()
def net_as_onnx(net: NetAligner) -> "ModelProto":
    """`image` (H, W, 3) uint8 RGB and `boxes` (N, 4) -> `marks` (N, K, 2) and `confidence` (N,), checked."""
    net = copy.deepcopy(net).cpu().eval()
    examples = [_drawn_example(side) for side in _CHECKED_SIDES]
    free_axes = [{0: "height", 1: "width"}, {0: "faces"}]
    model = to_onnx(_NetGraph(net).eval(), examples[1], free_axes, ["marks", "confidence"], net.name)
    for example in examples:
        boxes = example["boxes"]
        expected = net.align_from([example["image"].permute(2, 0, 1)] * len(boxes), eyes_from_boxes(boxes))
        marks, _ = run_onnx(model, example)
        gaps = (marks - expected.marks).norm(dim=2) / eye_distance(expected.marks)[:, None]
        require_agreement(net.name, gaps, _MOST_MARK_GAP, "eye distances")
    return model


def _drawn_example(side: int) -> dict[str, Tensor]:
    """A row of drawn faces, and their boxes."""
    template = arcface_at_size(side, side)
    faces = drawn_faces(template).expand(-1, 3, -1, -1)
    image = (255 * torch.cat(faces.unbind(), 2)).round().byte().permute(1, 2, 0).contiguous()
    shifts = torch.arange(len(faces))[:, None, None] * torch.tensor([side, 0])
    return {"image": image, "boxes": boxes_from_eyes(torch.tensor(template.marks[:2]) + shifts)}


class _SummedImage(NamedTuple):
    """The H (W + 1) running sums of a grey image's rows, and its (2,) width and height."""

    row_sums: Tensor
    size: Tensor

    @staticmethod
    def of(grey: Tensor) -> "_SummedImage":
        size = torch.stack([torch.full((), side) for side in reversed(grey.shape)])
        return _SummedImage(F.pad(grey.double().cumsum(1), (1, 0)).flatten(), size)


class _NetGraph(nn.Module):
    """`NetAligner.refine`, in tensor operations alone."""

    def __init__(self, net: NetAligner) -> None:
        super().__init__()
        self.net = net

    def forward(self, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        summed = _SummedImage.of(as_float(image.permute(2, 0, 1), 1)[0])
        near_eyes, _ = _regress(self.net.coarse, summed, eyes_from_boxes(boxes))
        marks, confidence = self._last_pass(summed, near_eyes)
        moved = (marks[:, :2] - near_eyes).norm(dim=2).mean(1)
        unsettled = moved > SETTLED * eye_distance(marks)
        return _choose(unsettled, self._last_pass(summed, marks[:, :2]), (marks, confidence))

    def _last_pass(self, summed: _SummedImage, eyes: Tensor) -> tuple[Tensor, Tensor]:
        fine = _regress(self.net.fine, summed, eyes)
        if self.net.tiny is None:
            return fine
        return _choose(2 * eye_distance(eyes) < TINY_BELOW, _regress(self.net.tiny, summed, eyes), fine)


def _choose(chosen: Tensor, first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """The marks and confidence of `first` for the (N,) chosen faces, and those of `second` for the others."""
    return torch.where(chosen[:, None, None], first[0], second[0]), torch.where(chosen, first[1], second[1])


def _regress(regressor: Regressor, summed: _SummedImage, eyes: Tensor) -> tuple[Tensor, Tensor]:
    """`Regressor.refine`."""
    template = regressor.template
    image_from_crop = template.image_from_crop(eyes)
    marks, logits = regressor(_quick_crops(summed, image_from_crop, template.width))
    rescale = eye_distance(marks) / template.eye_distance
    sane = (rescale < MOST_RESCALE) & (rescale > 1 / MOST_RESCALE)
    marks, confidence = _choose(sane, (marks, logits.sigmoid()), (regressor.mean_marks, torch.zeros_like(logits)))
    return transform(image_from_crop, marks), confidence


def _quick_crops(image: _SummedImage, image_from_crop: Tensor, side: int) -> Tensor:
    """(N, 1, side, side) as `warp` cuts them with `smooth=False`, by (N, 2, 3) matrices."""
    row_sums, size = image
    wanted_block = (sampling_step(image_from_crop) + QUICK_ROUNDING).long().minimum(size.min()).clamp(min=1)
    stride = (wanted_block + MOST_QUICK_ROWS - 1) // MOST_QUICK_ROWS
    rows_read = ((wanted_block + stride // 2) // stride).minimum(size.min() // stride)
    block = (rows_read * stride)[:, None, None]

    steps = torch.arange(side, dtype=torch.float32)
    in_image = transform(image_from_crop, torch.cartesian_prod(steps, steps).flip(1))
    row_shift = torch.stack([torch.zeros_like(stride), stride - 1], 1)[:, None] / 2
    last_block = (size // block - 1).float()
    in_blocks = ((in_image + row_shift + 0.5) / block - 0.5).clamp(min=0).minimum(last_block)
    before = in_blocks.floor()
    right, down = (in_blocks - before).unbind(2)
    neighbours = (before[:, :, None] + torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]])).minimum(last_block[:, None])
    left, top = (neighbours.long() * block[..., None]).split(1, 3)  # (N, P, 4, 1)

    row = torch.arange(MOST_QUICK_ROWS)
    is_read = row < rows_read[:, None, None, None]
    starts = (top + row * is_read * stride[:, None, None, None]) * (size[0] + 1) + left
    sums = (row_sums[starts + block[..., None]] - row_sums[starts]).float()
    means = (sums * is_read).sum(3) / (block * rows_read[:, None, None])
    upper, lower = means[..., ::2].lerp(means[..., 1::2], right[..., None]).unbind(2)
    return upper.lerp(lower, down).view(-1, 1, side, side)
