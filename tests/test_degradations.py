"""The public degradations: on colour as on grey, with marks that follow the pixels, and with clear refusals."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from simulated import DEVICE, simulation

import coma_torch as coma
from coma_torch import degradations
from coma_torch.runtime.rng import Rng

MARKS = torch.tensor([[27.0, 51], [62, 51], [45, 70], [32, 88], [58, 88]])
EFFECTS = {
    "compress": lambda images, marks, rng: degradations.compress(images, 40),
    "motion_blur": lambda images, marks, rng: degradations.motion_blur(images, rng.uniform(2, 7, len(images)), 0.5),
    "relight": lambda images, marks, rng: degradations.relight(images, rng),
    "add_glasses": degradations.add_glasses,
    "occlude": degradations.occlude,
    "turn_heads": lambda images, marks, rng: degradations.turn_heads(images, marks, rng)[0],
    "cut_off": degradations.cut_off,
}


@pytest.fixture(scope="module")
def faces():
    images = coma.load_orl().gallery[:4].images()
    return coma.Faces.from_images(images, list("abcd"), MARKS, boxes=[10, 20, 70, 80])


@pytest.fixture(scope="module")
def grey(faces):
    return torch.stack(faces.images()) / 255


@pytest.mark.parametrize("name", EFFECTS)
def test_colour_of_equal_channels_gives_the_grey_result(name, grey, faces):
    colour = grey.repeat(1, 3, 1, 1)
    expected = EFFECTS[name](grey, faces.eyes, Rng(0))
    found = EFFECTS[name](colour, faces.marks, Rng(0))
    assert (expected - grey).abs().max() > 0.05
    assert found.shape == colour.shape
    assert (found - expected).abs().mean() < 1e-3  # JPEG may round a coefficient the other way
    assert torch.equal(colour, grey.repeat(1, 3, 1, 1))


@pytest.mark.parametrize("name", EFFECTS)
def test_bytes_are_read_as_floats(name, grey, faces):
    found = EFFECTS[name](torch.stack(faces.images()), faces.marks, Rng(0))
    assert (found - EFFECTS[name](grey, faces.marks, Rng(0))).abs().mean() < 1e-4


@pytest.mark.parametrize("name", sorted(set(EFFECTS) - {"compress"}))
def test_gradients_reach_the_pixels(name, grey, faces):
    images = grey.clone().requires_grad_()
    EFFECTS[name](images, faces.marks, Rng(0)).sum().backward()
    assert images.grad.isfinite().all() and images.grad.any()


@pytest.mark.parametrize("name", EFFECTS)
def test_nothing_waits_for_the_device(name, grey, faces):
    with simulation() as waits:
        images = grey.repeat(1, 3, 1, 1).to(DEVICE)
        rng = Rng(0, DEVICE)
        waits.clear()
        found = EFFECTS[name](images, faces.marks, rng)
        assert found.device == images.device
    assert waits.total() == 0


@given(st.integers(10, 90), st.integers(40, 92))
def test_colour_compression_is_near_the_real_codec(grey, quality, width):
    tint = grey[:3, 0, :, :width]
    pixels = ((0.7 * tint[:1] + 0.3 * tint) * 255).round().byte()
    file = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(file, "JPEG", quality=quality)
    real = torch.from_numpy(np.array(Image.open(file))).permute(2, 0, 1).float()
    ours = degradations.compress(pixels[None], quality)[0] * 255
    assert (ours - real).abs().mean() < 0.5 * (pixels - real).abs().mean()


@given(st.integers(0, 15).map(lambda half: 2 * half + 1))
def test_motion_blur_spreads_a_dot_evenly_over_its_length(length):
    dot = torch.zeros(1, 1, 71, 5)
    dot[0, 0, 35, 2] = 1
    column = degradations.motion_blur(dot, length, torch.pi / 2, max_length_px=length)[0, 0, :, 2]
    expected = ((torch.arange(71) - 35).abs() <= length // 2) / length
    torch.testing.assert_close(column, expected, atol=1e-5, rtol=0)


@given(st.integers(0, 1000))
def test_all_marks_follow_a_turned_head(seed):
    y, x = torch.meshgrid(torch.arange(112.0), torch.arange(92.0), indexing="ij")
    places = torch.stack([x, y, x])[None] / 112
    turned, moved = degradations.turn_heads(places, MARKS[None], Rng(seed))
    columns, rows = moved[0].round().long().T
    torch.testing.assert_close(turned[0, :2, rows, columns].T * 112, MARKS, atol=0.7, rtol=0)


def test_marks_and_boxes_move_with_a_distant_face(faces):
    far = degradations.at_width(faces, 14, draws=2)
    assert far.identities == list("aabbccdd")
    torch.testing.assert_close(far.marks, ((MARKS + 0.5) / 5 - 0.5).expand(8, 5, 2))
    torch.testing.assert_close(far.boxes[0], torch.tensor([1.6, 3.6, 14, 16]))
    first, second = far.images()[:2]
    assert first.shape[0] == 1 and abs(first.shape[2] - 92 / 5) < 1
    assert 0 < (first.float() - second).abs().mean() < 8


def test_a_distant_face_does_not_depend_on_its_neighbours(faces):
    whole = degradations.at_width(faces, 28, seed=5).images()
    colour = [image.repeat(3, 1, 1) for image in faces.images()]
    torch.testing.assert_close(degradations.at_width(faces[2:], 28, seed=7).images(), whole[2:])
    assert len(degradations.at_width(colour, 28, eyes=MARKS).images()[0]) == 3


def test_a_row_without_eyes_has_no_width(faces):
    marks = faces.marks.clone()
    marks[1] = torch.nan
    with pytest.raises(coma.InputError, match="Image 1: it has no eyes"):
        degradations.at_width(replace(faces, marks=marks), 28)
    kept = degradations.at_width(replace(faces, marks=marks), 28, allow_unmarked=True)
    assert kept.marked.tolist() == [True, False, True, True]


def test_rough_boxes_heed_only_the_eyes(faces):
    assert torch.equal(degradations.rough_boxes(faces.marks, Rng(0)), degradations.rough_boxes(faces.eyes, Rng(0)))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda images, faces: degradations.compress(images[0], 50), r"\(N, 3, H, W\), not \(1, 112, 92\)"),
        (lambda images, faces: degradations.compress(list(images), 50), "not a list"),
        (lambda images, faces: degradations.compress(images.long(), 50), "Give uint8"),
        (lambda images, faces: degradations.compress(images, 0.8), "quality is 0.8. It must lie from 1 to 100"),
        (lambda images, faces: degradations.compress(images, [50, 60]), "each of the 4 images"),
        (lambda images, faces: degradations.motion_blur(images, 12), "max_length_px limits, is 12"),
        (lambda images, faces: degradations.motion_blur(images, 3, torch.nan), "angle_rad must be finite"),
        (lambda images, faces: degradations.relight(images, 0), r"Rng\(seed\)"),
        (lambda images, faces: degradations.occlude(images, faces.marks[:2], Rng(0)), "4 images, but marks for 2"),
        (lambda images, faces: degradations.cut_off(images, faces.marks * 0, Rng(0)), "Image 0: the eyes are"),
        (lambda images, faces: degradations.rough_boxes(faces.boxes, Rng(0)), r"\(N, K, 2\)"),
        (lambda images, faces: degradations.at_width(faces, 0), "The width is 0"),
        (lambda images, faces: degradations.at_width(faces, 13, draws=0), "number of draws"),
        (lambda images, faces: degradations.at_width(images, 13), "it has no eyes"),
    ],
)
def test_bad_arguments_are_named(call, cause, grey, faces):
    with pytest.raises(coma.InputError, match=cause):
        call(grey, faces)
