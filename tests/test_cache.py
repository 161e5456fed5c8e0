"""Decoded images come back the same from memory, from the scratch file and from their own files."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import coma_torch as coma
from coma_torch.data.pixels import cache, store


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    for i in range(12):
        shape, dtype = [((20 + i, 31), np.uint8), ((17, 20 + i, 3), np.uint8), ((19, 20 + i), np.uint16)][i % 3]
        Image.fromarray(rng.integers(np.iinfo(dtype).max, size=shape, dtype=dtype)).save(tmp_path / f"{i}.png")
    return tmp_path


@pytest.fixture
def decoded(monkeypatch):
    paths, read = [], store.read_pixels
    monkeypatch.setattr(store, "read_pixels", lambda path: paths.append(path) or read(path))
    monkeypatch.setattr(cache, "MEMORY_BYTES", 2000)
    return paths


@pytest.mark.parametrize(("room", "once"), [(10**6, True), (5000, False), (0, False)])
def test_files_are_decoded_once_while_there_is_room(folder, decoded, room, once, monkeypatch):
    monkeypatch.setattr(cache, "SCRATCH_BYTES", room)
    faces = coma.load_faces(folder)
    first = faces.images()
    torch.testing.assert_close(faces[::-1].images()[::-1], first, atol=0, rtol=0)
    assert (len(decoded) == len(faces)) == once


def test_a_full_disk_and_another_process_only_cost_time(folder, decoded, monkeypatch):
    faces = coma.load_faces(folder)
    expected = faces.images()
    torch.testing.assert_close(pickle.loads(pickle.dumps(faces)).images(), expected, atol=0, rtol=0)

    def full(**_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache.tempfile, "TemporaryFile", full)
    faces = coma.load_faces(folder)
    faces.inspect()
    torch.testing.assert_close(faces.images(), expected, atol=0, rtol=0)
    assert len(decoded) > 3 * len(faces)
