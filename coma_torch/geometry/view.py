"""Views: staged faces that can be cropped, in any template, relative to the eyes that were given."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from coma_torch.geometry.frames import EYE_DISTANCE, face_eyes, from_face, invert, move_marks, transform
from coma_torch.geometry.pixels import as_float, gaussian_blur, sample
from coma_torch.geometry.shared_grid import SharedGrids, pixel_table
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import Images, blacken_border, warp
from coma_torch.runtime.devices import upload, upload_like

_OVERSAMPLING = 2  # keeps the blur of a second bilinear pass well below that of the first

# Round numbers, chosen by trial.
_ROUNDING_PX = 1e-3  # a window that passes a pixel's centre by less does not need the next pixel
_FIVE_MARK_MARGIN = 0.1  # of the template's width; five marks that move alone can reach further than the eyes
_BLUR_SIGMAS = 2.5  # the least radius of a blur's kernel
_FEWEST_SHARING_FACES = 8  # from which a shared grid repays the making of its table


def widen(window: Tensor, offsets: Tensor) -> Tensor:
    """(4, 2) corners of the box that holds the (M, 2) face-frame points under each of the (S, K, 2) offsets."""
    moved_eyes = offsets[:, :2].to(window) + face_eyes(window)
    moved_points = from_face(window, moved_eyes).flatten(0, 1)
    low, high = torch.cat([window, moved_points]).aminmax(dim=0)
    x_range, y_range = torch.stack([low, high], 1)
    return torch.cartesian_prod(x_range, y_range)


class Stage:
    """A canvas layout: the template's pixel grid, padded to hold a window of the face frame, and oversampled.

    Each face is warped onto it once, anti-aliased. After that, all faces share each setting's sampling grid.

    Args:
        template: Whose pixel grid the canvas extends.
        window: (M, 2) points of the face frame that the canvas must hold.
        channels: 1 for grey, or 3.

    Attributes:
        origin: (2,) where the canvas's first pixel lies, in the template's pixels.
        oversampling: Canvas pixels per pixel of the template. It is 1 if the canvas is just the template's crop.
        size: The canvas's height and width.
    """

    def __init__(self, template: Template, window: Tensor, channels: int = 1) -> None:
        self.template = template
        self.channels = channels

        low, high = from_face(window, torch.tensor(template.marks[:2])).aminmax(dim=0)
        low = (low + _ROUNDING_PX).floor()
        high = (high - _ROUNDING_PX).ceil()
        last_pixel = [template.width - 1, template.height - 1]
        is_the_crop = low.tolist() == [0, 0] and high.tolist() == last_pixel
        if len(template.marks) == 5 and not is_the_crop:
            margin = _FIVE_MARK_MARGIN * template.width
            low = (low - margin).floor()
            high = (high + margin).ceil()

        self.origin = low
        self.oversampling = 1 if is_the_crop else _OVERSAMPLING
        width, height = ((high - low) * self.oversampling + 1).long().tolist()
        self.size = (height, width)
        self._grids = SharedGrids()

    @property
    def face_bytes(self) -> int:
        """Memory per staged face, in float32."""
        height, width = self.size
        return 4 * self.channels * height * width

    def view(self, images: Images, marks: Tensor, device: torch.device | None = None) -> "View":
        """Stage images by their (N, K, 2) marks on the host. The view has one setting: the marks as given."""
        marks = marks[:, : len(self.template.marks)]
        image_from_canvas = self._image_from_canvas(marks)
        pixels = warp(
            images, image_from_canvas, self.size, self.channels, oversampling=self.oversampling, device=device
        )
        if self.template.black_border:
            pixels = blacken_border(pixels, images, image_from_canvas)
        px_per_unit = self.oversampling * self.template.eye_distance / EYE_DISTANCE
        canvas_marks = self._marks_on_canvas(marks, image_from_canvas)
        return View(_Canvas(pixels, px_per_unit, self._grids), upload(canvas_marks[None], pixels.device))

    def _image_from_canvas(self, marks: Tensor) -> Tensor:
        image_from_crop = self.template.image_from_crop(marks)
        linear = image_from_crop[..., :2] / self.oversampling
        shift = transform(image_from_crop, self.origin[None]).mT
        return torch.cat([linear, shift], -1)

    def _marks_on_canvas(self, marks: Tensor, image_from_canvas: Tensor) -> Tensor:
        """(N, 5, 2), or (1, 2, 2) for eyes alone: those land on the template's, so that all faces share them."""
        if marks.shape[1] != 2:
            return transform(invert(image_from_canvas), marks)
        eyes = upload_like(marks, self.template.marks[:2])
        return (eyes[None] - self.origin) * self.oversampling


@dataclass(eq=False)
class _Canvas:
    """(N, C, H, W) staged faces, and how many of their pixels make one unit of offsets."""

    pixels: Tensor
    px_per_unit: float
    grids: SharedGrids

    @cached_property
    def table(self) -> Tensor:
        return pixel_table(self.pixels)


