"""Stored files: damage is refused, and every released format still opens.

tests/stored/vN holds files that format version N wrote, from `patterns()`. They never change.
"""

import pickle
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch

import coma_torch as coma
from coma_torch.models.registry import REGISTRY
from coma_torch.runtime import storage

STORED = sorted((Path(__file__).parent / "stored").iterdir())


def patterns():
    """Six "people" of three wave patterns each: one to train, one to enrol, one to probe."""
    person, take, y, x = torch.meshgrid(*map(torch.arange, (6, 3, 40, 40)), indexing="ij")
    images = (torch.sin(x * (0.2 + person / 20) + take / 5) * torch.cos(y * (0.5 - person / 17) + take / 7) + 1) / 2
    splits = ["train", "gallery", "probe"] * 6
    return coma.Faces.from_images(
        images.reshape(18, 1, 40, 40), [i // 3 for i in range(18)], [[14, 16], [26, 16]], splits=splits
    )


@pytest.mark.parametrize("folder", STORED, ids=lambda path: path.name)
def test_released_files_open_whole(folder):
    faces = patterns()
    result = coma.sweep(coma.load(folder / "recognizer.safetensors"), faces.gallery, faces.probe, scores=True)
    stored = coma.load_run(folder / "sweep")
    torch.testing.assert_close(
        result.runs[0].measures["genuine"], stored.runs[0].measures["genuine"], atol=2e-2, rtol=0
    )
    expected = pd.read_csv(folder / "sweep/summary.csv")
    figures = [name for name in expected if not name.endswith(("_low", "_high"))]  # intervals are made anew
    pd.testing.assert_frame_equal(stored.summary()[figures], expected[figures], check_dtype=False, atol=1e-6)
    assert stored.summary()["r0_low"].tolist() == pytest.approx([0.025 ** (1 / 6)] * 3, abs=0.02)  # six hits of six
    assert coma.load(folder / "gallery.safetensors").identify(faces.probe).nearest == faces.probe.identities
    scores = coma.load(folder / "booster.safetensors").score(torch.arange(72).view(18, 2, 2))
    assert (scores < 0).tolist() == [i < 6 for i in range(18)]
    assert coma.Comparison.read(folder / "comparison.safetensors").summary()["aligner"].tolist() == ["marked", "none"]


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_damaged_foreign_and_newer_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good = (STORED[0] / "recognizer.safetensors").read_bytes()
    storage.write_tensors("kind", "model", {"kind": "os.system", "arguments": {}}, {})
    storage.write_tensors("bare", "model", {"kind": "eigenface", "arguments": {}}, {})
    Path("payload.py").write_text("open('ran', 'w')")
    base = {"model": {"kind": "eigenface", "arguments": {}}}
    storage.write_tensors("code", "model", {"kind": "realign", "arguments": {"base": base, "aligner": "payload:x"}}, {})
    cases = {
        Path("code").read_bytes(): "takes an aligner",
        good[:-50]: "damaged",
        good[:-1] + bytes([good[-1] ^ 1]): "checksum",
        b"": "damaged",
        pickle.dumps(Payload()): "not a coma_torch model",
        safetensors.torch.save({"weight": torch.ones(1)}): "did not write it",
        good.replace(b'"format_version":"1"', b'"format_version":"9"'): "Upgrade",
        (STORED[0] / "sweep/outcomes.safetensors").read_bytes(): "holds a sweep",
        Path("kind").read_bytes(): "unknown kind",
        Path("bare").read_bytes(): "tensors are not those",
    }
    for content, cause in cases.items():
        Path("file").write_bytes(content)
        with pytest.raises(coma.InputError, match=f"file.*{cause}"):
            coma.load("file")
    assert not Path("ran").exists()
    with pytest.raises(coma.InputError, match="which is no aligner"):
        coma.load_aligner(STORED[0] / "recognizer.safetensors")


@pytest.mark.parametrize("folder", STORED, ids=lambda path: path.name)
def test_a_released_gallery_on_a_network_opens_and_can_be_changed(folder, tmp_path):
    faces = patterns()
    gallery = coma.load(folder / "network-gallery.safetensors", embedder=every_sixth_pixel)
    assert gallery.identify(faces.probe).nearest == faces.probe.identities
    gallery.remove("2").add(faces.train[2])
    gallery.save(tmp_path / "changed")
    found = coma.load(tmp_path / "changed", embedder=every_sixth_pixel).identify(faces.probe)
    assert found.nearest == faces.probe.identities and found.similarities.min() > 0.8


def every_sixth_pixel(crops):
    return crops[:, 0, ::6, ::6].flatten(1)


@pytest.mark.parametrize("folder", STORED, ids=lambda path: path.name)
def test_a_released_gabor_keeps_its_mirroring_and_is_not_taken_for_the_shipped_one(folder):
    faces, model = patterns(), coma.load(folder / "gabor.safetensors")
    genuine = (
        coma.sweep(model, faces.gallery, faces.probe, torch.zeros(1, 2, 2), scores=True).runs[0].measures["genuine"]
    )
    assert genuine[0].tolist() == pytest.approx([0.9864, 0.9941, 0.9549, 0.6392, 0.9211, 0.9863], abs=2e-3)
    assert model.mirrored and not model.shipped


def test_the_shipped_weights_are_known_in_any_file_until_they_are_fitted_again(tmp_path):
    assert coma.load(REGISTRY["gabor"].weights.path).shipped  # that file has format version 1
    coma.Robust().save(tmp_path / "robust")
    robust = coma.load(tmp_path / "robust")
    assert robust.shipped and not robust.fit(patterns().train).shipped
