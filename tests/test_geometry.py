import cv2
import numpy as np
import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.transform import estimate_transform

import coma_torch as coma
from coma_torch.geometry import frames
from coma_torch.geometry.offsets import as_offsets, axis_offsets
from coma_torch.geometry.templates import as_template
from coma_torch.geometry.view import Stage, widen
from coma_torch.geometry.warp import warp

SHAN, ARCFACE = coma.TEMPLATES["shan"], coma.TEMPLATES["arcface"]
seeds = st.integers(0, 10_000)


def random(seed, *shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def smooth_image(seed, height, width):
    return torch.from_numpy(cv2.GaussianBlur(random(seed, height, width).numpy(), (0, 0), 2))[None]


def view_of(images, marks, template, offsets):
    return Stage(template, widen(template.corners(), offsets), len(images[0])).view(images, marks).spread(offsets)


def test_moving_the_eyes_right_moves_the_crops_content_left():
    image = torch.zeros(1, 70, 90)
    image[0, 30, 40] = 1
    crop = view_of([image], torch.tensor([SHAN.marks]), SHAN, torch.tensor([[[3.0, 0], [3, 0]]])).crop(SHAN)
    assert crop[0, 0, 0, 30, 37] == pytest.approx(1, abs=1e-3)


def test_offsets_follow_the_faces_own_axes_and_size():
    eyes = torch.tensor([[10.0, 10], [10, 66]])  # turned a quarter clockwise, and twice Shan's size
    moved = frames.move_marks(eyes, torch.tensor([[1.0, 0], [0, 1]]))
    torch.testing.assert_close(moved, torch.tensor([[10.0, 12], [8, 66]]))


def test_the_papers_axes():
    d = torch.tensor([[2.0, 1]])
    assert axis_offsets("translation", d).tolist() == [[[2, 1], [2, 1]]]
    assert axis_offsets("rotation", d).tolist() == [[[0, 2], [0, -2]]]
    assert axis_offsets("scale", d).tolist() == [[[-2, 0], [2, 0]]]
    assert len(coma.neighbour_offsets().unique(dim=0)) == 81


def test_a_box_implies_bans_mugshot():
    eyes = frames.eyes_from_boxes(torch.tensor([5.0, 7, 40, 45]))
    torch.testing.assert_close(eyes, torch.tensor([[15.0, 22], [35, 22]]))
    torch.testing.assert_close(frames.boxes_from_eyes(eyes), torch.tensor([5.0, 7, 40, 45]))


@given(seeds)
def test_offsets_between_undoes_move_marks(seed):
    eyes = random(seed, 2, 2) * 20 + torch.tensor([[0, 0], [40, 0]])
    offsets = random(seed + 1, 2, 2) * 8 - 4
    torch.testing.assert_close(
        frames.offsets_between(eyes, frames.move_marks(eyes, offsets)), offsets, atol=1e-4, rtol=0
    )


def five_marks(seed, count):
    return torch.tensor(ARCFACE.marks) * 1.5 + random(seed, count, 5, 2) * 8


@pytest.mark.parametrize("true_count", [2, 5])
@pytest.mark.parametrize("found_count", [2, 5])
def test_the_eyes_errors_do_not_depend_on_the_other_marks(true_count, found_count):
    true, found = five_marks(0, 6), five_marks(1, 6)
    expected = frames.offsets_between(true[:, :2], found[:, :2])
    true, found = true[:, :true_count], found[:, :found_count]
    assert torch.equal(frames.offsets_between(true, found), expected)
    errors = coma.Measured.between(true, found)
    drawn = coma.Measured(expected).sample(9, torch.Generator().manual_seed(0))
    assert torch.equal(errors.sample(9, torch.Generator().manual_seed(0)), drawn)
    of_five = errors.sample(9, torch.Generator().manual_seed(0), marks=5)
    assert of_five.shape[1] == min(true_count, found_count)
    assert torch.equal(of_five[:, :2], drawn)


@given(seeds)
def test_measured_errors_move_five_true_marks_to_the_found_ones(seed):
    true, found = five_marks(seed, 4), five_marks(seed + 1, 4)
    moved = frames.move_marks(true, coma.Measured.between(true, found).offsets)
    torch.testing.assert_close(moved, found, atol=1e-3, rtol=0)


def test_a_nose_and_mouth_that_were_not_measured_follow_the_eyes():
    true, found = five_marks(0, 4), five_marks(1, 4)
    true[1] = torch.tensor(ARCFACE.marks)
    found[1] = true[1] + random(2, 5, 2) * 8
    given_true = true.clone()
    found[0, 2:] = given_true[1, 2:] = found[3, :2] = torch.nan
    offsets = coma.Measured.between(given_true, found).offsets
    assert offsets.shape == (3, 5, 2) and offsets.isfinite().all()
    following = frames.move_marks(true[:2], offsets[:2, :2])
    torch.testing.assert_close(frames.move_marks(true[:2], offsets[:2]), following, atol=1e-3, rtol=0)
    assert coma.Measured.between(given_true[:2], found[:2]).offsets.shape == (2, 2, 2)


def test_wild_errors_of_five_marks_are_cut_to_what_a_sweep_takes():
    true, found = five_marks(0, 2), five_marks(1, 2)
    found[:, 1] += 500
    found[0, 2:] = torch.nan
    found[1, 2:] -= 500
    assert as_offsets(coma.Measured.between(true, found).offsets).abs().amax((1, 2)).tolist() == [28, 28]


@given(seeds)
def test_five_marks_are_fitted_as_scikit_image_does(seed):
    marks = torch.tensor(ARCFACE.marks) * 1.7 + random(seed, 5, 2) * 12
    expected = np.linalg.inv(estimate_transform("similarity", marks.numpy(), np.array(ARCFACE.marks)).params)[:2]
    np.testing.assert_allclose(ARCFACE.image_from_crop(marks), expected, atol=2e-3)


@given(seeds, st.floats(8, 60), st.floats(-0.6, 0.6))
def test_warps_equal_opencvs(seed, distance, angle):
    """Also past the border. OpenCV rounds positions to 1/32 px, hence the tolerance."""
    image, left = smooth_image(seed, 83, 120), random(seed, 2) * 70
    eyes = torch.stack([left, left + distance * torch.tensor([np.cos(angle), np.sin(angle)])]).float()
    crop = warp([image], SHAN.image_from_crop(eyes[None]), SHAN.size)[0, 0]
    np.testing.assert_allclose(crop, oracles.crop(image[0].numpy(), eyes.tolist(), SHAN), atol=2e-3)


@pytest.mark.parametrize("smooth", [True, False])
@pytest.mark.parametrize("pack", [list, torch.as_tensor])
@pytest.mark.parametrize("scale", [2.2, 3.0, 7.7, 20.0])
def test_shrinking_keeps_positions_and_does_not_alias(scale, smooth, pack):
    y, x = torch.meshgrid(torch.arange(1401.0), torch.arange(1403.0), indexing="ij")
    matrix = torch.tensor([[[scale, 0, 50.3], [0, scale, 60.7]]])
    images = torch.stack([x / 1403, y / 1403, (x + y) % 2])[:, None]
    across, down, board = warp(pack(images), matrix.expand(3, 2, 3), (32, 32), smooth=smooth)[:, 0]
    torch.testing.assert_close(across[5] * 1403, 50.3 + scale * torch.arange(32), atol=0.02, rtol=0)
    torch.testing.assert_close(down[:, 5] * 1403, 60.7 + scale * torch.arange(32), atol=0.02, rtol=0)
    assert (board - 0.5).abs().max() < 0.06


@given(seeds, st.booleans())
def test_a_crop_does_not_depend_on_its_batch(seed, smooth):
    sizes = (random(seed, 5, 2) * 200 + 3).long().tolist()
    images = [(random(seed + i, 1 + 2 * (i % 2), *size) * 255).byte() for i, size in enumerate(sizes)]
    eyes = (
        random(seed, 5, 1, 2) * 100
        + random(seed + 9, 5, 1, 1) * torch.tensor([[0, 0], [120, 20]])
        + torch.tensor([[0, 0], [5, 0]])
    )
    matrices = SHAN.image_from_crop(eyes * (1 if smooth else 3))
    alone = torch.cat(
        [
            warp([image], matrix[None], SHAN.size, 3, smooth=smooth)
            for image, matrix in zip(images, matrices, strict=True)
        ]
    )
    torch.testing.assert_close(warp(images, matrices, SHAN.size, 3, smooth=smooth), alone, atol=2e-4, rtol=0)


def test_a_stacked_batch_equals_a_list():
    images, eyes = random(0, 6, 3, 90, 70), torch.tensor([[20.0, 30], [50, 33]]) * (0.3 + 2 * random(1, 6, 1, 1))
    matrices = SHAN.image_from_crop(eyes)
    torch.testing.assert_close(warp(images, matrices, SHAN.size), warp(list(images), matrices, SHAN.size))


@pytest.mark.parametrize("channels", [1, 3])
def test_the_shared_grid_equals_kornia(channels):
    images, offsets = random(0, 9, channels, 100, 110), random(1, 5, 2, 2) * 8 - 4
    view = view_of(images, torch.tensor([[40.0, 40], [66, 42]]) + random(2, 9, 2, 2), SHAN, offsets)
    torch.testing.assert_close(view.crop(SHAN), view.moved(torch.zeros(5, 9, 2, 2)).crop(SHAN), atol=1e-4, rtol=0)


def test_grids_that_are_kept_serve_later_chunks_only_at_their_own_settings_and_template():
    eyes = torch.tensor([[40.0, 40], [66, 42]]).expand(9, 2, 2)
    offsets = random(1, 6, 2, 2) * 8 - 4
    stage = coma.Fisherface().stage("probe", offsets)
    narrow = coma.Template(32, 64, ((1.5, 20), (29.5, 20)))
    for chunk in range(2):
        view = stage.view(random(chunk, 9, 1, 100, 110), eyes).spread(offsets)
        for some in view.split(3):
            face_by_face = some.moved(torch.zeros(3, 9, 2, 2))
            for template in (SHAN, narrow):
                torch.testing.assert_close(some.crop(template), face_by_face.crop(template), atol=1e-4, rtol=0)


def test_a_perturbed_crop_shows_the_real_surroundings():
    image, eyes = smooth_image(0, 200, 200), torch.tensor([[85.0, 90], [111, 92]])
    offsets = torch.tensor([[[-9.0, -9], [9, 9]], [[12, 12], [12, 12]]])
    for crop, offset in zip(view_of([image], eyes[None], SHAN, offsets).crop(SHAN)[:, 0, 0], offsets, strict=True):
        assert (
            np.abs(crop.numpy() - oracles.crop(image[0].numpy(), oracles.moved_eyes(eyes, offset), SHAN)).mean() < 3e-3
        )


def test_jitter_on_five_marks_uses_all_five():
    image, marks = smooth_image(0, 220, 220), torch.tensor(ARCFACE.marks) + 50 + random(1, 5, 2) * 4
    offsets = torch.zeros(2, 5, 2)
    offsets[1, 3:, 1] = 4  # the mouth alone
    crops = view_of([image], marks[None], ARCFACE, offsets).crop(ARCFACE)[:, 0]
    direct = warp([image] * 2, ARCFACE.image_from_crop(frames.move_marks(marks, offsets)), ARCFACE.size)
    assert (crops - direct).abs().mean() < 1e-3 < (crops[0] - crops[1]).abs().mean() / 10


def test_templates_from_text():
    assert as_template("96x112:30,52,66.5,52") == coma.Template(96, 112, ((30, 52), (66.5, 52)))
    assert as_template(" ArcFace") is ARCFACE


@pytest.mark.parametrize(
    ("offsets", "cause"),
    [
        (torch.zeros(3, 4), "shape"),
        (torch.zeros(0, 2, 2), "shape"),
        (torch.full((1, 2, 2), torch.nan), "finite"),
        (torch.tensor([[[14.0, 0], [-14, 0]]]), "one point"),
        (torch.zeros(100_001, 2, 2), "limit"),
    ],
)
def test_bad_offsets_are_refused(offsets, cause):
    with pytest.raises(coma.InputError, match=cause):
        as_offsets(offsets)
