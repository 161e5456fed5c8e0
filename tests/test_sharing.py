"""Of a run's files, only split.csv and config.yaml name people and files."""

import shutil
from pathlib import Path

import pytest

import coma_torch as coma
from coma_torch.models.registry import REGISTRY
from coma_torch.runtime.storage import read_tensors, write_tensors

SECRET = "Zebediah"
STORED = Path(__file__).parent / "stored/v1"


def naming(folder):
    return {path.name for path in Path(folder).rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()}


@pytest.fixture
def private(photos, fisher, tmp_path):
    """A folder whose every name is the secret: people, a file that is skipped, and the models' own folder."""
    root = tmp_path / SECRET
    for person in sorted(photos.iterdir())[:4]:
        shutil.copytree(person, root / "people" / f"{SECRET} {person.name}")
    (root / "people" / f"{SECRET} {person.name}" / f"{SECRET}.docx").write_text("no image")
    coma.Eigenface().fit(coma.load_faces(photos)[-20:]).save(root / "model.safetensors")
    shutil.copy(REGISTRY["net"].weights.path, root / "aligner.safetensors")
    return root


def test_a_sweep_names_nobody(cli, private):
    printed = cli("sweep", private / "people", "--recognizer", private / "model.safetensors", "--figures", "svg")
    assert f"{SECRET}.docx" in printed
    assert naming("coma-sweep") == {"split.csv", "config.yaml"}


def test_a_comparison_names_nobody(private, tmp_path):
    model = coma.load(private / "model.safetensors")
    aligners = [str(private / "aligner.safetensors")]
    result = coma.compare(coma.load_faces(private / "people"), aligners, model, widths=[28], draws=1)
    coma.save_run(result, tmp_path / "run")
    assert SECRET in " ".join(result.notes) and not naming(tmp_path / "run")


@pytest.mark.parametrize(("source", "content"), [("sweep/outcomes", "sweep"), ("comparison", "comparison")])
def test_a_report_drops_the_names_that_a_stored_run_holds(source, content, cli):
    path = STORED / f"{source}.safetensors"
    file = read_tensors(path, content)
    facts = file.header["runs"][0]["facts"] if content == "sweep" else file.header
    facts["notes"].append(f"1 file was left out.\n{SECRET}.docx")
    write_tensors(Path("old") / path.name, content, file.header, file.tensors)
    assert naming("old") == {path.name}
    cli("report", "old", "--out", "new")
    assert not naming("new") and "1 file was left out." in Path("new/report.html").read_text()
    cli("report", "old")
    assert not naming("old") and Path("old/summary.csv").read_text() == Path("new/summary.csv").read_text()
