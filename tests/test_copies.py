"""A photo is recognised after recompressing or resizing, and no other photo is taken for it."""

import io
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import coma_torch as coma
from coma_torch.data.copies import index as photo_index
from coma_torch.data.copies.search import find_copies, first_copies, photo_numbers
from coma_torch.data.copies.sketch import SKETCH, sketch
from coma_torch.evaluation.protocol import prepare
from coma_torch.geometry.frames import resize_points
from coma_torch.models.fingerprints import EXACT_LENGTH, upgrade_fingerprints

CPU = torch.device("cpu")


def saved(image, kind="JPEG"):
    file = io.BytesIO()
    image.save(file, kind, quality=60)
    return Image.open(file)


def scaled(image, scale=0.5, resample=Image.Resampling.BICUBIC):
    return image.resize((round(scale * image.width), round(scale * image.height)), resample)


CHANGES = {
    "jpeg": saved,
    "webp": lambda image: saved(image, "WEBP"),
    "halved": scaled,
    "halved jpeg": lambda image: saved(scaled(image)),
    "nearest": lambda image: scaled(image, resample=Image.Resampling.NEAREST),
    "odd size": lambda image: image.resize((61, 77), Image.Resampling.LANCZOS),
    "enlarged colour": lambda image: saved(scaled(image, 2.3).convert("RGB")),
}


def fingerprints(images, **marks):
    return coma.Faces.from_images(list(images), **marks).fingerprints()


def pictures_of(faces):
    return [Image.fromarray(image[0].numpy()) for image in faces.images()]


def copied(faces, scale):
    """The same rows, from resized JPEG copies of their photos."""
    images = [saved(scaled(image, scale)) for image in pictures_of(faces)]
    return coma.Faces.from_images(images, faces.identities, resize_points(faces.marks, scale))


@pytest.fixture(scope="module")
def unsplit(orl):
    """Each ORL photo once, with no split."""
    rows = orl[[side != "gallery" for side in orl.splits]]
    return coma.Faces.from_images(rows.images(), rows.identities, rows.marks)


@pytest.fixture(scope="module")
def pictures(unsplit):
    return pictures_of(unsplit)


@pytest.fixture(scope="module")
def room(pictures):
    """A busy 920x560 scene, of the last fifty photos."""
    tiles = np.stack(pictures[-50:]).reshape(5, 10, 112, 92)
    return Image.fromarray(tiles.transpose(0, 2, 1, 3).reshape(560, 920))


def pasted(scene, face, corner=(400, 200)):
    frame = scene.copy()
    frame.paste(scaled(face, 0.6), corner)
    return frame


@pytest.mark.parametrize("change", CHANGES)
def test_each_copy_finds_its_own_original_and_no_other_photo_of_the_sitting(pictures, change):
    copies = fingerprints(map(CHANGES[change], pictures))
    assert find_copies(copies, fingerprints(pictures)).tolist() == list(range(len(pictures)))


def test_copies_of_dark_photos(pictures):
    dark = [image.point(lambda level: level / 4) for image in pictures]
    copies = fingerprints(map(CHANGES["halved jpeg"], dark))
    assert find_copies(copies, fingerprints(dark)).tolist() == list(range(len(dark)))


def test_a_colour_photo_and_its_grey_copy(pictures):
    colour = [Image.merge("RGB", pictures[i : i + 30 : 10]) for i in range(20)]
    grey = fingerprints(image.convert("L") for image in colour)
    assert find_copies(grey, fingerprints(colour)).tolist() == list(range(20))


@given(st.integers(0, 397), st.integers(46, 260), st.integers(56, 260), st.sampled_from(Image.Resampling))
def test_any_size_and_filter(pictures, row, width, height, resample):
    pair = fingerprints([pictures[row], pictures[row].resize((width, height), resample)])
    assert first_copies(pair).tolist() == [0, 0]


@pytest.mark.parametrize("blank", [False, True], ids=["busy", "blank"])
def test_frames_of_a_fixed_camera_differ_by_a_small_face(pictures, room, blank):
    scene = Image.new("L", room.size, 128) if blank else room
    other_people = [pasted(scene, face) for face in pictures[:120:10]]
    moved = [pasted(scene, pictures[0], (400 + step, 200)) for step in (5, 10, 100)]
    frames = other_people + moved
    for change in (saved, scaled):
        first = first_copies(fingerprints([*frames, *map(change, frames)]))
        assert first.tolist() == 2 * list(range(len(frames)))


def test_flat_and_tiny_images_match_by_exact_pixels_only():
    flat = [Image.new("L", size, level) for size in ((1, 1), (3, 500), (300, 300)) for level in (0, 100, 101)]
    assert first_copies(fingerprints([*flat, flat[4]])).tolist() == [*range(9), 4]
    assert first_copies(fingerprints(flat)[:0]).tolist() == []


