"""The `numba` engine: CPU kernels that equal the definitions. It is a `plan.Engine`."""

# ruff: noqa: F401
from tokenpipe.engines.numba.array_ragged import adopt
from tokenpipe.engines.numba.counting import compile_counter
from tokenpipe.engines.numba.decoding import compile_decoder
from tokenpipe.engines.numba.fused import fuse
from tokenpipe.engines.numba.layout import one_hot, packing, ragged_ops, template  # they register their kernels
from tokenpipe.engines.numba.layout.alignment import compile_aligner
from tokenpipe.engines.numba.layout.masking import hide_in_batch
from tokenpipe.engines.numba.lists import pack_ids
from tokenpipe.engines.numba.pipeline import compile_pipeline
from tokenpipe.engines.numba.spellings import find_spelling
from tokenpipe.engines.numba.text import pack, validate_text
