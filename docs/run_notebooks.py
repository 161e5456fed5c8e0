"""Run the notebooks and store their outputs: python docs/run_notebooks.py [NOTEBOOK ...]

Cells that are tagged "shows-faces" keep none, since no face belongs in the repository. Nor do warnings and bars.
"""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"

if __name__ == "__main__":
    for path in sys.argv[1:] or sorted(FOLDER.glob("*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        NotebookClient(notebook, record_timing=False).execute()
        for cell in notebook.cells:
            if cell.cell_type == "code":
                shows_faces = "shows-faces" in cell.metadata.get("tags", [])
                cell.outputs = [output for output in cell.outputs if not shows_faces and output.get("name") != "stderr"]
        nbformat.write(notebook, path)
