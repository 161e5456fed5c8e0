"""Coverings drawn on photos, by other code than that of the inpainter's training."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

_UNIT = 100  # pixels per eye distance on the drawing, whose mid-eyes are at (2, 2) units


def _points(pairs):
    return [((x + 2) * _UNIT, (y + 2) * _UNIT) for x, y in pairs]


def _mirrored(half):
    return [*half, *((-x, y) for x, y in reversed(half))]


def _aviators(pen):
    for side in (-1, 1):
        lens = [(0.1, -0.22), (0.55, -0.28), (0.95, -0.2), (0.98, 0.15), (0.75, 0.45), (0.4, 0.4), (0.12, 0.05)]
        pen.polygon(_points((side * x, y) for x, y in lens), fill=235)
    pen.line(_points([(-1.1, -0.2), (1.1, -0.2)]), fill=255, width=5)


def _visor(pen):
    pen.polygon(_points(_mirrored([(0, -0.3), (1.1, -0.35), (1.05, 0.2), (0.3, 0.35), (0, 0.12)])), fill=255)


def _surgical_mask(pen):
    pen.polygon(_points(_mirrored([(0, 0.25), (0.5, 0.45), (1.0, 0.55), (0.9, 1.3), (0.4, 1.85), (0, 1.9)])), fill=255)
    for side in (-1, 1):
        pen.line(_points([(side, 0.55), (side * 1.2, 0.1)]), fill=255, width=4)


def _scarf(pen):
    pen.polygon(_points([(-1.3, 0.62), (-0.4, 0.48), (0.5, 0.55), (1.3, 0.45), (1.5, 2.6), (-1.5, 2.6)]), fill=255)


def _bandana(pen):
    pen.polygon(_points(_mirrored([(0, 0.4), (1.15, 0.5), (0.9, 1.4), (0, 2.4)])), fill=255)


def _cap(pen):
    pen.polygon(_points(_mirrored([(0, -0.15), (0.9, -0.25), (1.35, -0.4), (1.1, -1.5), (0, -1.9)])), fill=255)


def _hand(pen):
    pen.ellipse(_points([(0.1, 0.7), (1.4, 2.0)]), fill=255)
    for finger in range(4):
        pen.line(_points([(0.7, 0.85 + 0.26 * finger), (-0.75, 0.65 + 0.27 * finger)]), fill=255, width=25)


def _round_shades(pen):
    for side in (-1, 1):
        pen.ellipse(_points([(0.52 * side - 0.42, -0.38), (0.52 * side + 0.42, 0.42)]), fill=255)
    pen.line(_points([(-1.15, -0.1), (1.15, -0.1)]), fill=255, width=7)


def _eye_patch(pen):
    pen.ellipse(_points([(0.15, -0.3), (0.9, 0.4)]), fill=255)
    pen.line(_points([(-0.7, -1.0), (1.2, 0.15)]), fill=255, width=9)


def _respirator(pen):
    pen.ellipse(_points([(-0.78, 0.3), (0.78, 1.85)]), fill=255)
    for side in (-1, 1):
        pen.line(_points([(0.6 * side, 0.8), (1.2 * side, 0.3)]), fill=255, width=10)
        pen.line(_points([(0.6 * side, 1.4), (1.05 * side, 1.3)]), fill=255, width=10)


def _balaclava(pen):
    pen.ellipse(_points([(-1.45, -1.9), (1.45, 2.3)]), fill=255)
    pen.rounded_rectangle(_points([(-0.92, -0.42), (0.92, 0.42)]), radius=35, fill=0)


def _phone(pen):
    pen.polygon(_points([(-0.2, 0.55), (0.85, 0.35), (1.25, 2.4), (0.2, 2.6)]), fill=255)


def _ski_goggles(pen):
    pen.rounded_rectangle(_points([(-1.1, -0.55), (1.1, 0.5)]), radius=40, fill=255)
    pen.line(_points([(-1.4, -0.05), (1.4, -0.05)]), fill=255, width=45)
    pen.ellipse(_points([(-0.22, 0.2), (0.22, 0.9)]), fill=0)


def _carnival_mask(pen):
    pen.polygon(_points(_mirrored([(0, -0.4), (1.3, -0.75), (1.05, 0.3), (0.5, 0.5), (0, 0.3)])), fill=255)
    for side in (-1, 1):
        pen.ellipse(_points([(0.5 * side - 0.27, -0.14), (0.5 * side + 0.27, 0.14)]), fill=0)


def _bandages(pen):
    pen.line(_points([(-1.2, -0.55), (1.2, -0.8)]), fill=255, width=55)
    pen.line(_points([(-0.5, 0.45), (0.5, 0.4)]), fill=255, width=28)


def _helmet(pen):
    pen.chord(_points([(-1.5, -2.0), (1.5, 1.1)]), 180, 360, fill=255)
    pen.line(_points([(0, 1.7), (0.6, 1.5), (1.15, 0.7), (1.25, -0.5)]), fill=255, width=22)
    pen.line(_points([(0, 1.7), (-0.6, 1.5), (-1.15, 0.7), (-1.25, -0.5)]), fill=255, width=22)


def _cap_and_mask(pen):
    _cap(pen)
    _surgical_mask(pen)


def _headset(pen):
    pen.rounded_rectangle(_points([(-1.25, -0.75), (1.25, 0.55)]), radius=30, fill=255)
    pen.line(_points([(0, -0.7), (0, -1.8)]), fill=255, width=35)


def _cup(pen):
    pen.polygon(_points([(-0.75, 0.72), (0.55, 0.62), (0.45, 2.3), (-0.5, 2.35)]), fill=255)
    pen.arc(_points([(0.2, 1.0), (1.15, 1.9)]), -90, 90, fill=255, width=14)


def _veil(pen):
    pen.ellipse(_points([(-1.5, -1.9), (1.5, 2.9)]), fill=255)
    pen.polygon(_points(_mirrored([(0, -0.3), (1.0, -0.28), (1.05, 0.1), (0.5, 0.3), (0, 0.2)])), fill=0)


def _headband(pen):
    pen.line(_points([(-1.25, -0.5), (-0.5, -0.72), (0.5, -0.72), (1.25, -0.5)]), fill=255, width=42, joint="curve")


def _star_glasses(pen):
    for side in (-1, 1):
        corners = [(0.58 if i % 2 else 0.33) * np.exp(1j * np.pi * (i / 5 + 0.3)) for i in range(10)]
        pen.polygon(_points((0.55 * side + z.real, z.imag) for z in corners), fill=255)


def _false_beard(pen):
    pen.polygon(_points(_mirrored([(0, 0.72), (0.5, 0.75), (1.1, 0.35), (1.15, 1.6), (0.5, 2.6), (0, 2.8)])), fill=255)
    pen.ellipse(_points([(-0.3, 1.0), (0.3, 1.22)]), fill=0)


def _newspaper(pen):
    pen.polygon(_points([(-1.9, 0.75), (0.05, 0.5), (1.9, 0.3), (1.9, 2.9), (-1.9, 2.9)]), fill=255)


def _half_mask(pen):
    pen.polygon(_points([(0, -1.0), (0.9, -0.9), (1.15, 0.1), (0.85, 0.95), (0.2, 0.7), (-0.15, 0.55)]), fill=255)
    pen.ellipse(_points([(0.27, -0.12), (0.75, 0.13)]), fill=0)


def _text(rng, y, x):
    is_ink = (rng.random((60, 80)) < 0.6)[y // 12, x // 6] & (y % 12 < 7)
    return np.where(is_ink[..., None], np.full(3, 40), np.array([225, 220, 205]))


def _fur(rng, y, x):
    strands = rng.random((14, 140))[(y + 3 * (x % 7)) // 40, x // 3]
    return rng.uniform(60, 230) * (0.6 + 0.5 * strands[..., None]) * np.array([1, 0.9, 0.75])


def _glitter(rng, y, x):
    return rng.uniform(80, 255, 3) * (0.5 + 0.6 * rng.random((64, 52, 1))[y // 8, x // 8])


def _china(rng, y, x):
    return rng.uniform(170, 250, 3) * (0.72 + 0.28 * np.cos((x[..., None] - 1.9 * _UNIT) / 45))


def _plain(rng, y, x):
    return np.broadcast_to(rng.uniform(0, 255, 3), (*x.shape, 3))


def _dark(rng, y, x):
    return rng.uniform(0, 50, 3) + 25 * np.cos(y[..., None] / 15)


def _tartan(rng, y, x):
    first, second, ground = rng.uniform(0, 255, (3, 3))
    return (np.where(x[..., None] % 34 < 14, first, ground) + np.where(y[..., None] % 34 < 14, second, ground)) / 2


def _dots(rng, y, x):
    return np.where(np.hypot(x % 30 - 15, y % 30 - 15)[..., None] < 8, *rng.uniform(0, 255, (2, 3)))


def _pleats(rng, y, x):
    return np.array([150, 195, 225]) * (0.8 + 0.2 * (y[..., None] % 28) / 28)


def _print(rng, y, x):
    return load_sample_images().images[rng.integers(2)][y % 420, x + 100]


def _skin(rng, y, x):
    return np.array([205, 155, 130]) * (0.85 + 0.15 * np.cos((y - x / 8)[..., None] / 4.2))


def _mirror(rng, y, x):
    sky, ground = rng.uniform(0, 255, (2, 3))
    height = ((y[..., None] - 1.6 * _UNIT) / (0.8 * _UNIT)).clip(0, 1)
    return sky + height * (ground - sky)


def _valve(rng, y, x):
    from_centre = np.hypot(x - 2 * _UNIT, y - 3.15 * _UNIT)[..., None]
    return np.where(from_centre < 22, rng.uniform(0, 200, 3), 240 - 0.7 * from_centre)


def _knit(rng, y, x):
    stitches = np.cos((y + np.abs(x % 16 - 8)) / 2)[..., None]
    return rng.uniform(30, 200, 3) * (1 + 0.25 * stitches)


COVERINGS = {
    "aviators": (_aviators, _dark),
    "visor": (_visor, _plain),
    "surgical mask": (_surgical_mask, _pleats),
    "tartan scarf": (_scarf, _tartan),
    "printed scarf": (_scarf, _print),
    "dotted bandana": (_bandana, _dots),
    "cap": (_cap, _plain),
    "hand": (_hand, _skin),
    "mirrored shades": (_round_shades, _mirror),
    "eye patch": (_eye_patch, _dark),
    "respirator": (_respirator, _valve),
    "balaclava": (_balaclava, _knit),
    "phone": (_phone, _plain),
    "ski goggles": (_ski_goggles, _mirror),
    "carnival mask": (_carnival_mask, _dots),
    "bandages": (_bandages, _pleats),
    "helmet": (_helmet, _plain),
    "cap and mask": (_cap_and_mask, _dark),
}

# These were drawn before the shipped inpainter was trained, and first scored after it and its mask were fixed.
UNSEEN_COVERINGS = {
    "headset": (_headset, _china),
    "cup": (_cup, _china),
    "veil": (_veil, _dark),
    "headband": (_headband, _knit),
    "star glasses": (_star_glasses, _glitter),
    "false beard": (_false_beard, _fur),
    "newspaper": (_newspaper, _text),
    "half mask": (_half_mask, _china),
}
COVERINGS |= UNSEEN_COVERINGS


def draw_covering(kind, seed):
    """One covering as an RGBA picture."""
    shape, texture = COVERINGS[kind]
    y, x = np.mgrid[: 5 * _UNIT, : 4 * _UNIT]
    picture = Image.fromarray(texture(np.random.default_rng(seed), y, x).clip(0, 255).astype(np.uint8))
    alpha = Image.new("L", picture.size)
    shape(ImageDraw.Draw(alpha))
    picture.putalpha(alpha)
    return picture


def wearing(image, eyes, covering):
    """A (C, H, W) uint8 photo whose face, at these (2, 2) eyes, wears the covering."""
    photo = Image.fromarray(image.expand(3, -1, -1).permute(1, 2, 0).numpy()).convert("RGBA")
    left, right = (complex(*eye) + 0.5 + 0.5j for eye in eyes.tolist())
    shrink = max(1, round(_UNIT / abs(right - left)))
    step = _UNIT / shrink / (right - left)
    corner = (2 + 2j) * _UNIT / shrink - step * (left + right) / 2
    affine = (step.real, -step.imag, corner.real, step.imag, step.real, corner.imag)
    layer = covering.reduce(shrink).transform(photo.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(Image.alpha_composite(photo, layer).convert("RGB"))).permute(2, 0, 1)
