import cv2
import numpy as np
import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from simulated import DEVICE, simulation

import coma_torch as coma
from coma_torch.geometry.view import Stage

ARCFACE = coma.TEMPLATES["arcface"]
SMALL = coma.Template(20, 24, tuple((x / 5 - 1, y / 5) for x, y in ARCFACE.marks))
EYES = torch.tensor([[27.0, 51.0], [63.0, 50.0]])


def random(seed, *shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def texture(seed, side, grain):
    """(3, side, side + 7) smooth noise in 0.1..0.9."""
    noise = cv2.GaussianBlur(random(seed, side, side + 7, 3).numpy(), (0, 0), grain)
    return torch.from_numpy(cv2.normalize(noise, None, 0.1, 0.9, cv2.NORM_MINMAX)).permute(2, 0, 1)


def scene(scale, count=5):
    """Three images and their marks for SMALL. The last image ends inside its crop, and the second has only eyes."""
    images = [texture(seed, int(side * scale), max(scale, 1.5)) for seed, side in enumerate([34, 36, 19])]
    marks = (torch.tensor(SMALL.marks) + 4 + random(3, 3, 5, 2) * 0.4) * scale
    marks[1, 2:] = torch.nan
    return images, marks[:, :count].clone()


def with_nan(*place):
    marks = torch.tensor(ARCFACE.marks).repeat(2, 1, 1)
    marks[place] = torch.nan
    return marks


@given(st.integers(0, 10_000), st.floats(8, 60))
def test_crops_equal_opencvs(seed, distance):
    image = texture(seed, 90, 2)[:1]
    left = 2 + random(seed, 2) * 40
    eyes = torch.stack([left, left + torch.tensor([distance, 3])])
    expected = oracles.crop(image[0].numpy(), eyes.tolist(), coma.TEMPLATES["shan"])
    np.testing.assert_allclose(coma.crop(image, eyes, "shan")[0, 0], expected, atol=5e-3)


def test_crops_equal_what_recognizers_see():
    images, marks = scene(3.3)
    seen = Stage(SMALL, SMALL.corners(), 3).view(images, marks).crop(SMALL)[0]
    torch.testing.assert_close(coma.crop(images, marks, SMALL), seen, atol=1e-4, rtol=0)


def test_crops_equal_those_of_coma_align(cli, few, tmp_path):
    (tmp_path / "photos").mkdir()
    Image.fromarray(few.images()[0][0].numpy()).resize((276, 336)).save("photos/a.png")
    cli("align", "photos", "--out", "faces.csv", "--crops", "crops")
    (written,) = (tmp_path / "crops").rglob("*.png")
    faces = coma.load_faces("faces.csv")
    crops = coma.crop(faces.images(), faces.marks, channels=3)
    np.testing.assert_allclose(crops[0].permute(1, 2, 0) * 255, Image.open(written), atol=1)


def test_every_form_of_image_and_marks_gives_one_crop(tmp_path):
    image = (texture(0, 100, 2) * 255).byte()
    array = image.permute(1, 2, 0).numpy()
    Image.fromarray(array).save(tmp_path / "a.png")
    expected = coma.crop([image], EYES[None])
    assert expected.shape == (1, 3, 112, 112) and expected.dtype == torch.float32
    for form in (image, image[None], image / 255, image.double() / 255, array, Image.fromarray(array)):
        torch.testing.assert_close(coma.crop(form, EYES), expected)
    for marks in (EYES.tolist(), EYES.long(), EYES.double().numpy(), [EYES], EYES.numpy()[::-1].copy()[::-1]):
        torch.testing.assert_close(coma.crop(tmp_path / "a.png", marks), expected)


def test_colour_is_kept_unless_channels_says_otherwise():
    colour = texture(0, 100, 2)
    grey = torch.from_numpy(cv2.cvtColor(colour.permute(1, 2, 0).numpy(), cv2.COLOR_RGB2GRAY))
    expected = coma.crop(grey, EYES)
    torch.testing.assert_close(coma.crop(colour, EYES, channels=1), expected)
    torch.testing.assert_close(coma.crop(grey, EYES, channels=3), expected.expand(1, 3, -1, -1))
    mixed = coma.crop([grey, colour], [EYES, EYES])
    torch.testing.assert_close(mixed, torch.cat([expected.expand(1, 3, -1, -1), coma.crop(colour, EYES)]))


def test_no_images_give_no_crops():
    assert coma.crop([], torch.empty(0, 5, 2)).shape == (0, 3, 112, 112)
    assert coma.crop(torch.empty(0, 1, 9, 9), torch.empty(0, 2, 2), "ban").shape == (0, 1, 45, 40)


def test_white_stays_in_range_and_keeps_its_gradient():
    white = torch.ones(1, 300, 300, requires_grad=True)
    crops = coma.crop(white, EYES * 2.3, SMALL)
    crops.sum().backward()
    assert crops.max() == 1
    assert float(white.grad.sum()) == pytest.approx(20 * 24, rel=1e-4)


@pytest.mark.parametrize("scale", [0.7, 1.6, 4.4])  # enlarged; blurred; averaged in blocks and blurred
@pytest.mark.parametrize("count", [2, 5])
def test_the_gradient_in_the_marks_equals_finite_differences(scale, count):
    images, marks = scene(scale, count)
    target = coma.crop(images, marks + 0.7 * scale, SMALL).double()

    def losses(marks):
        """The distance from other crops, and a contrast, which depends on the anti-aliasing."""
        crops = coma.crop(images, marks, SMALL).double()
        return (crops - target).square().sum((1, 2, 3)) + crops.diff(dim=3).square().sum((1, 2, 3))

    (gradient,) = torch.autograd.grad(losses(marks.requires_grad_()).sum(), marks)
    marks = marks.detach()
    expected = torch.zeros(3, count * 2)
    size = 5e-4 * scale
    for i, step in enumerate(torch.eye(count * 2).view(-1, count, 2) * size):
        expected[:, i] = (losses(marks + step) - losses(marks - step)) / (2 * size)
    torch.testing.assert_close(gradient.flatten(1), expected, atol=0.01 * float(expected.abs().max()), rtol=0)
    assert not gradient[1, 2:].any()


@pytest.mark.parametrize("scale", [0.7, 1.6, 4.4])
@pytest.mark.parametrize("as_batch", [False, True])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_gradient_in_the_pixels_equals_finite_differences(scale, as_batch, channels):
    images, marks = scene(scale)
    if as_batch:
        images = [texture(seed, int(34 * scale), scale) for seed in range(3)]
    pack = torch.stack if as_batch else list
    weights = random(5, 3, channels, *SMALL.size) - 0.5
    steps = [(random(6, *image.shape) - 0.5) * 0.1 for image in images]

    def losses(images):
        return (coma.crop(pack(images), marks, SMALL, channels) * weights).sum((1, 2, 3))

    before = losses(images)
    change = losses([image + step for image, step in zip(images, steps, strict=True)]) - before
    attached = losses([image.requires_grad_() for image in images])
    gradients = torch.autograd.grad(attached.sum(), images)
    predicted = torch.stack([(gradient * step).sum() for gradient, step in zip(gradients, steps, strict=True)])
    torch.testing.assert_close(attached, before)
    torch.testing.assert_close(predicted, change, atol=2e-5, rtol=1e-3)


def test_marks_on_the_template_have_a_finite_gradient():
    """The sigma of the anti-aliasing has an infinite slope at a scale of one."""
    scales = torch.tensor([1 - 1e-6, 1, 1 + 2e-7, 1 + 1e-6, 1.001])
    marks = (torch.tensor(SMALL.marks) * scales[:, None, None]).requires_grad_()
    coma.crop([texture(0, 30, 1)] * 5, marks, SMALL).square().sum().backward()
    assert marks.grad.isfinite().all() and marks.grad.flatten(1).any(1).all()


def test_autocast_changes_nothing():
    images, marks = scene(4.4)
    with torch.autocast("cpu"):
        crops = coma.crop(images, marks, SMALL)
    assert torch.equal(crops, coma.crop(images, marks, SMALL))


def test_crops_are_made_on_the_images_device_with_no_wait():
    images = (random(0, 3, 3, 150, 160) * 255).byte()
    _, marks = scene(4.4)
    with simulation() as waits:
        remote = images.to(DEVICE)
        waits.clear()
        crops = coma.crop(remote, marks, SMALL)
        assert crops.device == DEVICE and not waits
        torch.testing.assert_close(crops.cpu(), coma.crop(images, marks, SMALL))


@pytest.mark.parametrize(
    ("marks", "cause"),
    [
        (with_nan(1), "^Face 1: the eyes must be finite"),
        (with_nan(0, 1, 0).nan_to_num(torch.inf), "^Face 0: the eyes must be finite"),
        (with_nan(1, 3), "^Face 1: give the nose and both mouth corners"),
        (torch.stack([EYES, EYES[[0, 0]]]), "^Face 1: both eyes are at one point"),
        (torch.stack([EYES / 100, EYES]), "^Face 0: the eyes look like fractions"),
        (EYES.expand(3, 2, 2), "images is 2, and that of faces with marks is 3"),
        (EYES, "images is 2, and that of faces with marks is 1"),
        (torch.ones(2, 68, 2), r"not \(2, 68, 2\)"),
        (torch.ones(2, 4), r"not \(2, 4\)"),
        ([EYES, EYES[:1]], "must be numbers"),
        ("eyes", "must be numbers"),
    ],
)
def test_bad_marks_are_refused(marks, cause):
    with pytest.raises(coma.InputError, match=cause):
        coma.crop(torch.zeros(2, 1, 100, 100), marks)


def test_other_channels_are_refused():
    with pytest.raises(coma.InputError, match="channels is 4"):
        coma.crop(torch.zeros(1, 100, 100), EYES, channels=4)
