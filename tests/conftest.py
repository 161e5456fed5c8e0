"""Real faces for the tests: ORL, with the eyes that our aligner finds. `--device cuda` runs the suite there."""

import pytest
import torch
from hypothesis import settings
from PIL import Image

import coma_torch as coma
from coma_torch.alignment.marking import with_eyes
from coma_torch.cli.main import main

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where models run; another device is also compared with the CPU")


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture(scope="session")
def orl(device):
    return with_eyes(coma.load_orl(), "ORL", device)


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
