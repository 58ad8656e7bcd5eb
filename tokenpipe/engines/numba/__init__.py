"""The `numba` engine: CPU kernels that equal the definitions. `engines.definitions` describes its functions."""

from tokenpipe.engines.numba.fused import fuse
from tokenpipe.engines.numba.layout import masking, rows, template  # noqa: F401 (they register their kernels)
from tokenpipe.engines.numba.pipeline import compile_pipeline
from tokenpipe.engines.numba.rows import adopt
from tokenpipe.engines.numba.text import pack, validate_text

__all__ = ["adopt", "compile_pipeline", "fuse", "pack", "validate_text"]
