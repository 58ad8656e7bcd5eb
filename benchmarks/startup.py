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


def main() -> None:
    with TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        first, *later = (
            float(subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment)) for _ in range(6)
        )
    print(f"\n### Start-up\n\n{first:.1f} s the first time, then {median(later):.2f} s.")
