"""Run the CUDA tests and the GPU benchmark straight from a checkout: no install, and given FOLDER, no network."""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path
from time import monotonic

ROOT = Path(__file__).resolve().parent.parent
# Only these files, since others import packages that a GPU machine may lack.
NAMES = ["cuda", "triton", "conformance", "device_loader", "genes_expression", "where_it_runs"]
FILES = [str(path) for name in NAMES for path in ROOT.glob(f"tests/*/test_{name}.py")]
TESTS = ["-m", "pytest", "-q", "--tb=short", "-k", "(triton or cuda or slow_model) and not sm_90", *FILES]
BENCHMARK = ["-m", "benchmarks.gpu"]
HAS_CUDA = ["-c", "import sys, torch; sys.exit(not torch.cuda.is_available())"]
# Without Numba's bounds checks, the tests and the benchmark share one compilation of the CPU kernels.
SETTINGS = {"PYTHONUNBUFFERED": "1", "TRITON_INTERPRET": "0", "NUMBA_BOUNDSCHECK": "0"}


def run(command: list[str], seconds: float) -> str:
    """How it ended."""
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as process:
        try:
            return "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            return "ran out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # with its workers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, metavar="FOLDER", help="has gpt2/ and bert-base-uncased/tokenizer.json"
    )
    parser.add_argument("--only", choices=["tests", "benchmark"])
    parser.add_argument("--minutes", type=float, default=8, help="the limit for all of it (default: 8)")
    arguments = parser.parse_args()
    deadline = monotonic() + 60 * arguments.minutes

    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    os.environ |= SETTINGS | {"PYTHONPATH": path}
    if arguments.folder:
        if not arguments.folder.is_dir():
            parser.error(f"{arguments.folder} is not a folder.")
        os.environ |= {"TOKENPIPE_PRETRAINED": str(arguments.folder.resolve()), "HF_HUB_OFFLINE": "1"}
    if run([sys.executable, *HAS_CUDA], deadline - monotonic()) != "passed":
        sys.exit(f"{sys.executable} has no PyTorch that sees a CUDA device, so nothing was checked.")

    parts = {
        name: part for name, part in [("tests", TESTS), ("benchmark", BENCHMARK)] if arguments.only in (None, name)
    }
    outcomes = {}
    for name, part in parts.items():
        share = 0.6 if name == "tests" and "benchmark" in parts else 1
        outcomes[name] = run([sys.executable, *part], share * (deadline - monotonic()))
    print("", *(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    sys.exit(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    main()
