"""What `import tokenpipe` and a first batch add to importing torch."""

import os
import subprocess
import sys
from statistics import median
from tempfile import TemporaryDirectory

PROGRAM = """
import time, torch
start = time.perf_counter()
import tokenpipe as tp
tp.EdgePairs(tp.WordTokenizer.fit(["a b c"]))(["a b"])
print(time.perf_counter() - start)
"""


OPENING = """
import sys, time
from tokenpipe import from_pretrained
start = time.perf_counter()
from_pretrained(sys.argv[1])
print(time.perf_counter() - start)
"""


def _seconds(program: str, *arguments: str, **environment: str) -> list[float]:
    command = [sys.executable, "-c", program, *arguments]
    return [float(subprocess.check_output(command, env=os.environ | environment)) for _ in range(6)]


def report_opening(name: str, path: str) -> None:
    print(f"\nOpening {name} from disk in a new process takes {median(_seconds(OPENING, path)):.2f} s.")


def main() -> None:
    with TemporaryDirectory() as cache:
        first, *later = _seconds(PROGRAM, NUMBA_CACHE_DIR=cache)
    print(f"\n### Start-up\n\n{first:.1f} s the first time, then {median(later):.2f} s.")
