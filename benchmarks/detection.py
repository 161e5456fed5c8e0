"""Our detectors beside YuNet and dlib's. YuNet's file comes from the folder in COMA_MODELS.

The footage is in the folder `clips` beside the faces, and the scenery is Debian's wallpapers (see `scenes`).
"""

from functools import partial

import cv2
import network_peers as peers
import numpy as np
import scenes
import torch
from coverings import draw_covering, wearing
from harness import race, run, table

import coma_torch as coma
from coma_torch.data.degradations.distance import WIDTHS, poor_camera
from coma_torch.geometry.frames import boxes_from_eyes, eye_distance, to_face, transform
from coma_torch.runtime.rng import Rng
from coma_torch.training.holdout import is_held_out, person_names


def ours(name, device):
    detector = coma.load_detector(name, device)

    def boxes_by_frame(frames):
        found = detector.detect(frames)
        return [found.boxes[found.image == index].cpu().numpy() for index in range(len(frames))]

    return boxes_by_frame


def detectors(device):
    """Functions from RGB or grey arrays to each one's (M, 4) boxes."""
    return {
        "proposer (default)": ours("proposer", device),
        "cascade": ours("cascade", device),
        "YuNet": lambda frames: [peers.yunet_boxes(frame) for frame in frames],
        "YuNet, doubled frame": lambda frames: [peers.yunet_boxes(frame, 2) for frame in frames],
        "dlib, doubled frame": lambda frames: [peers.dlib_boxes(frame) for frame in frames],
    }


def judged(found, truth):
    """The numbers of faces found and of false alarms. A box finds a face if it is about as large, and on its middle."""
    hits = 0
    for boxes, true_boxes in zip(found, truth, strict=True):
        for true in true_boxes:
            apart = np.abs(boxes[:, :2] + boxes[:, 2:] / 2 - true[:2] - true[2:] / 2)
            hits += ((apart < true[2:] / 2).all(1) & (np.abs(np.log(boxes[:, 2] / true[2])) < np.log(2))).any()
    return int(hits), sum(map(len, found)) - int(hits)


def footage(options):
    """Faces found in real footage (false alarms), and detections per 100 frames of backs of heads"""
    folder = options.data.parent / "clips"
    methods = detectors(options.device)
    cells = {name: [] for name in methods}
    for clip, people in scenes.CLIPS.items():
        frames = scenes.gif_frames(folder / f"{clip}.gif")
        truth = [peers.yunet_boxes(frame, 2)[:people] for frame in frames]  # model-labelled
        assert all(len(boxes) == people for boxes in truth)
        for name, method in methods.items():
            hits, false_alarms = judged(method(frames), truth)
            cells[name].append(f"{hits / people / len(frames):.1%} ({false_alarms})")
    backs = list(scenes.video_frames(folder / "backs.mp4"))
    for name, method in methods.items():
        frames = backs if name.startswith("proposer") else backs[::5]
        cells[name].append(f"{100 * sum(map(len, method(frames))) / len(frames):.1f} (in {len(frames):,})")
    table(["Detector", *scenes.CLIPS, "backs"], [[name, *row] for name, row in cells.items()])


def face_free(options):
    """False alarms in pictures without people, which neither training nor any threshold saw"""
    rng = np.random.default_rng(0)
    levels = [(grey, sigma) for grey in (10, 60, 128, 230) for sigma in (0, 1, 3, 10, 30, 80)]
    noise = [rng.normal(grey, sigma, (360, 640)).clip(0, 255).astype(np.uint8) for grey, sigma in levels]
    sets = {"wallpaper views": scenes.views_of(scenes.wallpapers(), 5), "flat or noisy frames": noise}
    rows = [
        [name, *(sum(map(len, method(frames))) for frames in sets.values())]
        for name, method in detectors(options.device).items()
    ]
    table(["Detector", *(f"{len(frames)} {label}" for label, frames in sets.items())], rows)


def clutter(options):
    """One of London's faces in each cluttered 320x240 frame: found (false alarms per frame)"""
    faces = coma.load_faces(options.data / "london/faces.csv").gallery
    methods = detectors(options.device)
    cells = {name: [] for name in methods}
    for width in WIDTHS:
        frames, truth = scenes.frames_with(faces, width, 3)
        for name, method in methods.items():
            hits, false_alarms = judged(method(list(frames[:, 0].numpy())), truth[:, None].numpy())
            cells[name].append(f"{hits / len(truth):.1%} ({false_alarms / len(truth):.3f})")
    table(["Detector", *(f"{width} px" for width in WIDTHS)], [[name, *row] for name, row in cells.items()])


def speed(options):
    """From RGB frames to five marks, in ms per frame. YuNet is given BGR, and takes no batches"""
    detector = coma.load_detector(device=options.device)
    folder = options.data.parent / "clips"
    with_faces = [frame for clip in scenes.CLIPS for frame in scenes.gif_frames(folder / f"{clip}.gif")]
    without = list(scenes.video_frames(folder / "backs.mp4"))[::11]
    rows = []
    for label, source, size, step in (
        ("two or three faces", with_faces, (480, 270), 1),
        ("two or three faces", with_faces, (1280, 720), 2),
        ("no face, so with turns", without, (480, 270), 1),
        ("no face, so with turns", without, (1280, 720), 2),
    ):
        frames = [cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in source[::step]]
        bgr = [cv2.cvtColor(frame, cv2.COLOR_RGB2BGR) for frame in frames]
        contenders = {
            "YuNet": partial(each, peers.yunet(size).detect, bgr),
            "single": partial(each, detector.detect, frames),
            "batch": partial(detector.detect, frames),
        }
        ms = {name: 1000 * time / len(frames) for name, time in race(contenders, options.repeats)[1].items()}
        ratios = [f"{ms[name]:.1f} ({ms['YuNet'] / ms[name]:.1f}x)" for name in ("single", "batch")]
        rows.append([f"{size[0]}x{size[1]}, {label}", f"{ms['YuNet']:.1f}", *ratios])
    table(["Frames", "YuNet", "Ours, one at a time", "Ours, in batches"], rows)


