from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import coma_torch as coma
from coma_torch.data.degradations.distance import rough_boxes
from coma_torch.evaluation.aligners.scenes import make_scene
from coma_torch.geometry.frames import (
    boxes_from_eyes,
    eye_distance,
    eye_error,
    eyes_from_boxes,
    from_face,
    offsets_between,
    resize_points,
    transform,
)
from coma_torch.runtime.rng import Rng
from coma_torch.training.synthetic.clutter import sample_pictures

MOST_ERROR = {"net": 0.025, "mct": 0.045, "mct-exhaustive": 0.055, "haar": 0.115, "edge": 0.13, "none": 0.16}


def error(truth, found):
    return float(eye_error(offsets_between(truth, found.cpu())).mean())


@pytest.fixture(scope="module")
def shots(labelled):
    return labelled.images(), rough_boxes(labelled.eyes, Rng(0)), labelled.eyes


@pytest.mark.parametrize("name", MOST_ERROR)
def test_the_contract(name, shots, device, tmp_path):
    (images, boxes, truth), aligner = shots, coma.load_aligner(name, device)
    found = aligner.align(images, boxes)
    assert found.eyes.shape == (40, 2, 2) and ((found.confidence >= 0) & (found.confidence <= 1)).all()
    assert error(truth, found.eyes) < MOST_ERROR[name]
    assert name == "none" or MOST_ERROR[name] < error(truth, eyes_from_boxes(boxes))
    as_arrays = [np.stack([image[0].numpy()] * 3, -1) / 255 for image in images[5:8]]
    for some in (as_arrays, torch.stack(images[5:8])):
        assert error(found.eyes[5:8].cpu(), aligner.align(some, boxes[5:8].numpy()).eyes) < 0.01
    aligner.save(tmp_path / "aligner")
    torch.testing.assert_close(coma.load_aligner(tmp_path / "aligner", device).align(images, boxes), found)
    assert error(found.eyes[:20].cpu(), aligner.align(images[:20], boxes[:20]).eyes) < 0.002
    assert aligner.align([], []).eyes.shape == (0, 2, 2)
    assert aligner.align([torch.zeros(1, 5, 4)], [[-20, 1, 30, 30]]).eyes.isfinite().all()


@pytest.mark.parametrize(("name", "most_scale_error"), [("net", 0.02), ("mct", 0.06)])  # mct's eyes lie a little inward
def test_eyes_are_found_on_the_pupils_without_bias(name, most_scale_error, shots, device):
    images, boxes, truth = shots
    found = coma.load_aligner(name, device).align(images, boxes).eyes.cpu()
    assert (found - truth).mean((0, 1)).abs().max() < 0.3  # pixels
    assert (eye_distance(found) / eye_distance(truth)).mean() == pytest.approx(1, abs=most_scale_error)


@pytest.mark.parametrize("name", ["net", "mct"])
@pytest.mark.parametrize("warp", [(0, 1, True), (12, 0.8, False), (-12, 1.7, False), (0, 3, False)])
def test_eyes_follow_a_known_warp(name, warp, shots, device):
    """This needs no labels, so it sees finer errors than they can. A bias of half a pixel does not follow a warp."""
    images, boxes, truth = shots
    roll_deg, scale, mirrored = warp
    matrix = cv2.getRotationMatrix2D((0, 0), roll_deg, scale) + np.array([[0, 0, 30.3], [0, 0, 40.6]])
    if mirrored:
        matrix[0] = (-1, 0, 120)
    side = round(200 * scale)
    warped = [cv2.warpAffine(i[0].numpy(), matrix, (side, side), borderMode=cv2.BORDER_REPLICATE) for i in images]

    def moved(eyes):
        eyes = transform(torch.tensor(matrix).float(), eyes.cpu())
        return eyes.flip(1) if mirrored else eyes

    aligner = coma.load_aligner(name, device)
    expected = moved(aligner.align(images, boxes).eyes)
    found = aligner.align(warped, boxes_from_eyes(moved(truth))).eyes.cpu()
    assert error(expected, found) < 0.02
    assert (found - expected).mean((0, 1)).abs().max() / scale < 0.25  # pixels of the original


@pytest.mark.parametrize("name", ["net", "mct"])
@pytest.mark.parametrize(("width", "limit"), [(28, 0.045), (13, 0.065), (10, 0.09)])
def test_small_faces_are_aligned_without_bias(name, width, limit, labelled, device):
    scene = make_scene(labelled, width, 2, "simulated", None, 0).faces
    found = coma.load_aligner(name, device).align(scene.images(), scene.boxes).eyes.cpu()
    assert error(scene.eyes, found) < limit
    assert offsets_between(scene.eyes, found).mean((0, 1)).abs().max() / 28 < 0.025  # half a pixel at 13 px is 0.077


