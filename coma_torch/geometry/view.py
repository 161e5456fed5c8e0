"""Views: staged faces that can be cropped, in any template, relative to the eyes that were given."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from coma_torch.geometry.frames import EYE_DISTANCE, face_eyes, from_face, invert, move_marks, transform
from coma_torch.geometry.pixels import as_float, gaussian_blur, sample
from coma_torch.geometry.templates import Template
from coma_torch.geometry.warp import Images, warp
from coma_torch.runtime.devices import upload, upload_like

_OVERSAMPLING = 2  # keeps the blur of a second bilinear pass well below that of the first


def widen(window: Tensor, offsets: Tensor) -> Tensor:
    """(4, 2) corners of the box that holds the (M, 2) face-frame points under each of the (S, K, 2) offsets."""
    eyes = offsets[:, :2].to(window) + face_eyes(window)
    low, high = torch.cat([window, from_face(window, eyes).flatten(0, 1)]).aminmax(dim=0)
    return torch.cartesian_prod(*torch.stack([low, high], 1))


class Stage:
    """A canvas layout: the template's pixel grid, padded to hold a window of the face frame, and oversampled.

    Each face is warped onto it once, anti-aliased. After that, all faces share each setting's sampling grid.
    """

    def __init__(self, template: Template, window: Tensor, channels: int = 1) -> None:
        self.template, self.channels = template, channels
        low, high = from_face(window, torch.tensor(template.marks[:2])).aminmax(dim=0)
        low, high = (low + 1e-3).floor(), (high - 1e-3).ceil()
        exact = not low.any() and high.tolist() == [template.width - 1, template.height - 1]
        if len(template.marks) == 5 and not exact:  # five marks that move alone can reach further than the eyes
            low, high = (low - 0.1 * template.width).floor(), (high + 0.1 * template.width).ceil()
        self.oversampling = 1 if exact else _OVERSAMPLING
        self.origin = low
        width, height = ((high - low) * self.oversampling + 1).long().tolist()
        self.size = (height, width)

    @property
    def face_bytes(self) -> int:
        """Memory per staged face."""
        return 4 * self.channels * self.size[0] * self.size[1]

    def view(self, images: Images, marks: Tensor, device: torch.device | None = None) -> "View":
        """Stage images by their (N, K, 2) marks on the host. The view has one setting: the marks as given."""
        marks = marks[:, : len(self.template.marks)]
        by_crop = self.template.image_from_crop(marks)
        matrix = torch.cat([by_crop[..., :2] / self.oversampling, transform(by_crop, self.origin[None]).mT], -1)
        pixels = warp(images, matrix, self.size, self.channels, oversampling=self.oversampling, device=device)
        if marks.shape[1] == 2:
            on_canvas = ((upload_like(marks, self.template.marks[:2]) - self.origin) * self.oversampling)[None]
        else:
            on_canvas = transform(invert(matrix), marks)
        px_per_unit = self.oversampling * self.template.eye_distance / EYE_DISTANCE
        return View(_Canvas(pixels, px_per_unit), upload(on_canvas[None], pixels.device))


class _Canvas:
    def __init__(self, pixels: Tensor, px_per_unit: float) -> None:
        self.pixels, self.px_per_unit = pixels, px_per_unit

    @cached_property
    def table(self) -> Tensor:
        """(H W, N C): one row holds a canvas pixel of every face."""
        return _transpose(self.pixels.flatten(2).flatten(0, 1)[None])[0]


class View:
    """N faces at S settings. It offers no way back to the eyes that were true, only on from those it was given."""

    def __init__(self, canvas: _Canvas, marks: Tensor) -> None:
        self._canvas, self._marks = canvas, marks  # (S, 1 or N, K, 2)

    @property
    def shape(self) -> tuple[int, int]:
        """(S, N)."""
        return len(self._marks), len(self._canvas.pixels)

    @property
    def device(self) -> torch.device:
        """Where its crops are made."""
        return self._canvas.pixels.device

    def moved(self, offsets: Tensor) -> "View":
        """The view with its eyes moved by (2, 2) offsets, or by (S, N, 2, 2) for each setting and face."""
        return View(self._canvas, move_marks(self._marks, upload(offsets, self.device)))

    def spread(self, offsets: Tensor) -> "View":
        """The view with each setting replaced by M, one for each of the (M, K, 2) offsets."""
        return View(self._canvas, move_marks(self._marks[:, None], upload(offsets, self.device)[:, None]).flatten(0, 1))

    def split(self, length: int) -> list["View"]:
        """Views of at most `length` settings each."""
        return [View(self._canvas, marks) for marks in self._marks.split(length)]

    def settings(self, chosen: Tensor) -> "View":
        """The view at the settings of a mask or of their numbers."""
        return View(self._canvas, self._marks[chosen])

    def blurred(self, sigma: float) -> "View":
        """The view of the faces blurred by a Gaussian, whose sigma is in the unit of offsets."""
        pixels, sigma_px = self._canvas.pixels, sigma * self._canvas.px_per_unit
        soft = gaussian_blur(pixels, pixels.new_full((len(pixels),), sigma_px), int(2.5 * sigma_px) + 1)
        return View(_Canvas(soft, self._canvas.px_per_unit), self._marks)

    def crop(self, template: Template, channels: int | None = None) -> Tensor:
        """(S, N, C, H, W) crops in 0..1, without the mask."""
        whole = Template(template.width, template.height, template.marks) if template.masked else template
        crops = self._sample(whole).unflatten(-1, template.size)
        return crops if channels is None else as_float(crops, channels)

    def pixels(self, template: Template) -> Tensor:
        """(S, N, P) the grey values inside the template's mask."""
        return as_float(self._sample(template)[..., None], 1)[:, :, 0, :, 0]

    def _sample(self, template: Template) -> Tensor:
        pixels, matrices = self._canvas.pixels, template.image_from_crop(self._marks)
        (settings, faces), owners = self.shape, matrices.shape[1]
        x, y = upload(template.pixels.T.contiguous(), pixels.device)
        if owners == 1 and pixels.device.type == "cpu" and faces >= 8 and settings > 1:
            return _sample_shared(self._canvas, matrices[:, 0], x, y).unflatten(1, (faces, -1))
        stacked = pixels.reshape(owners, -1, *pixels.shape[2:])  # faces that share a grid ride as channels
        found = sample(stacked, matrices.transpose(0, 1)[:, :, None], x, y)
        return found.view(faces, -1, settings, len(x)).permute(2, 0, 1, 3).contiguous()


