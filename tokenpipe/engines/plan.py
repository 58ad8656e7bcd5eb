"""Plans: what a call looks up and runs. A plan is made once, from parts that never change."""

from collections.abc import Callable
from typing import Any

from tokenpipe.core.ragged import Ragged
from tokenpipe.layout.batch import Matrices
from tokenpipe.layout.layout import Layout
from tokenpipe.stages.pipeline import Pipeline


class Plan:
    """A pipeline on one engine, under one set of call options."""

    def __init__(self, engine: Any, pipeline: Pipeline, layout: Layout) -> None:
        self.engine, self.layout = engine, layout
        self.encode = compiled(engine, pipeline)

    def fused(
        self, aligner: Any, matrices: Matrices | None, meets_unknown: bool
    ) -> Callable[..., dict[str, Any] | None]:
        """A function from a list of strings to these matrices, if the engine can do that in one step; else to None."""
        fuse = getattr(self.engine, "fuse", None)
        return (fuse and matrices and fuse(self.encode, aligner, matrices, meets_unknown)) or (lambda *_: None)


def compiled(engine: Any, pipeline: Pipeline) -> Callable[[Ragged], Ragged]:
    """Plans that differ only in their options share this, and with it the memo."""
    name = engine.__name__
    return pipeline.compiled.get(name) or pipeline.compiled.setdefault(name, engine.compile_pipeline(pipeline))
