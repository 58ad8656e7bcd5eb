"""The `triton` engine: CUDA kernels that equal the definitions. It is a `plan.Engine`."""

from tokenpipe.engines.definitions import find_spelling, no_shortcut
from tokenpipe.engines.triton.buffered_ragged import buffered as adopt
from tokenpipe.engines.triton.checks import validate_text
from tokenpipe.engines.triton.layout import masking, template  # noqa: F401 (they register their kernels)
from tokenpipe.engines.triton.pipeline import compile_pipeline, pack

__all__ = ["adopt", "compile_pipeline", "find_spelling", "pack", "validate_text"]

fuse = hide_in_batch = pack_ids = compile_aligner = compile_counter = compile_decoder = no_shortcut
