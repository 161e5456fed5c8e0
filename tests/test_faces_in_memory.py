"""What `Faces.from_images` takes beside the images."""

import numpy as np
import pandas as pd
import pytest
import torch

import coma_torch as coma

IMAGES = np.zeros((3, 40, 30), np.uint8)
EYES = [[8.0, 15.0], [20.0, 15.0]]


def faces_of(*arguments, **options):
    return coma.Faces.from_images(list(IMAGES), *arguments, **options)


def test_one_value_stands_for_all_images():
    faces = faces_of("Ann", [*EYES, [14, 22], [10, 28], [18, 28]], (2, 5, 24, 27), "gallery", 7)
    assert faces.identities == ["Ann"] * 3  # and not its three letters
    assert faces.eyes.tolist() == [EYES] * 3
    assert faces.boxes.tolist() == [[2, 5, 24, 27]] * 3
    assert faces.splits == ["gallery"] * 3
    assert faces.groups == ["7"] * 3


def test_one_image_with_one_name_and_one_box():
    faces = coma.Faces.from_images(IMAGES[0], "A", boxes=np.array([2, 5, 24, 27]))
    assert faces.identities == ["A"]
    assert faces.boxes.tolist() == [[2, 5, 24, 27]]


def test_marks_may_be_a_list_of_tensors_or_arrays():
    for eyes in ([torch.tensor(EYES)] * 3, [np.array(EYES)] * 3):
        assert faces_of(eyes=eyes).eyes.tolist() == [EYES] * 3


def test_names_follow_the_one_rule():
    spellings = ["José Ray", "Jose\N{COMBINING ACUTE ACCENT}  Ray", " José\N{NO-BREAK SPACE}Ray"]
    assert faces_of(spellings).people == ["José Ray"]
    assert faces_of(pd.Series(["Ann", np.nan, None])).identities == ["Ann", "", ""]
    with pytest.raises(coma.InputError, match=r"Image 2.*letter case"):
        faces_of(["José", "Bob", "josé"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"identities": ["Ann"]}, "3 images, but 1 identities"),
        ({"boxes": [[1, 2, 3, 4]] * 2}, r"boxes must be \(3, 4\), not \(2, 4\)"),
        ({"boxes": 5}, "boxes must be"),
        ({"eyes": [EYES, EYES, [[1, 2]]]}, "eyes must be numbers"),
    ],
)
def test_values_that_do_not_fit_the_images_are_refused(options, cause):
    with pytest.raises(coma.InputError, match=cause):
        faces_of(**options)
