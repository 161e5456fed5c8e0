"""YuNet (Wu, Peng and Yu, 2023) through OpenCV, which runs it on the CPU, and the aligner made of it."""

from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.alignment.base import Aligner, Alignment
from coma_torch.geometry.frames import pad_marks, resize_points, transform
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import Images, warp
from coma_torch.models.hub import named_file
from coma_torch.runtime.errors import InputError, missing_extra

_CHIP = Template(128, 128, ((52, 54), (76, 54)))  # of faces from 32 to 112 px wide, it places the eyes best at 48
_CHIP_THRESHOLD = 0.3  # half of the usual, since a face is known to be there
_MOST_SHIFT = 1.0  # eye distances from the box's eyes. A face further off is somebody else's


class YuNetFaces(NamedTuple):
    """The (M, 4) `boxes`, (M, 5, 2) `marks` and (M,) `scores` of the faces in one image."""

    boxes: Tensor
    marks: Tensor
    scores: Tensor


class YuNetNetwork:
    """The published network, which reports the faces that score above a threshold."""

    def __init__(self, threshold: float) -> None:
        try:
            import cv2
        except ImportError:
            raise missing_extra("yunet", "yunet") from None
        self._detector = cv2.FaceDetectorYN.create(str(named_file("yunet")), "", _CHIP.size, threshold)

    def faces(self, image: Tensor, shrink: float = 1) -> YuNetFaces:
        """The faces of a (C, H, W) image, which is first made that many times smaller."""
        import cv2

        channels, height, width = image.shape
        if image.is_floating_point():
            image = (image * 255).round().clamp(0, 255).byte()
        pixels = image.permute(1, 2, 0).numpy(force=True)
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR if channels == 1 else cv2.COLOR_RGB2BGR)
        size = (round(width / shrink), round(height / shrink))
        if shrink > 1:
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        self._detector.setInputSize(size)
        _, rows = self._detector.detect(pixels)  # a box, five marks and a score each
        table = torch.empty(0, 15) if rows is None else torch.from_numpy(rows)
        table = table[table.isfinite().all(1)]

        pixel_size = torch.tensor([width / size[0], height / size[1]])
        marks = resize_points(table[:, 4:14].unflatten(1, (5, 2)), pixel_size)
        return YuNetFaces(table[:, :4] * pixel_size.repeat(2), marks, table[:, 14])


class YuNetAligner(Aligner):
    """YuNet's five marks, from a chip round each box. A face that it misses keeps its box's eyes, at confidence 0."""

    kind = "yunet"

    def __init__(self) -> None:
        super().__init__()
        self._network = YuNetNetwork(_CHIP_THRESHOLD)

    def require_storable(self) -> None:
        raise InputError("yunet is not one of our aligners, and cannot be saved in our files.")

    def refine(self, images: Images, rough_eyes: Tensor) -> Alignment:
        image_from_chip = _CHIP.image_from_crop(rough_eyes)
        marks = pad_marks(rough_eyes, 5)
        confidence = torch.zeros(len(images))
        mid_eyes = torch.tensor(_CHIP.marks).mean(0)
        for row, chip in enumerate(warp(images, image_from_chip, _CHIP.size, 3)):
            faces = self._network.faces(chip)
            shifts = (faces.marks[:, :2].mean(1) - mid_eyes).norm(dim=1) / _CHIP.eye_distance
            if (shifts < _MOST_SHIFT).any():
                nearest = shifts.argmin()
                marks[row] = transform(image_from_chip[row], faces.marks[nearest])
                confidence[row] = faces.scores[nearest]
        return Alignment(marks, confidence)
