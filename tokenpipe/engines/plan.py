"""Plans: what a call looks up and runs. A plan is made once, from parts that never change."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.definitions import no_shortcut
from tokenpipe.layout.alignment import Alignment
from tokenpipe.layout.batch import Matrices
from tokenpipe.layout.layout import Layout
from tokenpipe.stages.pipeline import Pipeline


class Declined(NamedTuple):
    """The batches that a fused plan leaves to the steps."""

    unknown: bool  # those with a token that the vocabulary lacks
    spellings: np.ndarray | None = None  # those with a row that this filter of `tables.spellings` does not pass
    mask: bool = False  # whether the filter looks for the mask token too


class FusedPlan(Protocol):
    def __call__(self, texts: list[str], convert: Any = ..., /) -> dict[str, Any] | None:
        """The matrices of these strings in one step, each passed through `convert`. None leaves them to the steps."""


class Engine(Protocol):
    """What an engine's module offers."""

    __name__: str

    def pack(self, texts: Sequence[str], device: torch.device, /) -> Ragged:
        """The strings' bytes, as the engine's own kind of rows."""

    def validate_text(self, text: Ragged, device: torch.device, /) -> Ragged:
        """The same for bytes from outside."""

    def adopt(self, rows: Ragged, /) -> Ragged:
        """Sound rows of numbers as the engine's own kind, so that its kernels lay them out."""

    def compile_pipeline(self, pipeline: Pipeline, /) -> Callable[[Ragged], Ragged]:
        """A function from the engine's rows of text to its rows of ids."""

    def find_spelling(self, rows: Any, start: int, table: Any, with_mask: bool, /) -> int:
        """The first row from `start` on that may spell a special token, or -1. See `tables.spellings`."""

    # Shortcuts. Each may return None, which leaves the work to the definitions.
    fuse: Callable[..., FusedPlan | None]
    hide_in_batch: Callable[..., Any]  # only for what `fuse` has made
    pack_ids: Callable[[Any], Ragged | None]
    compile_aligner: Callable[..., Callable[[Ragged], Alignment | None] | None]
    compile_counter: Callable[[Pipeline], Any]
    compile_decoder: Callable[..., Callable[[Ragged, bool], list[str]] | None]


class Plan:
    """A pipeline on one engine, under one set of call options."""

    def __init__(self, engine: Engine, pipeline: Pipeline, layout: Layout) -> None:
        self.engine, self.pipeline, self.layout = engine, pipeline, layout
        self.encode = compiled(engine, pipeline)

    def fused(self, aligner: Any, matrices: Matrices | None, declined: Declined) -> FusedPlan:
        return (matrices and self.engine.fuse(self.encode, aligner, matrices, declined)) or no_shortcut


def compiled(engine: Engine, pipeline: Pipeline) -> Callable[[Ragged], Ragged]:
    """Plans that differ only in their options share this, and with it the memo."""
    name = engine.__name__
    return pipeline.compiled.get(name) or pipeline.compiled.setdefault(name, engine.compile_pipeline(pipeline))
