"""Two lists of marks are matched by image, and then by place."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import coma_torch as coma

FIVE = torch.tensor(coma.TEMPLATES["arcface"].marks)


def three_faces_in_each_of_two_images():
    images = coma.Faces.from_images(torch.zeros(2, 1, 112, 400), eyes=FIVE)
    across = torch.tensor([[0.0, 0], [100, 0], [200, 0], [5, 0], [105, 0], [205, 0]])
    return replace(images[[0, 0, 0, 1, 1, 1]], marks=FIVE + across[:, None])


@given(st.permutations(range(6)), st.sampled_from([2, 5]), st.sampled_from([2, 5]))
def test_each_face_gets_its_own_marks_in_any_order(order, own_count, listed_count):
    faces = three_faces_in_each_of_two_images()
    other = faces.marks[:, :listed_count] + 4
    listed = replace(faces, marks=other)[order]
    faces = replace(faces, marks=faces.marks[:, :own_count])
    assert torch.equal(coma.match_marks(faces, listed), other)


def test_an_image_that_is_not_listed_is_nan_and_a_row_without_eyes_is_passed_over():
    faces = three_faces_in_each_of_two_images()
    listed = faces[:2]
    listed.marks[0] = torch.nan
    marks = coma.match_marks(faces, listed)
    assert torch.equal(marks[:3], faces.marks[[1, 1, 1]])
    assert marks[3:].isnan().all()


def test_a_file_is_matched_however_its_path_is_written(manifest):
    faces = coma.load_faces(manifest)
    roundabout = [path.parent / ".." / path.parent.name / path.name for path in faces.sources]
    marks = coma.match_marks(faces, replace(faces, sources=roundabout))
    assert torch.equal(marks[:, :2], faces.eyes)


def test_lists_with_no_image_in_common_are_refused():
    faces = three_faces_in_each_of_two_images()
    with pytest.raises(coma.InputError, match="Image 1: this list names none"):
        coma.match_marks(faces[:3], faces[3:])
    with pytest.raises(coma.InputError, match="no rows"):
        coma.match_marks(faces, faces[:0])
