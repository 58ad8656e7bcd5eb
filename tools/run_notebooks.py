"""Run the notebooks, and save them with small outputs: python tools/run_notebooks.py [NAME ...]"""

import base64
import io
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbclient
import nbformat
from PIL import Image

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
WIDGET = "application/vnd.jupyter.widget-view+json"


def with_few_colours(png: str) -> str:
    small = io.BytesIO()
    Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB").quantize(32).save(small, "png", optimize=True)
    return base64.b64encode(small.getvalue()).decode()


def run(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    metadata = notebook.metadata.copy()
    with TemporaryDirectory() as folder:
        nbclient.execute(notebook, cwd=folder, timeout=600, record_timing=False)
    for cell in filter(lambda cell: cell.cell_type == "code", notebook.cells):
        # Warnings and progress bars are about the machine that ran it.
        cell.outputs = [
            each for each in cell.outputs if each.get("name") != "stderr" and WIDGET not in each.get("data", {})
        ]
        for data in (each.data for each in cell.outputs if "image/png" in each.get("data", {})):
            data["image/png"] = with_few_colours(data["image/png"])
    notebook.metadata = metadata
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for notebook_path in sorted(NOTEBOOKS.glob("*.ipynb")):
        if notebook_path.stem in sys.argv[1:] or not sys.argv[1:]:
            run(notebook_path)