@pytest.mark.parametrize("name", ["net", "mct"])
@pytest.mark.parametrize(("size", "roll", "zoom"), [(0.7, 20, 1), (1.6, -20, 1), (1.36, 0, 14)])
def test_any_detectors_box_and_large_faces(name, size, roll, zoom, shots, device):
    images, _, truth = shots
    matrix = cv2.getRotationMatrix2D((46, 56), roll, 1)
    turned = [
        cv2.resize(
            cv2.warpAffine(i[0].numpy(), matrix, (92, 112), borderMode=cv2.BORDER_REPLICATE), None, fx=zoom, fy=zoom
        )
        for i in images[:12]
    ]
    truth = resize_points(transform(torch.tensor(matrix).float(), truth[:12]), zoom)
    boxes = boxes_from_eyes(truth)
    boxes[:, :2] += boxes[:, 2:] * (1 - size) * torch.tensor([1 / 2, 1 / 3]) + boxes[:, 2:3] * torch.tensor(
        [0.12, -0.12]
    )
    boxes[:, 2:] *= size
    assert error(truth, coma.load_aligner(name, device).align(turned, boxes).eyes) < 0.05


@pytest.mark.parametrize("name", ["net", "mct"])
def test_confidence_flags_non_faces(name, shots, device):
    aligner, (images, boxes, _) = coma.load_aligner(name, device), shots
    (coffee,) = sample_pictures(["coffee.png"])
    scenery = [coffee[:, y : y + 112, x : x + 92] for y in range(0, 280, 60) for x in range(0, 480, 60)]
    assert (aligner.align(images, boxes).confidence > 0.5).float().mean() > 0.9
    assert (aligner.align(scenery, boxes).confidence < 0.5).float().mean() > 0.9


def test_bad_boxes_are_refused(shots):
    for boxes, cause in (([[0, 0, 0, 9]], "Box 0"), ([[0, 0, 9, np.nan]], "Box 0"), ([[0, 0, 9]], r"shape \(1, 4\)")):
        with pytest.raises(coma.InputError, match=cause):
            coma.load_aligner().align(shots[0][:1], boxes)


def test_one_image_takes_one_box(shots):
    images, boxes, _ = shots
    aligner = coma.load_aligner()
    expected = aligner.align(images[:1], boxes[:1])
    for box in (boxes[0], boxes[0].numpy(), tuple(boxes[0].tolist()), list(boxes[0]), [boxes[0]]):
        torch.testing.assert_close(aligner.align(images[0][0].numpy(), box), expected)
    with pytest.raises(coma.InputError, match=r"shape \(4, 4\), not \(4,\)"):
        aligner.align(images[:4], boxes[0])
    for no_boxes in (None, [[0, 0, 9, 9], [0, 0, 9]], [["x", "y", "w", "h"]]):
        with pytest.raises(coma.InputError, match="four numbers"):
            aligner.align(images[0], no_boxes)


def with_nose_and_mouth(eyes):
    nose_and_mouth = from_face(torch.tensor([[0.0, 16], [-11, 30], [11, 30]]), eyes)
    return torch.cat([eyes, nose_and_mouth], 1)


def test_a_subclass_keeps_its_five_marks_and_its_check_of_boxes(shots, device):
    net = coma.load_aligner("net", device)

    class FiveMarks(coma.Aligner):
        sure_from = net.sure_from

        def __init__(self):
            super().__init__()
            self.net = net

        def refine(self, images, rough_eyes):
            found = net.refine(images, rough_eyes)
            return coma.Alignment(with_nose_and_mouth(found.eyes), found.confidence)

    images = [F.pad(image, (300, 300, 300, 300)) for image in shots[0][:4]]
    boxes = shots[1][:4] + torch.tensor([300, 300, 0, 0])
    expected = with_nose_and_mouth(net.align(images, boxes).eyes.cpu())
    boxes[2, 2:] += boxes[2, :2]  # corners
    aligner = FiveMarks().to(device)
    torch.testing.assert_close(aligner.align(images, boxes).marks.cpu(), expected, atol=0.05, rtol=0)
    assert aligner.align_from(images, expected).marks.shape == (4, 5, 2)


def test_a_functions_five_marks_are_kept_where_they_are_whole(shots, device):
    images, boxes, truth = (column[:5] for column in shots)
    marks = with_nose_and_mouth(truth)
    marks[1, 2:] = torch.nan
    marks[2, 4, 0] = torch.inf
    marks[3, 0] = torch.nan
    marks[4, 1] = marks[4, 0]
    found = coma.load_aligner(lambda images, boxes: marks.numpy(), device).align(images, boxes)
    assert torch.equal(found.marks[0].cpu(), marks[0])
    assert torch.equal(found.eyes[1:3].cpu(), truth[1:3])
    assert torch.equal(found.eyes[3:].cpu(), eyes_from_boxes(boxes[3:]))
    assert found.marks[1:, 2:].isnan().all()
    assert found.confidence.tolist() == [1, 1, 1, 0, 0]


