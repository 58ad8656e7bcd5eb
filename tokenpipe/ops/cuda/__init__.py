"""The `triton` engine: CUDA kernels that equal the definitions in `tokenpipe.ops`."""

from tokenpipe.ops.cuda.checks import check_and_admit, refuse_long_rows, refuse_negative
from tokenpipe.ops.cuda.layout import drop_negative, filled, holds_more, interleave, pad, regroup, wrap
from tokenpipe.ops.cuda.masking import hide
from tokenpipe.ops.cuda.pipeline import encode, pack

__all__ = [
    "check_and_admit",
    "drop_negative",
    "encode",
    "filled",
    "hide",
    "holds_more",
    "interleave",
    "pack",
    "pad",
    "refuse_long_rows",
    "refuse_negative",
    "regroup",
    "wrap",
]