def test_the_faces_of_a_group_photo_stay_apart_in_its_resized_copy(room):
    eyes = torch.tensor([[[27.0, 51.0], [62.0, 51.0]]]) + torch.tensor([[[0, 0]], [[92, 0]], [[184, 0]], [[368, 224]]])
    originals = fingerprints([room] * 3, eyes=eyes[1:])
    copies = fingerprints([saved(scaled(room))] * 4, eyes=resize_points(eyes, 0.5) + 1)
    assert find_copies(copies, originals).tolist() == [-1, 0, 1, 2]
    assert len(photo_numbers(torch.cat([originals, copies])).unique()) == 1


def test_fingerprints_of_format_version_1_match_by_exact_pixels(unsplit, pictures):
    old = upgrade_fingerprints(unsplit[:5].fingerprints()[:, :EXACT_LENGTH])
    assert find_copies(unsplit[3:7].fingerprints(), old).tolist() == [3, 4, -1, -1]
    assert find_copies(fingerprints(map(saved, pictures[:2])), old).tolist() == [-1, -1]


def test_a_sketch_is_stable_across_releases():
    """Sketches are stored, so one made today must lie next to this one."""
    y, x = np.mgrid[:210, :230]
    made = np.frombuffer(sketch(((x * x + 3 * x * y) // 150 % 256).astype(np.uint8)[None]), SKETCH)[0]
    assert made["contrast"] == pytest.approx(16776, abs=1)
    np.testing.assert_allclose(made["coarse"][:6].astype(int), [185, 112, 219, 146, 118, 152], atol=1)
    np.testing.assert_allclose(made["fine"][:6].astype(int), [122, 189, 24, 0, 122, 31], atol=1)


def test_a_linear_map_cannot_draw_a_face_from_its_sketch(pictures):
    """Fitted on thirty people, it does no better on the other ten than their mean face."""
    sums = np.stack([np.frombuffer(sketch(np.asarray(image)[None]), SKETCH)[0]["coarse"] for image in pictures])
    inputs = np.column_stack([sums, np.ones(len(sums))])
    faces = np.stack([np.asarray(scaled(image, 0.25), float).ravel() for image in pictures])
    drawn = inputs[300:] @ np.linalg.lstsq(inputs[:300], faces[:300], rcond=None)[0]
    assert np.square(drawn - faces[300:]).mean() > np.square(faces[:300].mean(0) - faces[300:]).mean()


@pytest.mark.parametrize("spread", [1, 40], ids=["one photo", "look-alikes"])
def test_the_work_per_image_is_bounded(spread, monkeypatch):
    count = 6000
    rng = np.random.default_rng(0)
    sketches = np.zeros(count, SKETCH)
    sketches["contrast"] = 35 * 256
    sketches["coarse"] = rng.integers(spread + 1, size=sketches["coarse"].shape)
    sketches["coarse"][-1000:] = sketches["coarse"][:1000] + rng.integers(2, size=(1000, 1))
    tested = []
    test = photo_index._Photos.copies_among
    monkeypatch.setattr(
        photo_index._Photos, "copies_among", lambda self, one, other: tested.append(len(one)) or test(self, one, other)
    )
    first = photo_index.link_photos(sketches, np.full((count, 2), 100))
    assert first.tolist() == ([0] * count if spread == 1 else [*range(count - 1000), *range(1000)])
    assert sum(tested) < 100 * count


@pytest.mark.parametrize("scale", [1, 0.5])
def test_copies_stay_on_one_side_of_a_made_split_and_count_once(unsplit, scale):
    originals = unsplit[:120]
    faces = originals.followed_by(copied(originals, scale))
    original_of = {source: row % 120 for row, source in enumerate(faces.sources)}
    train = {original_of[source] for source in faces.train.sources}
    probes = {original_of[source] for source in faces.probe.sources}
    assert not train & probes
    assert len(probes) == len(originals.probe)
    protocol = prepare(faces.gallery, faces.probe, [faces.train.fingerprints()], CPU)
    assert protocol.probe.sources == [originals.sources[row] for row in sorted(probes)]


def test_a_made_split_without_copies_is_the_released_one(unsplit):
    faces = unsplit[:20]
    row_of = {source: row for row, source in enumerate(faces.sources)}
    assert [row_of[source] for source in faces.probe.sources] == [0, 2, 3, 5, 8, 11, 12, 14, 17, 18]
    assert [row_of[source] for source in faces.gallery.sources] == [7, 19]


def test_copies_among_the_probes_change_no_figure(orl, fisher, tmp_path):
    fisher.save(tmp_path / "model.safetensors")
    model = coma.load(tmp_path / "model.safetensors")
    extra = [copied(orl.probe, 0.5), copied(orl.gallery, 1), copied(orl.train, 0.75)]
    crowded = list(itertools.accumulate([orl.probe, *extra], coma.Faces.followed_by))[-1]
    still = torch.zeros(1, 2, 2)
    result = coma.sweep(model, orl.gallery, crowded, still)
    assert result.summary().equals(coma.sweep(model, orl.gallery, orl.probe, still).summary())
    notes = " ".join(result.runs[0].facts["notes"])
    assert f"{len(orl.gallery) + len(orl.train)} of {len(crowded)} probes are also in the gallery" in notes
    assert f"{len(orl.probe)} of {2 * len(orl.probe)} probes are copies of other probes" in notes
