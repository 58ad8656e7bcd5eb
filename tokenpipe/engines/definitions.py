"""The `torch` engine, which runs the definitions. It is a `plan.Engine`."""

from collections import Counter
from collections.abc import Callable, Sequence, Sized

import torch

from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import work_device
from tokenpipe.core.validation import validate_text
from tokenpipe.stages.models.spelling import spelled_pieces
from tokenpipe.stages.pipeline import Pipeline

__all__ = ["validate_text"]


def no_shortcut(*_: object) -> None:
    return None


fuse = hide_in_batch = pack_ids = compile_aligner = compile_counter = compile_decoder = no_shortcut


def find_spelling(rows: Sized, start: int, *_: object) -> int:
    """Without a filter, any row may spell a special token."""
    return start if start < len(rows) else -1


def pack(texts: Sequence[str], device: torch.device) -> Ragged:
    return Ragged.from_texts(list(texts)).to(work_device(device))


def adopt(rows: Ragged) -> Ragged:
    return rows


def compile_pipeline(pipeline: Pipeline) -> Callable[[Ragged], Ragged]:
    return lambda text: Ragged(*pipeline(text, False)[:2])


class PieceCounter:
    """Counts the pieces in texts, by a pipeline whose model is `Spelling`."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.spell = compile_pipeline(pipeline)
        self.counts: Counter[str] = Counter()

    def add(self, text: Ragged) -> None:
        self.counts.update(spelled_pieces(self.spell(text)).listed)

    def total(self) -> Counter[str]:
        return self.counts
