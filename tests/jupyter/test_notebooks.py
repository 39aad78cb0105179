"""Each notebook runs in a real kernel, and reaches the result that its text promises."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
CLAIMS = {
    "1_dygraph": "assert accuracy > 0.95 and paddle.compile_report()",
    "2_static": "assert losses[-1] < 0.05 and np.allclose(roots, [4, 5])",
    "3_legacy_program": "assert (guesses == range(10)).sum() >= 9 and accuracies[0] < 0.4 < 0.8 < accuracies[-1]",
    "4_port_to_flax": "assert np.allclose(losses['Flax'], losses['Paddle'][30:], atol=0.005)",
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_is_stored_small_and_without_paths(path):
    stored = path.read_text(encoding="utf-8")
    assert len(stored) < 100_000 and "image/png" in stored
    assert not [each for each in (f"{FOLDER.parent}/", "site-packages", "/tmp/", '"ename"') if each in stored]

    notebook = nbformat.reads(stored, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem]))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": FOLDER}}).execute()
    assert any("image/png" in each.get("data", ()) for cell in notebook.cells for each in cell.get("outputs", ()))
