"""The project as a whole: its docs and its wheel."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tiers import full_except

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SLOW_PAGES = ["export.md", "generation.md", "embedder.md", "long-documents.md", "chat.md", "trl.md"]
SLOW_PAGES += ["tagging.md", "speech.md"]
QUICK_PAGES = [page.name for page in PAGES if page.name not in SLOW_PAGES]


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", full_except(PAGES, *QUICK_PAGES), ids=lambda page: page.name)
def test_the_examples_and_links_in_the_docs(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    assert not re.search("^(<{7}|>{7}) ", text, re.MULTILINE), "a merge conflict is left"
    for link, heading in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"```.*?```|`.*?`", "", text, flags=re.DOTALL)
    ):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not heading or heading in _anchors(target), f"{link}#{heading}"
    if "tp.export.program" in text and torch.__version__ < "2.13":
        pytest.skip("open sizes need a newer torch.export")
    # As a file, because TorchScript reads the source of what it compiles.
    program = tmp_path / f"{page.stem.replace('-', '_')}_examples.py"
    program.write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    __import__(program.stem)


@pytest.mark.full
def test_the_wheel_runs_the_demo_where_nothing_can_be_cached(tmp_path):
    def run(*arguments, **environment):
        command = [sys.executable, "-m", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build"))
    run("pip", "install", "--no-deps", "--no-compile", "--target", installed, source)
    assert (installed / "tokenpipe/py.typed").exists()
    assert (installed / "bin/tokenpipe").exists()
    # Files in the place of the cache folders stop even root, as permissions would not.
    blocked = tmp_path / "blocked"
    for path in [
        blocked,
        installed / "tokenpipe/engines/numba/__pycache__",
        installed / "tokenpipe/tables/__pycache__",
    ]:
        path.touch()
    environment = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    printed = run("tokenpipe", "demo", "--steps", 20, PYTHONPATH=str(installed), **environment)

    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert losses[-1] < losses[0] - 1
    assert torch.jit.load(tmp_path / "tokenpipe-demo.pt")(["the value", ""]).shape[0] == 2