def each(function, frames):
    return [function(frame) for frame in frames]


def rolled(image, marks, angle_deg):
    """The photo turned about its face, on a canvas that holds all of it."""
    matrix = cv2.getRotationMatrix2D(marks.mean(0).tolist(), angle_deg, 1)
    matrix[:, 2] += 110 - marks.mean(0).numpy()
    pixels = cv2.warpAffine(image.expand(3, -1, -1).permute(1, 2, 0).numpy().copy(), matrix, (220, 220))
    return torch.from_numpy(pixels).permute(2, 0, 1), transform(torch.tensor(matrix).float(), marks)


def conditions(options):
    """Held-out LFW and web faces by pose and light: found, and the median errors in % of the eye distance"""
    faces = coma.load_faces(options.data / "lfw/five_marks.csv")
    faces = faces.followed_by(coma.load_faces(options.data / "web/faces.csv", need_identities=False))
    faces = faces[is_held_out(person_names(faces))]
    plain = list(zip(faces.images(), faces.marks, strict=True))
    on_face = to_face(faces.marks, faces.eyes)
    turn = (on_face[:, 2, 0] - on_face[:, 3:, 0].mean(1) / 2).abs() / 28  # the nose's distance from the face's axis
    light = coma.crop(faces.images(), faces.marks, "ban", 1).mean((1, 2, 3)) * 255

    def where(chosen):
        return [plain[row] for row in chosen.nonzero()[:, 0].tolist()]

    rng = Rng(0)
    mask = draw_covering("surgical mask", 0)
    cases = {
        "Frontal: the nose under 0.1 eye distances off centre": where(turn < 0.1),
        "Turned: 0.1 to 0.25": where((turn >= 0.1) & (turn < 0.25)),
        "Turned far: over 0.25": where(turn >= 0.25),
        **{
            f"Rolled by a further {angle}°": [rolled(*pair, angle * (-1) ** row) for row, pair in enumerate(plain)]
            for angle in (30, 45, 90, 180)
        },
        "Dark: the face's mean grey under 90": where(light < 90),
        "Mid: 90 to 160": where((light >= 90) & (light < 160)),
        "Bright: over 160": where(light >= 160),
        "An eighth of the light, with a camera's noise": [(poor_camera(i / 255 / 8, rng), marks) for i, marks in plain],
        "In a drawn surgical mask": [(wearing(image, marks[:2], mask), marks) for image, marks in plain],
    }
    detector = coma.load_detector(device=options.device)
    rows = []
    for label, pairs in cases.items():
        truth = torch.stack([marks for _, marks in pairs])
        found = detector.detect([image for image, _ in pairs])
        image = found.image.cpu()
        errors = (found.marks.cpu() - truth[image]).norm(dim=2) / eye_distance(truth[image])[:, None]
        is_subject = errors[:, :2].mean(1) < 0.5
        eyes, others = (100 * part.mean(1).median() for part in errors[is_subject].split([2, 3], 1))
        peer = [peers.yunet_boxes(each.expand(3, -1, -1).permute(1, 2, 0).numpy().copy()) for each, _ in pairs]
        peer_hits, _ = judged(peer, boxes_from_eyes(truth[:, :2])[:, None].numpy())
        share = len(image[is_subject].unique()) / len(pairs)
        rows.append(
            [label, len(pairs), f"{share:.1%}", f"{eyes:.1f}", f"{others:.1f}", f"{peer_hits / len(pairs):.1%}"]
        )
    table(["Faces", "Number", "Found", "Eye error", "Nose and mouth", "YuNet found"], rows)


def photos(options):
    """Other kinds of picture"""
    detector = coma.load_detector(device=options.device)
    london = coma.load_faces(options.data / "london/faces.csv").probe.images()
    orl = coma.load_faces(options.data / "orl")
    huge = [image.repeat_interleave(10, 1).repeat_interleave(10, 2) for image in london[:3]]
    group = torch.cat([torch.cat(london[row * 12 : row * 12 + 12], 2) for row in range(8)], 1)[:, ::2, ::2]
    cases = {
        "London's smiling photos, 450x450": (london, len(london)),
        "ORL's tight crops, 92x112": (orl.images(), len(orl)),
        "A face 1,400 px wide in 20 megapixels": (huge, 3),
        "A group of 96, 2700x1800": ([group], 96),
    }
    found, times = race({name: partial(detector.detect, images) for name, (images, _) in cases.items()}, 1)
    rows = [
        [name, count, len(found[name].image), f"{1000 * times[name] / len(images):.1f}"]
        for name, (images, count) in cases.items()
    ]
    table(["Pictures", "Faces", "Detections", "ms each"], rows)


if __name__ == "__main__":
    run(__doc__, footage, face_free, clutter, speed, conditions, photos)
