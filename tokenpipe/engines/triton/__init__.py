"""The `triton` engine: CUDA kernels that equal the definitions. `engines.definitions` describes its functions."""

from tokenpipe.engines.triton.checks import validate_text
from tokenpipe.engines.triton.layout import masking, template  # noqa: F401 (they register their kernels)
from tokenpipe.engines.triton.pipeline import compile_pipeline, pack
from tokenpipe.engines.triton.rows import buffered as adopt

__all__ = ["adopt", "compile_pipeline", "pack", "validate_text"]
