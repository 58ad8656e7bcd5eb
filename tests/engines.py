"""Where the Triton kernels run in this suite: on a GPU, or else in Triton's interpreter."""

import copy
import os

import pytest
import torch

import tokenpipe as tp
from tokenpipe.engines.choice import choose_engine

INTERPRETED = os.environ["TRITON_INTERPRET"] == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"


def _why_not_triton():
    try:
        with tp.engine("triton"):
            choose_engine()
    except RuntimeError as error:
        if "needs Triton" not in str(error):
            raise
        return str(error)
    return ""


_REASON = _why_not_triton()
needs_triton = pytest.mark.skipif(bool(_REASON), reason=_REASON)
needs_gpu = pytest.mark.skipif(INTERPRETED or not torch.cuda.is_available(), reason="needs CUDA")
needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
needs_interpreter = pytest.mark.skipif(not INTERPRETED, reason="needs TRITON_INTERPRET=1: its tensors are on the CPU")

# For a test with the `engine` fixture whose input is small enough for the interpreter.
on_triton_too = pytest.mark.parametrize(
    "engine", ["numba", "torch", pytest.param("triton", marks=[needs_triton, needs_interpreter])], indirect=True
)


def moved(module, device=DEVICE):
    return copy.deepcopy(module).to(device)


def assert_equal(batch, expected):
    torch.testing.assert_close(batch, expected, rtol=0, atol=0, check_device=False)


def on_triton(module, *arguments, **options):
    module = moved(module)
    with tp.engine("triton"):
        return module(*arguments, **options)
