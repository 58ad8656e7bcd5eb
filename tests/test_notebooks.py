"""Each notebook runs from top to bottom. Its own assertions say that its model learnt something."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parent.parent
PICTURES = {"image/png", "text/html"}


@pytest.mark.full
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert _kinds_of_output(notebook) >= PICTURES, "Run tools/run_notebooks.py, so that readers see the pictures."
    assert path.stat().st_size < 100_000
    assert f"(notebooks/{path.name})" in (ROOT / "README.md").read_text(encoding="utf-8")
    for link in re.findall(r"\]\((\.\./[^)#]+)", "".join(cell.source for cell in notebook.cells)):
        assert (path.parent / link).exists(), link

    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    assert _kinds_of_output(notebook) >= PICTURES


def _kinds_of_output(notebook):
    return {kind for cell in notebook.cells for output in cell.get("outputs", []) for kind in output.get("data", {})}
