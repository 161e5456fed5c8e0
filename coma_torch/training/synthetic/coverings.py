"""Made coverings for aligned faces: sunglasses, scarves, masks, hats, hoods, straps, and things held before the face.

Each outline is a function that gives the depth inside it, which is negative outside. Lengths are in the face frame,
where the eyes are at (-14, 0) and (14, 0) and y points down. All ranges are round numbers, not measurements.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from coma_torch.data.degradations.occlusion import coverage, face_grid
from coma_torch.geometry.frames import EYE_DISTANCE, to_face
from coma_torch.geometry.templates import Template
from coma_torch.runtime.devices import upload
from coma_torch.runtime.rng import Rng
from coma_torch.training.synthetic.materials import cloth, smooth_noise, varied_materials

_SHIFT_SIGMA = 1.5  # of a covering from its usual place
_TILT_SIGMA = 0.05  # of its slope
_SHARE_WITH_TWO = 1 / 3  # such as a cap and a mask
_STRAP_CHANCE = 0.35
_DARK_LENS_CHANCE = 0.7
_DARK_LENS_BRIGHTNESS = (0.05, 0.5)
_LENS_OPACITY = (0.6, 1.3)  # clipped at 1, so that three lenses in seven are opaque


class Coverings(NamedTuple):
    """Their (N, 1, H, W) `mask` in 0..1, (N, 3, H, W) `pixels`, and (N, 1, H, W) `opacity`."""

    mask: Tensor
    pixels: Tensor
    opacity: Tensor


def random_coverings(faces: Tensor, template: Template, photos: Tensor, clutter: Tensor, rng: Rng) -> Coverings:
    """Coverings for (N, 3, H, W) crops in the template. Their textures come in part from uint8 photos and clutter."""
    first = _single_coverings(faces, template, photos, clutter, rng)
    with_two = math.ceil(len(faces) * _SHARE_WITH_TWO)
    second = _single_coverings(faces[:with_two], template, photos, clutter, rng)
    first.pixels[:with_two].lerp_(second.pixels, second.mask)
    first.opacity[:with_two].lerp_(second.opacity, second.mask)
    first.mask[:with_two].clamp_(min=second.mask)
    return first


def wear_masks(frames: Tensor, marks: Tensor, clutter: Tensor, rng: Rng) -> Tensor:
    """(N, 1, H, W) frames with a mask or a scarf over the face at each one's (N, K, 2) marks."""
    x, y, pixel = face_grid(frames, marks)
    material = cloth(x, y, clutter, rng).mean(1, keepdim=True)
    return frames.lerp(material, coverage(-_scarf(x, y, rng), pixel))


def _single_coverings(faces: Tensor, template: Template, photos: Tensor, clutter: Tensor, rng: Rng) -> Coverings:
    count = len(faces)
    each = (count, 1, 1, 1)
    x, y = _jittered_grid(count, template, rng)

    outlines = (_lenses, _lenses, _scarf, _scarf, _hat, _hood, _blob, _blob, _patch, _eye_mask, _bands, _ragged)
    shares = rng.host.uniform(0, 1, count).argsort().tensor_split(len(outlines))
    depth = torch.empty_like(x)
    is_lens = torch.zeros(each, dtype=torch.bool, device=x.device)
    for outline, rows in zip(outlines, (upload(share, x.device) for share in shares), strict=True):
        depth[rows] = outline(x[rows], y[rows], rng)
        is_lens[rows] = outline is _lenses
    depth = torch.where(rng.chance(_STRAP_CHANCE, *each), depth.maximum(_strap(x, y, rng)), depth)
    depth_px = depth * (template.eye_distance / EYE_DISTANCE)
    mask = (depth_px + 0.5).clamp(0, 1)  # the edge is one pixel wide

    pixels = varied_materials(x, y, faces, photos, clutter, rng)
    is_dark = is_lens & rng.chance(_DARK_LENS_CHANCE, *each)
    pixels = torch.where(is_dark, pixels * rng.uniform(*_DARK_LENS_BRIGHTNESS, *each), pixels)
    lens_opacity = rng.uniform(*_LENS_OPACITY, *each).clamp(max=1)
    opacity = torch.where(is_lens, lens_opacity, 1)
    return Coverings(mask, pixels, opacity.expand_as(mask).clone())


def _jittered_grid(count: int, template: Template, rng: Rng) -> tuple[Tensor, Tensor]:
    """(N, 1, H, W) x and y of the template's pixels in the face frame, a little shifted and tilted for each crop."""
    each = (count, 1, 1, 1)
    on_face = to_face(template.pixels, torch.tensor(template.marks[:2]))
    x, y = upload(on_face.T.unflatten(1, template.size), rng.device)
    x = x - rng.normal(_SHIFT_SIGMA, *each)
    y = y - rng.normal(_SHIFT_SIGMA, *each)
    return x, y + x * rng.normal(_TILT_SIGMA, *each)


def _rounded_box(x: Tensor, y: Tensor, half_width: Tensor, half_height: Tensor, rng: Rng) -> Tensor:
    """The depth inside a superellipse, which is anything from an ellipse (power 2) to nearly a rectangle (8)."""
    power = rng.log_uniform(2, 8, *half_width.shape)
    across = (x / half_width).abs() ** power
    down = (y / half_height).abs() ** power
    radius = (across + down) ** (1 / power)
    return (1 - radius) * half_width.minimum(half_height)


