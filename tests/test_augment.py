"""`RandomMisalignment` as a torchvision v2 transform."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import coma_torch as coma


def two_left():
    """Marks that are 2 px too far right, so that the content of a 64 px crop moves 2 px left."""
    return coma.RandomMisalignment(coma.Measured(torch.tensor([[[2.0, 0], [2, 0]]])), "shan")


def noise(*shape):
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


@pytest.mark.parametrize("kind", [torch.clone, tv_tensors.Image, v2.functional.to_pil_image])
def test_labels_pass_and_the_image_keeps_its_type(kind):
    pixels = noise(3, 64, 64)
    image = kind(pixels)
    pipeline = v2.Compose([two_left()])
    as_tuple = pipeline(image, 7)
    as_dict = pipeline({"image": image, "label": torch.tensor(7), "name": "Ann"})
    assert as_tuple[1] == as_dict["label"] == 7 and as_dict["name"] == "Ann"
    for moved in (as_tuple[0], as_dict["image"], pipeline(image)):
        assert type(moved) is type(image)
        assert torch.equal(v2.functional.to_image(moved)[..., :-2], pixels[..., 2:])
    assert two_left().eval()(image, 7)[0] is image


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGBA", "CMYK", "I", "I;16", "F"])
def test_pillow_modes_are_kept(mode):
    image = Image.fromarray(noise(64, 64).numpy()).convert(mode)
    moved = two_left()(image)
    assert moved.mode == mode and moved.getpalette() == image.getpalette()
    np.testing.assert_allclose(np.array(moved, float)[:, :-2], np.array(image, float)[:, 2:], atol=0.01)


@given(st.integers(0, 10_000), st.sampled_from([0.5, 1.0]))
def test_targets_move_with_each_face(seed, p):
    crops = torch.zeros(4, 1, 56, 48)
    crops[..., 24:31, 17:24] = 1
    moved = coma.RandomMisalignment(3.0, p=p, seed=seed)(
        {
            "crops": crops,
            "mask": tv_tensors.Mask(3 * crops[:, 0].long()),
            "points": tv_tensors.KeyPoints(torch.tensor([20.0, 27]).repeat(4, 1, 1), canvas_size=(56, 48)),
            "boxes": tv_tensors.BoundingBoxes([[20.5, 27.5, 7, 7]] * 4, format="CXCYWH", canvas_size=(56, 48)),
        }
    )
    pixels = torch.cartesian_prod(torch.arange(56.0), torch.arange(48.0)).flip(1)

    def centres(weights):
        return weights.flatten(1).float() @ pixels / weights.flatten(1).sum(1, keepdim=True)

    expected = centres(moved["crops"])
    assert (moved["points"][:, 0] - expected).abs().max() < 0.1
    assert (moved["boxes"][:, :2] - 0.5 - expected).abs().max() < 0.1
    assert (centres(moved["mask"]) - expected).abs().max() < 0.7
    assert isinstance(moved["mask"], tv_tensors.Mask) and moved["mask"].unique().tolist() == [0, 3]


def test_faces_get_their_own_draws_and_frames_share_one():
    same = noise(1, 3, 32, 32).repeat(2, 1, 1, 1)
    augment = pickle.loads(pickle.dumps(coma.RandomMisalignment(2.0, seed=0)))
    faces = augment(same)
    frames = augment(tv_tensors.Video(same))
    assert not torch.equal(faces[0], faces[1])
    assert torch.equal(frames[0], frames[1]) and not torch.equal(frames, same)


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        (torch.zeros(112, 112, 3), r"looks like \(H, W, C\)"),
        (torch.zeros(2, 112, 112, 1), r"looks like \(H, W, C\)"),
        (np.zeros((112, 112, 3)), "no image"),
        ((torch.tensor([1, 2]), torch.zeros(2, 3, 9, 9)), "before any label"),
        ((torch.zeros(3, 9, 9), tv_tensors.Mask(torch.zeros(8, 9))), "for a size of"),
        ((torch.zeros(2, 3, 9, 9), tv_tensors.Mask(torch.zeros(9, 9))), "batch size"),
        ((Image.new("L", (9, 9)), Image.new("L", (8, 8))), "one size"),
        ((torch.zeros(3, 9, 9), tv_tensors.BoundingBoxes([1.0] * 5, format="XYWHR", canvas_size=(9, 9))), "Rotated"),
    ],
)
def test_what_cannot_be_moved_is_refused(sample, cause):
    with pytest.raises(coma.InputError, match=cause):
        coma.RandomMisalignment()(sample)
