"""Stored galleries: their network, their names, and what removing a person leaves."""

import copy
import stat
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn

import coma_torch as coma
from coma_torch.runtime.storage import read_tensors

NETWORK = """
import torch
def make(seed):
    torch.manual_seed(seed)
    layers = torch.nn.AvgPool2d(4), torch.nn.Flatten(), torch.nn.Linear(330, 200, bias=False)
    return torch.nn.Sequential(*layers)
mine, other = make(0), make(1)
"""
INPUT = ("--template", "ban", "--colour", "bgr", "--value-range", -1, 1)


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(330, 200))


def test_a_saved_gallery_gives_its_network_the_stored_input(cli, manifest, photos):
    Path("stored_networks.py").write_text(NETWORK)
    cli("enrol", manifest, "--recognizer", "stored_networks:mine", *INPUT, "--out", "people")
    cli(
        "identify",
        photos / "s6",
        "--gallery",
        manifest,
        "--recognizer",
        "stored_networks:mine",
        *INPUT,
        "--out",
        "a.csv",
    )
    cli("identify", photos / "s6", "--gallery", "people", "--embedder", "stored_networks:mine", "--out", "b.csv")
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), pd.read_csv("b.csv"), atol=2e-4)
    before = Path("people").read_bytes()
    other = ("--embedder", "stored_networks:other")
    assert "another network" in cli(
        "identify", photos / "s6", "--gallery", "people", *other, "--out", "c.csv", status=2
    )
    assert "another network" in cli("enrol", photos / "s6/2.png", "--update", "people", *other, status=2)
    assert Path("people").read_bytes() == before


def test_a_module_or_an_embedder_opens_it_and_other_weights_do_not(few, tmp_path):
    module = network(0)
    gallery = coma.Gallery(coma.Embedder(module, "ban", "bgr", (-1, 1)))
    gallery.add(few.gallery)
    gallery.save(tmp_path / "people")
    expected = gallery.identify(few.probe).scores
    for given in (module, coma.Embedder(module), lambda crops: module(crops)):
        torch.testing.assert_close(coma.load(tmp_path / "people", embedder=given).identify(few.probe).scores, expected)
    assert coma.load(tmp_path / "people", embedder=copy.deepcopy(module).bfloat16()).people == gallery.people
    with pytest.raises(coma.InputError, match="another network"):
        coma.load(tmp_path / "people", embedder=network(1))


def test_names_follow_one_rule(few):
    gallery, images = coma.Gallery(), few.train.images()
    gallery.add(images[0], "José  Ray")
    gallery.add(images[1], "Jose\N{COMBINING ACUTE ACCENT}\N{NO-BREAK SPACE}Ray ")
    assert gallery.names == ["José Ray"] * 2
    with pytest.raises(coma.InputError, match="letter case"):
        gallery.add(images[2], "josé ray")
    assert not gallery.remove("JOSE\N{COMBINING ACUTE ACCENT} ray").names


def test_a_set_with_a_split_enrols_its_gallery_rows(few, manifest):
    gallery = coma.Gallery()
    gallery.add(manifest)
    assert gallery.names == few.gallery.identities


def test_removing_a_person_leaves_the_file_that_never_held_them(few, tmp_path):
    with_them, without = coma.Gallery(), coma.Gallery()
    with_them.add(few.train[:25])
    without.add(few.train[[*range(5), *range(10, 25)]])
    with_them.remove("s2").save(tmp_path / "removed")
    without.save(tmp_path / "never")
    removed, never = (read_tensors(tmp_path / name, "model") for name in ("removed", "never"))
    assert removed.header == never.header
    torch.testing.assert_close(removed.tensors, never.tensors, atol=1e-4, rtol=0)


@pytest.mark.parametrize("same_photos", [True, False])
def test_a_person_whom_the_recognizer_learnt_cannot_be_half_removed(same_photos, few, orl, tmp_path):
    gallery = coma.Gallery(coma.Fisherface())
    gallery.add(few.train if same_photos else few.probe, train=few.train)
    gallery.add(orl.gallery[20])
    gallery.save(tmp_path / "people")
    gallery = coma.load(tmp_path / "people")
    with pytest.raises(coma.InputError, match=r"'s2' cannot be removed.*Make a new gallery"):
        gallery.remove("s21", "s2")
    assert len(gallery.people) == 13 and len(gallery.remove("s21").people) == 12


def test_a_new_gallery_is_private_and_saving_never_undoes_another_change(few, tmp_path):
    path, gallery = tmp_path / "people", coma.Gallery()
    gallery.add(few.gallery[:3])
    gallery.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    adding = coma.load(path)
    gallery.remove("s2").save(path)
    adding.add(few.gallery[3])
    with pytest.raises(coma.InputError, match="has changed since"):
        adding.save(path)
    assert coma.load(path).people == ["s1", "s3"]