class View:
    """N faces at S settings, which is what a recognizer's `embed` is given.

    A setting is one placing of the marks. A view offers no way back to the marks that were true, only on from those
    that it was given. Offsets are in 1/28 of the eye distance, along the face's own axes.

    Example:
        >>> import coma_torch as coma
        >>> faces = coma.load_orl()[:3]
        >>> eyes = torch.tensor([[27.0, 51.0], [63.0, 50.0]]).expand(3, 2, 2)
        >>> offsets = coma.star_offsets(1)
        >>> view = coma.Fisherface().stage("probe", offsets).view(faces.images(), eyes)
        >>> view.spread(offsets).crop(coma.TEMPLATES["shan"]).shape
        torch.Size([8, 3, 1, 64, 64])
    """

    def __init__(self, canvas: _Canvas, marks: Tensor) -> None:
        self._canvas = canvas
        self._marks = marks  # (S, N, K, 2) in canvas pixels, or (S, 1, K, 2) if all faces share them

    @property
    def shape(self) -> tuple[int, int]:
        """(S, N)."""
        return len(self._marks), len(self._canvas.pixels)

    @property
    def device(self) -> torch.device:
        """Where its crops are made."""
        return self._canvas.pixels.device

    def moved(self, offsets: Tensor) -> "View":
        """Move the marks.

        Args:
            offsets: (2, 2) for all, or (S, N, 2, 2) for each setting and face.

        Returns:
            A view of the same shape.
        """
        return View(self._canvas, move_marks(self._marks, upload(offsets, self.device)))

    def spread(self, offsets: Tensor) -> "View":
        """Replace each setting by M, one for each of the offsets.

        Args:
            offsets: (M, 2, 2) or (M, 5, 2).

        Returns:
            A view of S M settings, in which those from one setting are adjacent.
        """
        offsets = upload(offsets, self.device)
        marks = move_marks(self._marks[:, None], offsets[:, None])
        return View(self._canvas, marks.flatten(0, 1))

    def split(self, length: int) -> list["View"]:
        """Divide the settings.

        Args:
            length: The most settings in one part.

        Returns:
            Views of the same faces, in the order of the settings.
        """
        return [View(self._canvas, marks) for marks in self._marks.split(length)]

    def settings(self, chosen: Tensor) -> "View":
        """Choose settings.

        Args:
            chosen: An (S,) mask, or the settings' numbers.

        Returns:
            A view of the same faces at those settings.
        """
        return View(self._canvas, self._marks[chosen])

    def at(self, settings: Tensor, faces: Tensor) -> "View":
        """Choose single crops.

        Args:
            settings: (M,) the setting of each.
            faces: (M,) its face.

        Returns:
            A view of M faces at one setting.
        """
        marks = self._marks.expand(*self.shape, -1, -1)[settings, faces]
        return View(replace(self._canvas, pixels=self._canvas.pixels[faces]), marks[None])

    def blurred(self, sigma: float) -> "View":
        """Blur the faces by a Gaussian.

        Args:
            sigma: In the unit of offsets.

        Returns:
            A view of the same shape.
        """
        canvas = self._canvas
        sigma_px = sigma * canvas.px_per_unit
        radius = int(_BLUR_SIGMAS * sigma_px) + 1
        sigmas = canvas.pixels.new_full((len(canvas.pixels),), sigma_px)
        pixels = gaussian_blur(canvas.pixels, sigmas, radius)
        return View(replace(canvas, pixels=pixels), self._marks)

    def crop(self, template: Template, channels: int | None = None) -> Tensor:
        """Crop every face at every setting.

        Args:
            template: The crops' layout. Its mask is not applied.
            channels: 1 for grey, or 3. By default as the faces were staged.

        Returns:
            (S, N, C, H, W) float32 in 0..1.
        """
        if template.masked:
            template = replace(template, masked=False)
        crops = self._sample(template).unflatten(-1, template.size)
        if channels is None:
            return crops
        return as_float(crops, channels)

    def pixels(self, template: Template) -> Tensor:
        """Sample only the pixels that count.

        Args:
            template: The crops' layout, with P pixels inside its mask.

        Returns:
            (S, N, P) grey values in 0..1, row by row.
        """
        one_column_images = self._sample(template)[..., None]
        return as_float(one_column_images, 1)[:, :, 0, :, 0]

    def _sample(self, template: Template) -> Tensor:
        """(S, N, C, P) the values at the template's pixels."""
        settings, faces = self.shape
        grids = self._marks.shape[1]  # per setting: one for all faces, or one for each
        table_pays = self.device.type == "cpu" and faces >= _FEWEST_SHARING_FACES and settings > 1
        if grids == 1 and table_pays:
            samples = self._canvas.grids.sample(self._canvas.table, template, self._marks[:, 0])
            return samples.unflatten(1, (faces, -1))

        canvas_from_crop = template.image_from_crop(self._marks)
        x, y = upload(template.pixels.T.contiguous(), self.device)
        pixels = self._canvas.pixels
        by_grid = pixels.reshape(grids, -1, *pixels.shape[2:])  # faces that share a grid become its image's channels
        samples = sample(by_grid, canvas_from_crop.transpose(0, 1)[:, :, None], x, y)
        by_face = samples.view(faces, -1, settings, len(x))
        return by_face.permute(2, 0, 1, 3).contiguous()
