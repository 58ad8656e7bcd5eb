"""The `numba` engine: CPU kernels that equal the definitions in `tokenpipe.ops`."""

from tokenpipe.ops.cpu.layout import holds_negative, interleave, pad, wrap
from tokenpipe.ops.cpu.masking import hide
from tokenpipe.ops.cpu.pipeline import encode, load, prepare, split
from tokenpipe.ops.cpu.ranking import holds_bad_entry, holds_fraction, rank
from tokenpipe.ops.cpu.recipe import Recipe
from tokenpipe.ops.cpu.text import admit, pack

__all__ = [
    "Recipe",
    "admit",
    "encode",
    "hide",
    "holds_bad_entry",
    "holds_fraction",
    "holds_negative",
    "interleave",
    "load",
    "pack",
    "pad",
    "prepare",
    "rank",
    "split",
    "wrap",
]
