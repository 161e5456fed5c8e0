"""An aligner's nose and mouth reach every result, beside rows that have only eyes."""

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import coma_torch as coma
from coma_torch.data.readers.manifest import EYES, NOSE_AND_MOUTH
from coma_torch.detection.joining import merge_marks
from coma_torch.detection.roles import locate_probes, with_marks
from coma_torch.detection.subjects import choose_subjects, is_crowded
from coma_torch.geometry.frames import boxes_from_eyes, eyes_from_boxes, from_face
from coma_torch.runtime.batching import BatchSize

ON_FACE = torch.tensor([[0.0, 16], [-11, 32], [11, 32]])
BLANK = torch.full((1, 112, 92), 90, dtype=torch.uint8)


def completed(eyes):
    """Five marks, whose last three follow from the eyes."""
    return torch.cat([eyes, from_face(ON_FACE.to(eyes), eyes)], 1)


def five(images, boxes):
    return completed(eyes_from_boxes(boxes))


def assert_same(found, expected):
    torch.testing.assert_close(found.cpu(), expected.cpu(), atol=0.01, rtol=0, equal_nan=True)


def without(values, rows):
    return values.index_fill(0, torch.tensor(rows), torch.nan)


@given(st.sampled_from([2, 5]), st.sampled_from([2, 5]), st.lists(st.booleans(), min_size=1, max_size=6))
def test_merged_rows_are_wholly_given_or_wholly_found(given_count, found_count, replaced):
    mask = torch.tensor(replaced)
    marks = torch.arange(len(mask) * given_count * 2.0).view(-1, given_count, 2)
    found = -1 - torch.arange(sum(replaced) * found_count * 2.0).view(-1, found_count, 2)
    before = marks.clone()
    merged = merge_marks(marks, mask, found)
    assert torch.equal(marks, before)
    assert merged.shape[1] == (max(given_count, found_count) if any(replaced) else given_count)
    found_rows = iter(found)
    for row, is_replaced in enumerate(replaced):
        source = next(found_rows) if is_replaced else marks[row]
        assert torch.equal(merged[row, : len(source)], source)
        assert merged[row, len(source) :].isnan().all()


@pytest.mark.parametrize("chunk_length", [1, 256])
def test_find_eyes_keeps_five_marks_from_every_start(chunk_length, few, device, monkeypatch):
    monkeypatch.setattr("coma_torch.detection.streaming.LOCATED_IMAGES", BatchSize(chunk_length, chunk_length))
    people = few.gallery[:4]
    images = [BLANK, *people.images()[1:]]
    eyes = without(people.eyes, [0, 1, 3])
    boxes = without(boxes_from_eyes(people.eyes), [0, 2, 3])
    faces = coma.Faces.from_images(images, eyes=eyes, boxes=boxes)[[0, 1, 2, 3, 1]]

    found = coma.find_eyes(faces, five, device=device).faces
    implied = coma.find_eyes(faces, "none", device=device).faces
    assert found.marked.tolist() == [False, True, True, True, True]
    assert_same(found.marks, completed(implied.eyes))
    assert_same(found.boxes, implied.boxes)


def test_align_writes_the_nose_and_mouth(cli, photos):
    cli("align", photos / "s1", "--aligner", f"{__name__}:five", "--out", "five.csv")
    table = pd.read_csv("five.csv")
    marks = torch.tensor(table[[*EYES, *NOSE_AND_MOUTH]].to_numpy()).float().view(-1, 5, 2)
    assert len(marks) == 10 and marks.isfinite().all()
    assert_same(marks, completed(marks[:, :2]))
    assert_same(coma.load_faces("five.csv").marks, marks)


def test_detections_have_five_marks_also_after_a_batch_with_no_face(few, device, monkeypatch):
    monkeypatch.setattr("coma_torch.detection.base.DETECTED_IMAGES", BatchSize(2, 2))
    detections = coma.load_detector(device=device).detect([BLANK, BLANK, *few.gallery[:3].images()])
    assert detections.image.tolist() == [2, 3, 4]
    assert_same(detections.marks, few.gallery[:3].marks)
    assert_same(detections.boxes, boxes_from_eyes(few.gallery[:3].eyes))


def by_role(faces, device):
    return with_marks(faces, "probe", device)


def for_naming(faces, device):
    return locate_probes(faces, coma.load_detector(device=device), every_face=True)[0]


@pytest.mark.parametrize("locate", [by_role, for_naming])
def test_five_found_marks_join_two_given_ones(locate, few, device):
    people = few.gallery[:3]
    eyes = without(people.eyes[[0, 0, 1, 2]], [0, 1, 3])
    faces = coma.Faces.from_images([BLANK, *people.images()], eyes=eyes)
    assert not locate(faces[0], device).marked.any()  # so the memo starts with a row of two marks

    marks = locate(faces, device).marks
    assert marks[0].isnan().all()
    assert torch.equal(marks[2, :2], eyes[2]) and marks[2, 2:].isnan().all()
    assert_same(marks[[1, 3]], people.marks[[0, 2]])


def test_a_stray_row_gets_all_the_marks_that_were_found(orl, device):
    eyes = orl.probe.eyes.clone()
    eyes[7] *= 0.6
    marks = with_marks(coma.Faces.from_images(orl.probe.images(), eyes=eyes), "probe", device).marks
    assert (marks[7] - orl.probe.marks[7]).abs().max() < 2  # marks from two starts differ by up to 1.7 px
    assert marks[:, 2:].isfinite().all(2).all(1).nonzero().tolist() == [[7]]


def test_the_subject_is_chosen_from_detections_alone():
    image = torch.tensor([0, 0, 2, 2, 3, 3, 4, 4])
    width = torch.tensor([10.0, 50, 40, 50, 50, 10, 10, 50])
    confidence = torch.tensor([0.99, 0.9, 0.99, 0.9, 0.99, 0.9, 1, 0.9])
    eyes = torch.zeros(8, 2, 2)
    eyes[:, 1, 0] = width / 2
    boxes = boxes_from_eyes(eyes)
    detections = coma.Detections(image, boxes, completed(eyes), confidence, boxes)
    assert choose_subjects(detections, 6).tolist() == [1, 2, 4, 7]
    assert is_crowded(detections, 6).tolist() == [False, False, True, False, True, False]
