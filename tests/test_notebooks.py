import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def has_picture(cells):
    return any("image/png" in output.get("data", {}) for cell in cells for output in cell.get("outputs", []))


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_can_be_read_as_it_is_and_runs(path, tmp_path, request):
    notebook = nbformat.read(path, as_version=4)
    assert has_picture(notebook.cells) and not has_picture(tagged(notebook, "shows-faces"))
    assert not any(re.search(r"coma_torch\.", cell.source) for cell in notebook.cells), "it uses an internal name"
    for cell in tagged(notebook, "parameters"):
        request.getfixturevalue("named_models")
        cell.source += "\nPROBES = 4\nSAMPLES = 32"
    NotebookClient(notebook, timeout=240, resources={"metadata": {"path": tmp_path}}).execute()
    assert has_picture(notebook.cells)
