from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_with_no_key(path):
    executed = NotebookClient(nbformat.read(path, as_version=4), timeout=100).execute()
    assert all(cell.execution_count for cell in executed.cells if cell.cell_type == "code")
