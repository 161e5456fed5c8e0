"""Footage that is made from photos, through a real codec."""

import math

import av
import cv2
import numpy as np
import torch

from coma_torch.geometry.frames import eye_distance

TILE_EYE_DISTANCES = 6.5


def write_h264(path, frames, crf=18, fps=30):
    """From RGB arrays of even sides."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=fps, options={"crf": str(crf), "preset": "veryfast"})
        for number, pixels in enumerate(frames):
            if not number:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


class Sprite:
    """A photo that is drawn so that its face has a given width and place."""

    def __init__(self, image, marks, width):
        self.scale = width / (2 * float(eye_distance(marks)))
        pixels = image.expand(3, -1, -1).permute(1, 2, 0).numpy().astype(np.float32)
        sigma_px = math.sqrt(1 / 12 + 0.6**2) / self.scale  # a pixel's area, and the distance protocol's lens
        self.pixels = cv2.GaussianBlur(pixels, (0, 0), sigma_px)
        self.middle = marks[:2].mean(0).numpy()

    def tile(self, side, shift):
        """(side, side, 3) with the eyes that far from its middle."""
        origin = self.middle - (side / 2 + shift) / self.scale
        matrix = np.column_stack([np.eye(2) / self.scale, origin])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self.pixels, matrix, (side, side), None, flags, cv2.BORDER_REPLICATE)


def sensed(frame, rng):
    """With the distance protocol's noise."""
    return (frame + 2 * rng.standard_normal(frame.shape, np.float32)).round().clip(0, 255).astype(np.uint8)


def wall_of_faces(sprites_by_frame, width, rng, columns=8):
    """Frames of tiles, in each of which a face wanders by a fraction of a pixel a frame; and the tiles' middles."""
    side = 2 * math.ceil(TILE_EYE_DISTANCES * width / 4)
    count = len(sprites_by_frame[0])
    corners = side * np.array([(place % columns, place // columns) for place in range(count)])

    def frames():
        shifts = rng.uniform(-0.5, 0.5, (count, 2))
        for sprites in sprites_by_frame:
            shifts = 0.9 * shifts + rng.normal(0, 0.4, shifts.shape)
            frame = np.zeros((side * math.ceil(count / columns), side * columns, 3), np.float32)
            for sprite, (left, top), shift in zip(sprites, corners, shifts, strict=True):
                frame[top : top + side, left : left + side] = sprite.tile(side, shift)
            yield sensed(frame, rng)

    return frames(), torch.tensor(corners + side / 2).float()


def crossing(front, back, width, rng, frames=40):
    """Two heads that swap sides, with one passing before the other; and where the front one's eyes are."""
    side = round(2.2 * width)
    travel = np.linspace(0, 3 * side, frames)
    pictures = []
    for x in travel:
        frame = np.full((2 * side, 4 * side + 2, 3), 230, np.float32)
        for sprite, left in ((back, 3 * side - x), (front, x)):
            whole = int(left)
            frame[side // 2 : side // 2 + side, whole : whole + side] = sprite.tile(
                side, np.array([left - whole, -0.2 * width])
            )
        pictures.append(sensed(frame, rng))
    return pictures, torch.tensor(travel + side / 2)
