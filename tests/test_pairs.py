"""Which pairs count, and what becomes of a pair whose photos have no face or several."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

import coma_torch as coma
from coma_torch.data.readers.pairs import Pairs
from coma_torch.evaluation import protocol as protocols

CPU = torch.device("cpu")
WALL, CROWD = 20, 21


@pytest.fixture(scope="module")
def snapshots(orl):
    """Five unmarked probes each of four people, a blank wall, and the first person beside a smaller bystander."""
    pictures = [Image.fromarray(image[0].numpy()) for image in orl.probe[:21].images()]
    crowd = Image.new("L", (280, 180), 60)
    crowd.paste(pictures[2], (110, 35))
    crowd.paste(pictures[20].resize((60, 73)), (10, 50))
    images = [*pictures[:20], Image.new("L", (92, 112), 128), crowd]
    return coma.Faces.from_images(images, [*orl.probe.identities[:20], "s1", "s1"])


def pairs_of(faces, rows):
    first, second = map(list, zip(*rows, strict=True))
    same = torch.tensor([faces.identities[a] == faces.identities[b] for a, b in rows])
    return Pairs(faces[first], faces[second], same)


def test_both_sides_take_the_most_prominent_face_and_each_photo_is_searched_once(snapshots, monkeypatch):
    searched = []
    with_marks = protocols.with_marks
    monkeypatch.setattr(
        protocols, "with_marks", lambda faces, *rest: searched.append(faces) or with_marks(faces, *rest)
    )
    protocol = protocols.prepare(pairs_of(snapshots, [(CROWD, 0), (CROWD, 5), (0, CROWD), (5, 0)]), None, [], CPU)
    assert [len(faces) for faces in searched] == [3]
    assert torch.equal(protocol.gallery.eyes[0], protocol.probe.eyes[2])
    assert protocol.gallery.eyes[0, :, 0].min() > 110


def test_a_pair_with_no_face_on_either_side_is_never_accepted(snapshots, fisher):
    sound = [(0, 1), (5, 6), (0, 5), (10, 15)]
    failed = [(WALL, 0), (1, WALL), (WALL, 5), (6, WALL)]
    still = torch.zeros(1, 2, 2)
    alone = coma.sweep(fisher, pairs_of(snapshots, sound), offsets=still).runs[0]
    mixed = coma.sweep(fisher, pairs_of(snapshots, failed + sound), offsets=still).runs[0]
    for kind, failed_rows in (("genuine", [0, 1]), ("impostor", [2, 3])):
        torch.testing.assert_close(mixed.measures[kind][:, 4:], alone.measures[kind], equal_nan=True, atol=2e-3, rtol=0)
        assert (mixed.measures[kind][:, failed_rows] < -1).all()
    notes = " ".join(mixed.facts["notes"])
    assert "4 of 8 pairs lack a face" in notes
    assert notes.count(f"Image {WALL}") == 1


def test_pairs_without_any_face_are_refused(snapshots):
    with pytest.raises(coma.InputError, match="no pair in which a face was found"):
        protocols.prepare(pairs_of(snapshots, [(WALL, 0), (5, WALL)]), None, [], CPU)


def test_a_photo_and_its_copy_are_no_genuine_pair_and_a_repeated_pair_counts_once(orl):
    faces = orl.probe[:10]
    file = io.BytesIO()
    Image.fromarray(faces.images()[0][0].numpy()).save(file, "JPEG", quality=60)
    faces = faces.followed_by(coma.Faces.from_images([np.array(Image.open(file))], "s1", faces.marks[0]))
    protocol = protocols.prepare(pairs_of(faces, [(0, 10), (0, 1), (10, 1), (0, 5), (2, 3)]), None, [], CPU)
    assert protocol.gallery[protocol.own].sources == faces[[0, 0, 2]].sources
    assert protocol.probe.sources == faces[[1, 5, 3]].sources
    assert protocol.same.tolist() == [True, False, True]