def test_a_functions_answer_is_checked(shots):
    images, boxes, truth = shots
    answers = {"eyes of shape": torch.zeros(40, 3, 2), "confidence of shape": (truth, [1]), "tuple of 3": (1, 2, 3)}
    for cause, answer in answers.items():
        with pytest.raises(coma.InputError, match=cause):
            coma.load_aligner(lambda images, boxes, answer=answer: answer).align(images, boxes)


def test_results_with_two_and_five_marks_are_joined(shots):
    eyes = shots[2][:2]
    five = with_nose_and_mouth(eyes)
    joined = coma.Alignment.join([coma.Alignment(eyes, torch.ones(2)), coma.Alignment(five, torch.ones(2))])
    assert torch.equal(joined.eyes[:2], eyes) and joined.marks[:2, 2:].isnan().all()
    assert torch.equal(joined.marks[2:], five)


@pytest.mark.parametrize("width", [53, 28, 14])
def test_the_detector_finds_a_group_in_clutter(width, labelled, device):
    scene, frame = (
        make_scene(labelled[:12], width, 1, "simulated", None, 0).faces,
        sample_pictures(["coffee.png"])[0].clone(),
    )
    corners = torch.tensor([[150 * (i % 4), 133 * (i // 4)] for i in range(12)])
    for image, (x, y) in zip(scene.images(), corners.tolist(), strict=True):
        frame[:, y : y + image.shape[1], x : x + image.shape[2]] = image / 255
    found = coma.load_detector(device=device).detect([torch.zeros(1, 3, 3), frame])
    apart = torch.cdist(found.eyes.mean(1).cpu(), scene.eyes.mean(1) + corners).amin(0)
    assert (apart < width / 8).sum() >= 11 and len(found.image) <= 13 and (found.image == 1).all()
    assert (found.confidence.diff() <= 0).all()


def test_the_subject_is_taken_and_not_a_bystander(labelled, device):
    faces = [image[0].numpy() for image in labelled[:13].images()]
    photos = [np.full((112, 276), 60, np.uint8) for _ in faces[1:]]
    for photo, subject, bystander in zip(photos, faces, faces[1:], strict=False):
        photo[:, 92:184], photo[:84, :69] = subject, cv2.resize(bystander, (69, 84), interpolation=cv2.INTER_AREA)
    found = coma.find_eyes(coma.Faces.from_images(photos), coma.load_aligner("net", device))
    assert found.crowded.all() and error(labelled.eyes[:12] + torch.tensor([92, 0]), found.faces.eyes) < 0.05


def test_the_detector_on_large_and_face_free_pictures(labelled, device):
    detector, large = coma.load_detector(device=device), cv2.resize(labelled.images()[0][0].numpy(), None, fx=30, fy=30)
    found = detector.detect([large])
    assert len(found.image) == 1 and error(resize_points(labelled.eyes[:1], 30), found.eyes) < 0.04
    assert (
        len(detector.detect([*sample_pictures(["coffee.png", "rocket.jpg", "text.png"]), torch.ones(1, 1, 900)]).image)
        <= 1
    )


@pytest.mark.parametrize("draws_at_once", [14, 4096])
def test_comparing_aligners(draws_at_once, few, device, monkeypatch):
    monkeypatch.setattr("coma_torch.evaluation.aligners.scenes._DRAWS_AT_ONCE", draws_at_once)

    def shifted(images, boxes):
        return coma.load_aligner("none").align(images, boxes).eyes + 2

    listed = replace(few, marks=few.marks.index_fill(0, torch.tensor([6]), torch.nan))  # a probe that the tool missed
    aligners = {"marked": "marked", "none": "none", "net": "net", "own": shifted, "listed": listed}
    table = (
        coma.compare(few, aligners, widths=[53, 13], draws=2, device=device).summary().set_index(["aligner", "width"])
    )
    for width in (53, 13):
        assert table.loc[("net", width), "rank1"] > table.loc[("none", width), "rank1"]
        assert table.loc[("net", width), "eye_error"] < table.loc[("none", width), "eye_error"] / 2
        assert table.loc[("own", width), "eye_error"] == pytest.approx(
            table.loc[("none", width), "eye_error"], abs=0.03
        )
    assert table.loc["listed", "eye_error"].dropna().tolist() == pytest.approx([1 / len(few.probe)], abs=1e-4)
    assert table.loc[("own", 13), "raw_eye_error"] > 0.4 and table.loc[("marked", 13), "eye_error"] < 1e-5
