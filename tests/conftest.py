import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import tokenpipe as tp

# Numba is imported with the first kernel, so this is in time.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
os.environ.setdefault("TRITON_INTERPRET", "0" if torch.cuda.is_available() else "1")
# Ray reads these as it is imported. Without the first it swaps 127.0.0.1 for the machine's own address, on Linux too.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # The imported libraries hold millions of objects, which each full collection would visit, also in forked workers.
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    """The folder of real public files, which are not part of the project."""
    folder = os.environ.get("TOKENPIPE_TEST_DATA")
    if not folder:
        pytest.skip("TOKENPIPE_TEST_DATA does not name the folder of real files")
    return Path(folder)


@pytest.fixture(params=["numba", "torch"])
def engine(request):
    with tp.engine(request.param):
        yield request.param


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def python(tmp_path):
    """Runs a program in a new process, outside the checkout, and returns what it printed."""

    def run(program, **environment):
        (tmp_path / "program.py").write_text(textwrap.dedent(program), encoding="utf-8")
        command = [sys.executable, "program.py"]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache in the place of the user's."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/tokenpipe"
