"""What users and their tools see of the package."""

import inspect
import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from hashlib import sha256
from pathlib import Path

import pytest

import coma_torch as coma
from coma_torch.cli.parser import build as build_parser
from coma_torch.models.registry import REGISTRY

ROOT = Path(__file__).parents[1]
USERS_SCRIPT = """
import coma_torch as coma

faces = coma.load_faces("photos")
model = coma.EFisherface().fit(faces.train)
coma.sweep(model, faces.gallery, faces.probe, sigma=0.5).summary()
coma.swep(model, faces.gallery, faces.probe)
coma.sweep(model, faces.gallery, faces.probe, sigmaa=0.5)
"""


def documented_arguments(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


@pytest.mark.parametrize("name", [name for name in coma.__all__ if callable(getattr(coma, name))])
def test_an_export_documents_its_arguments_and_result(name):
    export = getattr(coma, name)
    text = inspect.getdoc(export) or ""
    assert text and not text.startswith(f"{name}("), "it has no docstring of its own"
    if inspect.isfunction(export):
        assert "Returns:" in text or inspect.signature(export).return_annotation is None
    if name not in ("InputError", "View"):  # users are given these, and make none
        assert [argument for argument in documented_arguments(export) if argument not in text] == []


def test_a_type_checker_reads_the_wheel(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "coma_torch", source / "coma_torch", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")

    every_name = "".join(f"reveal_type(coma.{name})\n" for name in coma.__all__)
    (tmp_path / "script.py").write_text(USERS_SCRIPT + every_name)
    # Following torch's and pandas's own sources would take a minute, and says nothing about our names.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nmypy_path = site\nfollow_imports = skip\nignore_missing_imports = True\n"
        "[mypy-coma_torch,coma_torch.*]\nfollow_imports = silent\n"
    )
    checked = subprocess.run([sys.executable, "-m", "mypy", "script.py"], cwd=tmp_path, capture_output=True, text=True)
    errors = [line for line in checked.stdout.splitlines() if ": error:" in line]
    assert len(errors) == 2 and '"swep"' in errors[0] and '"sigmaa"' in errors[1], checked.stdout
    assert checked.stdout.count("Revealed type") == len(coma.__all__) and 'is "Any"' not in checked.stdout
    assert (tmp_path / "site/coma_torch/py.typed").exists()


@pytest.mark.parametrize("entry", REGISTRY.values(), ids=lambda entry: entry.name)
def test_the_registry_matches_the_classes_and_the_shipped_files(entry):
    model_class = entry.load_class()
    assert entry.input or entry.settings or model_class.kind == entry.name
    assert set(entry.options) - {"preset"} <= set(inspect.signature(model_class).parameters)
    if entry.weights:
        assert sha256(entry.weights.path.read_bytes()).hexdigest() == entry.weights.sha256


def test_the_reference_page_is_that_of_the_docstrings():
    maker = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    assert maker["reference"]() == maker["PAGE"].read_text(), "run python docs/make_reference.py"


def test_the_manual_names_only_what_exists():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    text = "".join(page.read_text() for page in pages)
    assert set(re.findall(r"\bcoma\.(\w+)", text)) <= set(coma.__all__)
    flags = {flag for command in build_parser()[1].values() for flag in command._option_string_actions}
    of_other_programs = {"--nproc-per-node", "--only", "--repeats"}
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text)) <= flags | of_other_programs
    for file, names in re.findall(r"`(\w+(?:/\w+)+\.py)(?:: ([\w., ]+))?`", text):
        source = (ROOT / file if file.startswith("benchmarks") else ROOT / "coma_torch" / file).read_text()
        for name in re.findall(r"\w+", names):
            assert re.search(rf"(def|class) {name}\b", source), f"{file} has no {name}"
