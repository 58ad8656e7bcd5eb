"""The `torch` engine, which runs the definitions. Every engine offers these four functions.

An engine may also offer `fuse`, `pack_ids`, `compile_aligner`, `compile_counter` and `compile_decoder`. Each of those
may return None, which leaves the work to the definitions.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import torch

from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import work_device
from tokenpipe.core.validation import validate_text
from tokenpipe.stages.models.spelling import spelled_pieces
from tokenpipe.stages.pipeline import Pipeline

__all__ = ["adopt", "compile_pipeline", "pack", "validate_text"]


def pack(texts: Sequence[str], device: torch.device) -> Ragged:
    """The strings' bytes, as the engine's own kind of rows. `validate_text` does the same for bytes from outside."""
    return Ragged.from_texts(list(texts)).to(work_device(device))


def adopt(rows: Ragged) -> Ragged:
    """Sound rows of numbers as the engine's own kind, so that its kernels lay them out."""
    return rows


def compile_pipeline(pipeline: Pipeline) -> Callable[[Ragged], Ragged]:
    """A function from the engine's rows of text to its rows of ids."""
    return lambda text: Ragged(*pipeline(text, False)[:2])


class PieceCounter:
    """Counts the pieces in texts, by a pipeline whose model is `Spelling`."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.spell = compile_pipeline(pipeline)
        self.counts: Counter[str] = Counter()

    def add(self, text: Ragged) -> None:
        self.counts.update(spelled_pieces(self.spell(text)))

    def total(self) -> Counter[str]:
        return self.counts
