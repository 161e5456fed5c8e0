"""The pictures that detectors are scored on: footage, scenery without people, and heads pasted into clutter."""

from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageSequence
from sklearn.datasets import load_sample_images

from coma_torch.data.degradations.distance import poor_camera, shrink_to_width
from coma_torch.geometry.frames import boxes_from_eyes, eye_distance, resize_points
from coma_torch.geometry.pixels import as_float
from coma_torch.runtime.rng import Rng
from coma_torch.training.synthetic.clutter import sample_pictures

CLIPS = {"walking": 2, "pausing": 3, "tilting": 2}  # and the faces in each of their frames


def gif_frames(path):
    """(H, W, 3) RGB arrays."""
    return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(Image.open(path))]


def video_frames(path):
    video = cv2.VideoCapture(str(path))
    while (frame := video.read()[1]) is not None:
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


def wallpapers():
    """One file of each picture in Debian's plasma-workspace-wallpapers and lomiri-wallpapers-16.04."""
    folders = sorted(Path("/usr/share/wallpapers").glob("*/contents/images"))
    plasma = [max(folder.iterdir(), key=lambda file: file.stat().st_size) for folder in folders]
    return plasma + sorted(Path("/usr/share/backgrounds").glob("*_by_*.jpg"))


def views_of(files, each):
    """That many random 640x360 RGB views of each picture, from the whole of it down to a third of its width."""
    rng = np.random.default_rng(0)
    views = []
    for file in files:
        picture = Image.open(file).convert("RGB")
        for _ in range(each):
            width = min(picture.width, picture.height * 16 / 9) / rng.uniform(1, 3)
            height = width * 9 / 16
            left = rng.uniform(0, picture.width - width)
            top = rng.uniform(0, picture.height - height)
            box = (left, top, left + width, top + height)
            views.append(np.array(picture.resize((640, 360), Image.Resampling.BILINEAR, box, reducing_gap=2)))
    return views


def backgrounds():
    """Face-free pictures that trained no model of ours. The detectors' thresholds were set on them."""
    photos = [as_float(torch.tensor(image).permute(2, 0, 1), 1) for image in load_sample_images().images]
    return photos + sample_pictures(["coffee.png", "rocket.jpg", "text.png"])


def scenery(pictures, rng):
    """A random 320x240 view of one of them."""
    picture = pictures[rng.integers(len(pictures))][0].numpy()
    scale = max(320 / picture.shape[1], 240 / picture.shape[0]) * rng.uniform(1.01, 1.8)
    picture = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)[:, :: rng.choice([1, -1])]
    top = rng.integers(picture.shape[0] - 239)
    left = rng.integers(picture.shape[1] - 319)
    return picture[top : top + 240, left : left + 320].copy()


def frames_with(faces, width, draws):
    """Each head, cut out along an ellipse, placed in scenery and put through the distance protocol's camera."""
    rng = np.random.default_rng(width)
    camera_rng = Rng(width)
    pictures = backgrounds()
    frames = []
    boxes = []
    y, x = np.mgrid[:240, :320]
    for image, eyes in zip(faces.images() * draws, faces.eyes.repeat(draws, 1, 1), strict=True):
        small, scale = shrink_to_width(as_float(image, 1), eyes, width)
        eyes = resize_points(eyes, scale)
        shift = (torch.tensor(rng.uniform([width, width], [320 - width, 240 - width])) - eyes.mean(0)).round().float()
        head = cv2.warpAffine(small[0].numpy(), np.c_[np.eye(2), shift], (320, 240), borderMode=cv2.BORDER_REPLICATE)
        u, v = (eyes + shift).mean(0).tolist()
        d = float(eye_distance(eyes))
        alpha = np.clip((1 - np.hypot((x - u) / (1.3 * d), (y - v - 0.15 * d) / (1.9 * d))) * d, 0, 1)
        frame = torch.tensor(alpha * head + (1 - alpha) * scenery(pictures, rng))
        frames.append(poor_camera(frame[None].float(), camera_rng))
        boxes.append(boxes_from_eyes(eyes + shift))
    return torch.stack(frames), torch.stack(boxes)
