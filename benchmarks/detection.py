"""The detector beside OpenCV's Haar cascade."""

import cv2
import numpy as np
import peers
import torch
from harness import race, run, table
from sklearn.datasets import load_sample_images
from torchvision.ops import box_convert, box_iou

import coma_torch as coma
from coma_torch.data.degradations.distance import WIDTHS, poor_camera, shrink_to_width
from coma_torch.geometry.frames import boxes_from_eyes, eye_distance, resize_points
from coma_torch.geometry.pixels import as_float
from coma_torch.runtime.rng import Rng
from coma_torch.training.holdout import is_held_out
from coma_torch.training.synthetic.clutter import sample_pictures


def backgrounds():
    """Face-free pictures that no model of ours has seen."""
    photos = [as_float(torch.tensor(image).permute(2, 0, 1), 1) for image in load_sample_images().images]
    return photos + sample_pictures(["coffee.png", "rocket.jpg", "text.png"])


def scenery(pictures, rng):
    """A random 320x240 view of one of them."""
    picture = pictures[rng.integers(len(pictures))][0].numpy()
    scale = max(320 / picture.shape[1], 240 / picture.shape[0]) * rng.uniform(1.01, 1.8)
    picture = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)[:, :: rng.choice([1, -1])]
    top, left = rng.integers(picture.shape[0] - 239), rng.integers(picture.shape[1] - 319)
    return picture[top : top + 240, left : left + 320].copy()


def frames_with(faces, width, draws):
    """Each head, cut out along an ellipse, placed in scenery and put through the distance protocol's camera."""
    rng = np.random.default_rng(width)
    camera_rng = Rng(width)
    pictures = backgrounds()
    frames, boxes = [], []
    y, x = np.mgrid[:240, :320]
    for image, eyes in zip(faces.images() * draws, faces.eyes.repeat(draws, 1, 1), strict=True):
        small, scale = shrink_to_width(as_float(image, 1), eyes, width)
        eyes = resize_points(eyes, scale)
        shift = (torch.tensor(rng.uniform([width, width], [320 - width, 240 - width])) - eyes.mean(0)).round().float()
        head = cv2.warpAffine(small[0].numpy(), np.c_[np.eye(2), shift], (320, 240), borderMode=cv2.BORDER_REPLICATE)
        (u, v), d = (eyes + shift).mean(0).tolist(), float(eye_distance(eyes))
        alpha = np.clip((1 - np.hypot((x - u) / (1.3 * d), (y - v - 0.15 * d) / (1.9 * d))) * d, 0, 1)
        frame = torch.tensor(alpha * head + (1 - alpha) * scenery(pictures, rng))
        frames.append(poor_camera(frame[None].float(), camera_rng))
        boxes.append(boxes_from_eyes(eyes + shift))
    return torch.stack(frames), torch.stack(boxes)


def haar(frames):
    """The frame of each of Haar's boxes, and the boxes."""
    boxes = [peers.haar_boxes(frame) for frame in frames[:, 0].numpy()]
    return torch.tensor([i for i, found in enumerate(boxes) for _ in found]), torch.tensor(np.concatenate(boxes))


def judged(index, boxes, truth):
    """The share of faces found, and the false alarms per frame."""
    overlap = box_iou(*(box_convert(b.cpu().float(), "xywh", "xyxy") for b in (boxes, truth)))[
        torch.arange(len(index)), index.cpu()
    ]
    found = len(index[overlap >= 0.5].unique())
    return f"{100 * found / len(truth):.1f}%", f"{(len(index) - found) / len(truth):.3f}"


def frames(options):
    """One face in each cluttered 320x240 frame"""
    detector, rows = coma.load_detector(device=options.device), []
    london, lfw = (
        coma.load_faces(options.data / "london/faces.csv").gallery,
        coma.load_faces(options.data / "lfw/eyes.csv"),
    )
    for label, faces, draws in (("London", london, 3), ("LFW, held out", lfw[is_held_out(lfw.identities)], 1)):
        for width in WIDTHS:
            pictures, truth = frames_with(faces, width, draws)
            found, times = race(
                {"ours": lambda p=pictures: detector.detect(p)[:2], "haar": lambda p=pictures: haar(p)}, 1
            )
            cells = [[*judged(*found[name], truth), f"{1000 * times[name] / len(truth):.1f}"] for name in found]
            rows.append([label, f"{width} px", *cells[0], *cells[1], f"{times['haar'] / times['ours']:.1f}x"])
    table(["Set", "Width", "Found", "False alarms", "ms", "Haar: found", "False alarms", "ms", "Speed-up"], rows)


def photos(options):
    """Other kinds of picture"""
    detector, london = (
        coma.load_detector(device=options.device),
        coma.load_faces(options.data / "london/faces.csv").probe.images(),
    )
    orl, rng, pictures = coma.load_faces(options.data / "orl"), np.random.default_rng(0), backgrounds()
    cases = {
        "London's smiling photos, 450x450": (london, len(london)),
        "ORL's tight crops, 92x112": (orl.images(), len(orl)),
        "A face 1,400 px wide in 20 megapixels": (
            [image.repeat_interleave(10, 1).repeat_interleave(10, 2) for image in london[:3]],
            3,
        ),
        "A group of 96, 2700x1800": (
            [torch.cat([torch.cat(london[r * 12 : r * 12 + 12], 2) for r in range(8)], 1)[:, ::2, ::2]],
            96,
        ),
        "200 face-free frames": ([scenery(pictures, rng).clip(0, 1) for _ in range(200)], 0),
    }
    found, times = race({name: lambda images=images: detector.detect(images) for name, (images, _) in cases.items()}, 1)
    rows = [
        [name, count, len(found[name].image), f"{1000 * times[name] / len(images):.1f}"]
        for name, (images, count) in cases.items()
    ]
    table(["Pictures", "Faces", "Detections", "ms each"], rows)


if __name__ == "__main__":
    run(__doc__, frames, photos)
