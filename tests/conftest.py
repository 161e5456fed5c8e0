"""Real faces for the tests, from ORL. `--device cuda` runs the suite there.

`orl` has the eyes that our aligner finds, so it serves recognition. An aligner's truth is `labelled`.
"""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

import coma_torch as coma
from coma_torch.cli.main import main
from coma_torch.detection.roles import with_marks
from coma_torch.models.registry import REGISTRY

if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    torch.set_num_threads(max(1, torch.get_num_threads() // int(workers)))
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())  # for notebooks and commands

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")

# The pupils in these rows of ORL's gallery. They are model-labelled: read off enlarged pictures, with no aligner.
PUPILS = {
    0: ((26.8, 50.7), (62.9, 49.5)),
    2: ((32.2, 53.4), (66.6, 55.4)),
    8: ((32.4, 60.7), (65.4, 59.0)),
    11: ((26.0, 52.8), (63.0, 53.0)),
    14: ((34.2, 41.7), (66.3, 45.7)),
    15: ((30.3, 44.8), (62.7, 46.0)),
    17: ((38.0, 50.6), (71.5, 51.0)),
    20: ((33.0, 58.3), (66.8, 57.0)),
    21: ((24.1, 49.0), (63.4, 47.1)),
    22: ((27.0, 56.6), (59.3, 56.0)),
    23: ((27.9, 47.5), (61.9, 47.9)),
    24: ((30.4, 54.4), (62.0, 56.8)),
    25: ((27.0, 51.6), (62.5, 53.5)),
    28: ((26.5, 54.9), (60.8, 55.1)),
    29: ((32.7, 53.9), (66.7, 55.6)),
    31: ((33.0, 45.8), (71.3, 45.5)),
    32: ((23.7, 53.2), (59.8, 49.9)),
    34: ((23.2, 57.5), (63.6, 60.7)),
    37: ((20.7, 54.4), (54.1, 58.5)),
    39: ((37.5, 57.5), (69.9, 56.1)),
}


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where models run; another device is also compared with the CPU")


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture(scope="session")
def orl(device):
    return with_marks(coma.load_orl(), "ORL", device)


@pytest.fixture(scope="session")
def labelled():
    """Twenty people with eyes that owe nothing to an aligner, then the same under known warps by OpenCV."""
    faces = coma.load_orl().gallery[list(PUPILS)]
    images = [image[0].numpy() for image in faces.images()]
    eyes = np.array(list(PUPILS.values()))
    rng = np.random.default_rng(0)
    warps = [cv2.getRotationMatrix2D((46, 56), rng.uniform(-6, 6), rng.uniform(0.9, 1.05)) for _ in images]
    warped = [
        cv2.warpAffine(image, warp, (92, 112), borderMode=cv2.BORDER_REPLICATE)
        for image, warp in zip(images, warps, strict=True)
    ]
    moved = [pair @ warp[:, :2].T + warp[:, 2] for pair, warp in zip(eyes, warps, strict=True)]
    return coma.Faces.from_images(images + warped, faces.identities * 2, np.concatenate([eyes, moved]))


@pytest.fixture(scope="session")
def few(orl):
    """The first twelve people."""
    return orl[orl.labels(orl.people) < 12]


@pytest.fixture(scope="session")
def fisher(orl, device):
    return coma.Fisherface().to(device).fit(orl.train)


@pytest.fixture(scope="session")
def photos(few, tmp_path_factory):
    """Those people as a folder of folders, with a manifest faces.csv beside it."""
    from dataclasses import replace

    root, paths, counts = tmp_path_factory.mktemp("orl"), {}, {}
    for digest, name, image in zip(few.fingerprints()[:, 0].tolist(), few.identities, few.images(), strict=True):
        if digest not in paths:
            counts[name] = counts.get(name, 0) + 1
            paths[digest] = root / "photos" / name / f"{counts[name]}.png"
            paths[digest].parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[0].numpy()).save(paths[digest])
    coma.write_manifest(root / "faces.csv", replace(few, sources=[paths[d] for d in few.fingerprints()[:, 0].tolist()]))
    return root / "photos"


@pytest.fixture(scope="session")
def manifest(photos):
    return photos.parent / "faces.csv"


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, device):
    """Run `coma` in an empty folder, check its exit status, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        found = main([*map(str, arguments), "--device", str(device), "--no-progress"])
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return run


@pytest.fixture(scope="session")
def named_models():
    """Skips unless the folder in COMA_MODELS holds SFace and YuNet, since no test downloads them."""
    folder = Path(os.environ.get("COMA_MODELS") or "no such folder")
    for name in ("sface", "yunet"):
        if not any((folder / file).exists() for file in REGISTRY[name].hub_file.checksums):
            pytest.skip("needs SFace and YuNet in the folder that COMA_MODELS names")


@pytest.fixture(scope="session")
def sface(named_models):
    """OpenCV's SFace, as a function of RGB crops in 0..255."""
    return coma.load_recognizer("sface").external
