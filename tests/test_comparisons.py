"""A comparison crops by all the marks that a method has, and its folder opens again."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

import coma_torch as coma
from coma_torch.geometry.frames import eyes_from_boxes, from_face, to_face
from coma_torch.geometry.view import Stage

ARCFACE = torch.tensor(coma.TEMPLATES["arcface"].marks)


def five_marks(eyes, drop):
    """The eyes with ArcFace's nose and mouth, lowered by `drop` in the unit of offsets."""
    others = to_face(ARCFACE[2:], ARCFACE[:2]) + torch.tensor([0, drop])
    return torch.cat([eyes, from_face(others, eyes)], 1)


def nose_drop(marks):
    """Undo `five_marks`. NaN for a face without a nose."""
    if marks.shape[1] == 2:
        return torch.full((len(marks),), torch.nan)
    return (to_face(marks, marks[:, :2]) - to_face(ARCFACE, ARCFACE[:2]))[:, 2, 1]


def own_aligner(images, boxes):
    return five_marks(eyes_from_boxes(boxes.cpu()), drop=3)


@pytest.fixture(scope="module")
def four(few):
    faces = few[few.labels(few.people) < 4]
    return replace(faces, marks=five_marks(faces.eyes, drop=1), check_marks=False)


@pytest.fixture
def staged(monkeypatch):
    """The nose's drop in every face that is cropped for a recognizer."""
    drops = []
    view = Stage.view

    def recording_view(self, images, marks, *args, **kwargs):
        drops.extend(nose_drop(marks).tolist())
        return view(self, images, marks, *args, **kwargs)

    monkeypatch.setattr(Stage, "view", recording_view)
    return drops


@pytest.mark.parametrize(
    ("method", "width", "drop"), [("marked", 28, 1), ("listed", None, 2), ("own", 28, 3), ("none", 28, torch.nan)]
)
def test_fitting_enrolment_and_probes_get_the_methods_own_nose_and_mouth(method, width, drop, four, staged, device):
    aligners = {"listed": replace(four, marks=five_marks(four.eyes, drop=2)), "own": own_aligner}
    recognizer = coma.Eigenface(template="arcface")
    widths = [width] if width else None
    coma.compare(four, [aligners.get(method, method)], recognizer, widths=widths, draws=1, device=device)
    assert len(staged) >= len(four.train) + len(four.gallery) + len(four.probe)
    assert staged == pytest.approx([drop] * len(staged), abs=0.01, nan_ok=True)


def test_a_wrong_nose_and_mouth_cost_rank_1_and_no_eye_error(four, device):
    is_probe = torch.tensor([split == "probe" for split in four.splits])
    wrong = torch.where(is_probe[:, None, None], five_marks(four.eyes, drop=40), four.marks)
    aligners = {"right": four, "wrong": replace(four, marks=wrong)}
    result = coma.compare(four, aligners, coma.Eigenface(template="arcface"), widths=None, draws=1, device=device)
    table = result.summary().set_index("aligner")
    assert table.loc["wrong", "rank1"] < table.loc["right", "rank1"] - 0.2
    assert table["raw_eye_error"].max() < 1e-5


def test_folders_and_files_open_alone_and_side_by_side(four, fisher, tmp_path):
    first = coma.compare(four, ["marked", "none"], fisher, widths=[28], draws=1)
    second = coma.compare(four, ["none"], fisher, widths=[13], draws=2)
    coma.save_run(first, tmp_path / "run")
    second.store(tmp_path / "file")
    pd.testing.assert_frame_equal(coma.Comparison.read(tmp_path / "run").summary(), first.summary())

    both = coma.Comparison.read(str(tmp_path / "run"), tmp_path / "file")
    assert both.summary()["aligner"].tolist() == ["marked (run 1)", "none (run 1)", "none (run 2)"]
    assert torch.equal(both.errors(2), second.errors(0))
    with pytest.raises(coma.InputError, match="holds no finished comparison"):
        coma.Comparison.read(tmp_path)