def _sample_shared(canvas: _Canvas, matrices: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """(S, N C, P): `sample` for one grid per setting. On the CPU it is about five times as fast as a grid sampler."""
    height, width = canvas.pixels.shape[2:]
    at = torch.addcmul(matrices[..., 2:], matrices[..., :1], x).addcmul_(matrices[..., 1:2], y)
    u, v = at[:, 0].clamp(0, width - 1), at[:, 1].clamp(0, height - 1)
    left, top = u.floor().clamp_(max=width - 2), v.floor().clamp_(max=height - 2)
    right, down = u.sub_(left), v.sub_(top)
    both = right * down
    weights = torch.stack([1 - right - down + both, right - both, down - both, both], -1)
    first = top.int() * width + left.int()
    rows = torch.stack([first, first + 1, first + width, first + (width + 1)], -1)
    bags = F.embedding_bag(rows.view(-1, 4), canvas.table, mode="sum", per_sample_weights=weights.view(-1, 4))
    return _transpose(bags.view(len(matrices), len(x), -1))


def _transpose(matrices: Tensor) -> Tensor:
    """(B, R, C) -> contiguous (B, C, R). The CPU's channel shuffle is vectorised, and `contiguous` is not."""
    count, rows, columns = matrices.shape
    flat = matrices.reshape(count, 1, 1, rows * columns).permute(0, 3, 1, 2)
    return F.channel_shuffle(flat, rows).reshape(count, columns, rows)