def _lenses(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    """Two lenses, and in two cases of three a bar that joins them."""
    each = (len(x), 1, 1, 1)
    centre_x = rng.uniform(13, 16, *each)
    centre_y = rng.uniform(-1, 3, *each)
    half_width = rng.uniform(9, 16, *each)
    half_height = rng.uniform(5.5, 12, *each)
    down = y - centre_y
    lenses = _rounded_box(x.abs() - centre_x, down, half_width, half_height, rng)

    bar_y = -3  # from the lenses' centres
    bar_half_length = 30
    bar_half_height = rng.uniform(-1, 2, *each)
    bar = (bar_half_height - (down - bar_y).abs()).minimum(bar_half_length - x.abs())
    return lenses.maximum(bar)


def _scarf(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    """A scarf or a mask: its top edge falls away from the nose, and its sides close in towards the chin."""
    each = (len(x), 1, 1, 1)
    top_at_nose = rng.uniform(4, 28, *each)
    top_slope = rng.uniform(-0.1, 0.5, *each)
    half_width = rng.uniform(22, 55, *each)
    taper = rng.uniform(0, 0.4, *each)
    taper_from_y = 25
    bottom = rng.uniform(42, 70, *each)
    top = top_at_nose + top_slope * x.abs()
    side = half_width - taper * (y - taper_from_y).clamp(min=0)
    return (y - top).minimum(side - x.abs()).minimum(bottom - y)


def _hat(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    """All that lies above a curved brim."""
    each = (len(x), 1, 1, 1)
    brim_at_centre = rng.uniform(-16, -3, *each)
    curvature = rng.uniform(0, 0.01, *each)
    half_width = rng.uniform(28, 55, *each)
    brim = brim_at_centre + curvature * x.square()
    return (brim - y).minimum(half_width - x.abs())


def _hood(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    """All of the head but one opening, from a slit for the eyes to most of the face."""
    each = (len(x), 1, 1, 1)
    head = _rounded_box(x, y - 5, rng.uniform(34, 60, *each), rng.uniform(52, 75, *each), rng)
    top = rng.uniform(-18, -6, *each)
    bottom = rng.log_uniform(6, 40, *each)
    half_width = rng.uniform(21, 30, *each)
    opening = _rounded_box(x, y - (top + bottom) / 2, half_width, (bottom - top) / 2, rng)
    return head.minimum(-opening)


def _strap(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    """A thin straight band, through any point of the face."""
    each = (len(x), 1, 1, 1)
    across = x - rng.uniform(-28, 28, *each)
    down = y - rng.uniform(-20, 35, *each)
    angle = rng.uniform(0, math.pi, *each)
    along = across * angle.cos() + down * angle.sin()
    beside = down * angle.cos() - across * angle.sin()
    half_length = rng.uniform(15, 60, *each)
    half_width = rng.log_uniform(0.7, 3.5, *each)
    return (half_width - beside.abs()).minimum(half_length - along.abs())


def _blob(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    """A rounded box anywhere on the face. Half of them are level."""
    each = (len(x), 1, 1, 1)
    across = x - rng.uniform(-28, 28, *each)
    down = y - rng.uniform(-15, 40, *each)
    any_angle = rng.uniform(0, math.pi, *each)
    angle = torch.where(rng.chance(0.5, *each), any_angle, 0)
    along = across * angle.cos() + down * angle.sin()
    beside = down * angle.cos() - across * angle.sin()
    half_length = rng.uniform(8, 40, *each)
    half_width = rng.uniform(6, 28, *each)
    return _rounded_box(along, beside, half_length, half_width, rng)


def _patch(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    """Something small on or near one eye, which a strap holds."""
    each = (len(x), 1, 1, 1)
    across = x - rng.uniform(-1, 1, *each).sign() * rng.uniform(10, 18, *each)
    down = y - rng.uniform(-4, 6, *each)
    pad = _rounded_box(across, down, rng.uniform(7, 14, *each), rng.uniform(6, 13, *each), rng)
    angle = rng.uniform(-1, 1, *each)
    beside = (down - rng.uniform(-10, 2, *each)) * angle.cos() - across * angle.sin()
    return pad.maximum(rng.uniform(-0.5, 2.2, *each) - beside.abs())


def _eye_mask(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    """A band or a whole mask, with a hole for each eye."""
    each = (len(x), 1, 1, 1)
    top = rng.uniform(-30, -8, *each)
    bottom = rng.log_uniform(8, 45, *each)
    mask = _rounded_box(x, y - (top + bottom) / 2, rng.uniform(27, 42, *each), (bottom - top) / 2, rng)
    holes = _rounded_box(x.abs() - 14, y, rng.uniform(5, 10, *each), rng.uniform(2.5, 6, *each), rng)
    return mask.minimum(-holes)


def _bands(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    """Parallel bands within a blob, as fingers or wrappings are."""
    each = (len(x), 1, 1, 1)
    angle = rng.normal(0.7, *each)
    pitch = rng.log_uniform(6, 30, *each)
    beside = (y * angle.cos() - x * angle.sin() + rng.uniform(0, 30, *each)) % pitch - pitch / 2
    return _blob(x, y, rng).minimum(pitch * rng.uniform(0.2, 0.5, *each) - beside.abs())


def _ragged(x: Tensor, y: Tensor, rng: Rng) -> Tensor:
    """A blob with an outline of no simple shape."""
    count, _, height, width = x.shape
    return _blob(x, y, rng) + 30 * (smooth_noise(count, height, width, 7, rng) - 0.5)
