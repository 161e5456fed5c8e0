"""Given marks and boxes: wrong ones are named, right ones pass, and what is no face gets no name."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from simulated import DEVICE, simulation
from test_storage import patterns

import coma_torch as coma
from coma_torch.alignment.regressor import Regressor
from coma_torch.data.readers.orl import TYPICAL_EYES
from coma_torch.detection.base import Detector
from coma_torch.detection.roles import with_marks
from coma_torch.evaluation.aligners.scenes import make_scene
from coma_torch.geometry.frames import boxes_from_eyes, eye_error, offsets_between
from coma_torch.training.synthetic.clutter import sample_pictures

ZERO = torch.zeros(1, 2, 2)
NO_EYES = torch.full((2, 2), torch.nan)


def errors(truth, found):
    return eye_error(offsets_between(truth, found.cpu()))


def rebuilt(faces, images=None, **fields):
    """A set of its own, whose rows are called Image 0, Image 1, ..."""
    return coma.Faces.from_images(images or faces.images(), faces.identities, **fields)


def named_rows(text):
    return [int(number) for number in re.findall(r"Image (\d+)", str(text))]


def wall(seed):
    noise = torch.randn(1, 112, 92, generator=torch.Generator().manual_seed(seed))
    return (140 + torch.linspace(0, 50, 92) + 2 * noise).byte()


@pytest.fixture(scope="module")
def scenery():
    (coffee,) = sample_pictures(["coffee.png"])
    return [coffee[:, y : y + 112, x : x + 92] for y in range(0, 280, 30) for x in range(0, 480, 30)]


@pytest.fixture(scope="module")
def doubtful(scenery):
    """Scenery in whose box `net` places eyes, and flags them."""
    found = coma.find_eyes(coma.Faces.from_images(scenery, boxes=[[10, 25, 70, 80]] * len(scenery)))
    flagged = found.faces[found.faces.marked & (found.confidence < 0.45)]
    assert len(flagged) >= 8
    return flagged


def pasted(faces, corner):
    """The images at that (x, y) of a larger one, and their eyes there."""
    x, y = corner
    images = [torch.full((1, 330, 330), 70, dtype=torch.uint8) for _ in range(len(faces))]
    for canvas, image in zip(images, faces.images(), strict=True):
        canvas[:, y : y + 112, x : x + 92] = image
    return images, faces.eyes + torch.tensor(corner)


@pytest.mark.parametrize(
    ("rows", "spoil"),
    [
        (range(0, 40, 3), lambda eyes: eyes * 0.6),
        ([17], lambda eyes: eyes * 0.6),
        (range(0, 40, 3), lambda eyes: eyes + torch.tensor([0, 15])),
        ([5, 30], lambda eyes: eyes + torch.tensor([130, 100])),
    ],
    ids=["a third scaled", "one scaled", "a third shifted", "those of another image"],
)
@pytest.mark.parametrize("role", ["gallery", "train", "probe"])
def test_wrong_rows_are_refused_by_name(rows, spoil, role, orl, device):
    images, eyes = pasted(orl.gallery, (40, 60))
    eyes[rows] = spoil(eyes[rows])
    faces = rebuilt(orl.gallery, images, eyes=eyes)
    with pytest.raises(coma.InputError, match="trust-marks") as refusal:
        with_marks(faces, role, device)
    assert named_rows(refusal.value) == list(rows)
    assert torch.equal(with_marks(replace(faces, check_marks=False), role, device).eyes, eyes)


def test_a_stray_row_of_a_large_set_is_named_and_found_again(orl, fisher):
    eyes = orl.probe.eyes.clone()
    eyes[7] *= 0.6
    result = coma.sweep(fisher, orl.gallery, rebuilt(orl.probe, eyes=eyes), ZERO)
    assert named_rows(result.notes) == [7]
    assert torch.equal(result.hits, coma.sweep(fisher, orl.gallery, orl.probe, ZERO).hits)


def covered(faces, top, bottom, grey):
    images = [image.clone() for image in faces.images()]
    for image, level in zip(images, faces.eyes[..., 1].mean(1).int().tolist(), strict=True):
        image[:, level + top : level + bottom, 8:-8] = grey
    return rebuilt(faces, images, eyes=faces.eyes)


def with_bystanders(faces):
    images = faces.images()
    return rebuilt(faces, [torch.cat([image, images[0]], 2) for image in images], eyes=faces.eyes)


@pytest.mark.parametrize(
    "harden",
    [
        lambda faces: covered(faces, -10, 10, 10),
        lambda faces: covered(faces, 12, 60, 220),
        lambda faces: with_bystanders(covered(faces, 12, 60, 220)),
        lambda faces: replace(make_scene(faces, 10, 1, "simulated", None, 0).faces, check_marks=True),
        lambda faces: rebuilt(faces, [image // 12 for image in faces.images()], eyes=faces.eyes),
        lambda faces: rebuilt(faces, eyes=TYPICAL_EYES),
    ],
    ids=["sunglasses", "masks", "bystanders", "10 px", "dark", "one position"],
)
def test_right_marks_on_hard_faces_are_used_as_given(harden, orl, device):
    faces = harden(orl.probe[::2])
    for role in ("gallery", "train", "probe"):
        assert torch.equal(with_marks(faces, role, device).eyes, faces.eyes)


def test_images_that_are_no_faces_keep_working():
    faces = patterns()
    gallery = coma.Gallery(coma.Eigenface().fit(faces.train))
    assert "unchecked" in gallery.add(faces.gallery).notes[-1]
    assert gallery.identify(faces.probe, threshold=0).identities == faces.probe.identities


def test_each_face_is_looked_at_once(few, device, monkeypatch):
    looks = []
    forward = Regressor.forward
    detect = Detector.detect
    monkeypatch.setattr(Regressor, "forward", lambda self, crops: looks.append(len(crops)) or forward(self, crops))
    marked = rebuilt(few[:20], eyes=few.eyes[:20])
    with_marks(marked[[*range(10), *range(10)]], "train", device)
    with_marks(marked[5:], "gallery", device)
    with_marks(marked, "probe", device)
    assert looks == [10, 10]

    searched = []
    monkeypatch.setattr(
        Detector, "detect", lambda self, images, turns: searched.append(len(images)) or detect(self, images)
    )
    unmarked = rebuilt(few[:4])
    listed = [0, 1, 0, 2, 1]
    assert errors(few.eyes[listed], coma.find_eyes(unmarked[listed]).faces.eyes).max() < 0.01
    with_marks(unmarked[listed], "train", device)
    assert errors(few.eyes[:4], with_marks(unmarked, "gallery", device).eyes).max() < 0.01
    assert searched == [3, 3, 1]


@pytest.mark.parametrize("as_align_wrote_it", [False, True])
def test_a_doubtful_box_is_no_face(as_align_wrote_it, doubtful, few, device):
    count = len(doubtful)
    faces = coma.Faces.from_images(
        [*doubtful.images(), *few.gallery.images()[:2]],
        range(count + 2),
        torch.cat([doubtful.eyes if as_align_wrote_it else NO_EYES.expand(count, 2, 2), few.gallery.eyes[:2]]),
        torch.cat([doubtful.boxes, torch.full((2, 4), torch.nan)]),
    )
    with pytest.raises(coma.InputError, match="no face was found to enrol") as refusal:
        coma.Gallery().add(faces)
    assert named_rows(refusal.value) == list(range(count))
    assert with_marks(faces, "train", device).origins == faces.origins[count:]
    assert with_marks(faces, "probe", device).marked.tolist() == [False] * count + [True] * 2
    gallery = coma.Gallery()
    gallery.add(few.gallery)
    assert gallery.identify(faces, threshold=-1).identities == [""] * count + ["s1", "s2"]
    assert not any(gallery.identify(faces[:count], threshold=-1).identities)


def test_given_eyes_do_not_make_a_face(scenery, few, device):
    people = few.gallery[:5]
    gallery = coma.Gallery()
    gallery.add(people)
    for other in (wall(0), scenery[0]):
        eyes = torch.cat([people.eyes, torch.tensor([TYPICAL_EYES])])
        faces = coma.Faces.from_images([*people.images(), other], [*people.identities, "wall"], eyes)
        with pytest.raises(coma.InputError, match="Image 5: no face"):
            coma.Gallery().add(faces)
        assert gallery.identify(faces, threshold=-1).identities == [*people.identities, ""]
    walls = coma.Faces.from_images([wall(1), wall(2)], eyes=TYPICAL_EYES)
    assert gallery.identify(walls, threshold=-1).identities == ["", ""]
    with pytest.raises(coma.InputError, match="Image 1: no face"):
        with_marks(walls, "gallery", device, naming=True)


def as_corners(boxes):
    return torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)


@settings(max_examples=12)
@given(st.integers(60, 235), st.integers(60, 215), st.integers(0, 11))
def test_a_box_of_corners_gives_the_right_eyes(few, x, y, person):
    images, eyes = pasted(few.gallery[person], (x, y))
    found = coma.find_eyes(coma.Faces.from_images(images, boxes=as_corners(boxes_from_eyes(eyes))))
    assert errors(eyes, found.faces.eyes).max() < 0.15 and found.confidence.min() > 0.5


@pytest.mark.parametrize("name", ["net", "mct", "none"])
def test_a_few_corners_among_right_boxes_are_read_and_named(name, few, device):
    images, eyes = pasted(few.gallery, (100, 90))  # where the mistaken box stays inside the image
    right = boxes_from_eyes(eyes)
    boxes = torch.cat([as_corners(right[:1]), right[1:]])
    aligner = coma.load_aligner(name, device)
    found = coma.find_eyes(coma.Faces.from_images(images, boxes=boxes), aligner).faces
    torch.testing.assert_close(found.boxes, right)
    assert errors(eyes, found.eyes)[0] < 0.1 and named_rows(found.notes) == [0]
    if aligner.sure_from:
        assert errors(eyes, aligner.align(images, boxes).eyes)[0] < 0.1


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (as_corners, "corners"),
        (lambda boxes: torch.cat([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]], 1), "a centre"),
        (lambda boxes: boxes[:, [1, 0, 3, 2]], r"\(y, x, h, w\)"),
    ],
)
def test_many_boxes_in_another_convention_are_refused(convert, cause, few, cli):
    images, eyes = pasted(few.gallery, (170, 70))
    boxes = convert(boxes_from_eyes(eyes))
    with pytest.raises(coma.InputError, match=f"Box 0.*{cause}"):
        coma.load_aligner().align(images, boxes)
    rows = ["path,box_x,box_y,box_w,box_h"]
    for i, (image, box) in enumerate(zip(images, boxes.tolist(), strict=True)):
        Image.fromarray(image[0].numpy()).save(f"{i}.png")
        rows.append(",".join([f"{i}.png", *map(str, box)]))
    Path("boxes.csv").write_text("\n".join(rows))
    assert re.search(f"line 2: .*{cause}", cli("align", "boxes.csv", "--out", "eyes.csv", status=2))


def test_right_boxes_may_overhang_the_border(orl):
    boxes = boxes_from_eyes(orl.gallery.eyes)
    images = [image[:, :85, :78] for image in orl.gallery.images()]
    assert (boxes[:, 1] + boxes[:, 3] > 85).all()
    found = coma.find_eyes(coma.Faces.from_images(images, boxes=boxes)).faces
    assert torch.equal(found.boxes, boxes) and errors(orl.gallery.eyes, found.eyes).mean() < 0.04


def test_find_eyes_runs_on_the_device_that_it_is_given(few):
    faces = coma.Faces.from_images(few.images()[:3])
    expected = coma.find_eyes(faces).faces.eyes
    aligner = coma.load_aligner()
    detector = coma.load_detector()
    with simulation():
        found = coma.find_eyes(faces, aligner, detector=detector, device=DEVICE)
        assert aligner.device == detector.device == DEVICE
    torch.testing.assert_close(found.faces.eyes, expected, atol=0.01, rtol=0)
