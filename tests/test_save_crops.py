"""`save_crops` writes what `coma align --crops` does, and loses nothing."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import coma_torch as coma
from coma_torch.report import crop_folder


@pytest.fixture
def three(manifest):
    return coma.load_faces(manifest)[:3]


def pixels(path):
    with Image.open(path) as image:
        return np.array(image, int)


@pytest.mark.parametrize("template", ["arcface", "shan"])
def test_the_files_are_those_of_the_command(template, cli, photos, device):
    cli("align", photos / "s1", "--out", "eyes.csv", "--crops", "command", "--template", template)
    found = coma.find_eyes(coma.load_faces(photos / "s1"), coma.load_aligner("net", device))
    paths = coma.save_crops(found.faces, "python", template)
    assert [path.name for path in paths] == sorted(os.listdir("python")) == sorted(os.listdir("command"))
    for path in paths:
        assert np.abs(pixels(path) - pixels(Path("command", path.name))).max() <= 1


def test_files_are_replaced_only_on_request_and_others_stay(three, tmp_path):
    paths = coma.save_crops(three, tmp_path)
    (tmp_path / "000009_mine.png").write_text("mine")
    with pytest.raises(coma.InputError, match="exists"):
        coma.save_crops(three, tmp_path, "ban")
    assert pixels(paths[0]).shape == (112, 112, 3)

    one_lost = replace(three, marks=three.marks.index_fill(0, torch.tensor([1]), torch.nan))
    assert coma.save_crops(one_lost, tmp_path, "ban", overwrite=True) == [paths[0], None, paths[2]]
    assert pixels(paths[0]).shape == (45, 40, 3)
    assert sorted(os.listdir(tmp_path)) == [paths[0].name, paths[2].name, "000009_mine.png"]


def test_a_stopped_call_is_finished_by_the_same_call(three, tmp_path, monkeypatch):
    def stop_after_one(faces, template):
        yield 0, b"a crop"
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(crop_folder, "_encoded_crops", stop_after_one)
        coma.save_crops(three, tmp_path)
    paths = coma.save_crops(three, tmp_path)
    assert sorted(tmp_path.iterdir()) == paths
    assert pixels(paths[0]).shape == (112, 112, 3)


def test_an_input_is_never_replaced(three, tmp_path):
    first_crop = coma.save_crops(three[0], tmp_path)[0]
    content = first_crop.read_bytes()
    faces = replace(three[:2], sources=[three.sources[0], first_crop])
    with pytest.raises(coma.InputError, match="one of the inputs"):
        coma.save_crops(faces, tmp_path, "ban", overwrite=True)
    assert first_crop.read_bytes() == content


def test_faces_without_marks_are_refused_before_the_folder_is_made(tmp_path):
    with pytest.raises(coma.InputError, match="find_eyes"):
        coma.save_crops(coma.load_orl()[:2], tmp_path / "crops")
    assert not (tmp_path / "crops").exists()
