"""A pipeline as a program of kernels, and the memory and threads that run it."""

import weakref
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Any

import numba
import numpy as np

from tokenpipe.core.ragged import Ragged
from tokenpipe.engines import definitions
from tokenpipe.engines.numba import memory
from tokenpipe.engines.numba.array_ragged import SLACK, ArrayRagged, Arrays, adopt
from tokenpipe.engines.numba.chunks import Encoded, run_program
from tokenpipe.engines.numba.memo import MemoIsFull, new_memo, new_window
from tokenpipe.engines.numba.program import LONGS, POSITIONS, SEGMENTS, STAGE, Program
from tokenpipe.engines.numba.scratch import OutOfScratch, new_scratch
from tokenpipe.engines.numba.stages.kernels import Binding, bindings_of
from tokenpipe.engines.numba.threads import falling_shares, share_out, thread_count
from tokenpipe.stages.models.sampling import draw_seed
from tokenpipe.stages.pipeline import Pipeline

SCRATCH_BYTES = 1 << 23
BYTES_WORTH_A_THREAD = 1 << 17

NO_ALIGNER = Program()
_NOTHING = np.empty(0, np.int64)


def compile_pipeline(pipeline: Pipeline) -> Callable[[Any], Ragged]:
    if bindings := bindings_of([*pipeline.stages, pipeline.model]):
        return CompiledPipeline(bindings, pipeline.needs_origins)
    definition = definitions.compile_pipeline(pipeline)
    return lambda text: adopt(definition(text))


class CompiledPipeline:
    def __init__(self, bindings: list[Binding], needs_origins: bool) -> None:
        self.bindings, self.needs_origins = bindings, needs_origins
        # A call takes a workspace out and puts it back. So no two threads share one, and a fork copies none in use.
        self.idle: list[Workspace] = []
        self.memo = None if bindings[-1].likely is None else new_memo()
        self.idle.append(workspace := Workspace(self))
        if (likely := bindings[-1].likely) is not None:
            workspace.encode(likely, NO_ALIGNER, first_stage=-1)

    def __call__(self, text: ArrayRagged) -> Ragged:
        return ArrayRagged(*self.encode(text, NO_ALIGNER)[:2])

    def encode(self, text: ArrayRagged, aligner: Program) -> Encoded:
        sizes, rows = text.byte_bounds, len(text)
        draws = self.bindings[-1].draws  # one after another, so that a seed gives the same tokens
        threads = 1 if draws else thread_count(sizes.item(-1), BYTES_WORTH_A_THREAD)
        bounds = [0, rows]
        if threads > 1:
            bounds = sorted({*np.searchsorted(sizes, falling_shares(sizes.item(-1), threads)).tolist(), rows})
        parts: dict[int, Encoded] = {}

        def work(spans: Iterator[tuple[int, int]]) -> None:
            workspace = self.take_workspace()
            try:
                if draws:
                    workspace.random_state[0] = draw_seed()
                for start, end in spans:
                    parts[start] = workspace.encode(text.share(start, end), aligner)
            finally:
                self.idle.append(workspace)

        share_out(work, pairwise(bounds), threads)
        return parts[0] if len(parts) == 1 else _joined([parts[start] for start in bounds[:-1]])

    def take_workspace(self) -> "Workspace":
        try:
            return self.idle.pop()
        except IndexError:
            return Workspace(self)


def _joined(parts: list[Encoded]) -> Encoded:
    counts = [part.offsets.item(-1) for part in parts]
    firsts = accumulate(counts, initial=0)
    offsets = np.concatenate([[0], *(part.offsets[1:] + first for part, first in zip(parts, firsts, strict=False))])
    ids = memory.concatenate([part.ids[:count] for part, count in zip(parts, counts, strict=True)])
    if len(parts[0].spans) == 0:
        return Encoded(ids, offsets, _NOTHING, _NOTHING)
    spans = memory.concatenate([part.spans[: 2 * count] for part, count in zip(parts, counts, strict=True)])
    words = memory.concatenate([part.words[:count] for part, count in zip(parts, counts, strict=True)])
    return Encoded(ids, offsets, spans, words)


class Workspace:
    """What one thread needs to run a pipeline: its program, and scratch memory."""

    def __init__(self, pipeline: CompiledPipeline) -> None:
        self._pipeline: Any = weakref.proxy(pipeline)  # which holds this workspace
        self.scratch, self.random_state = new_scratch(SCRATCH_BYTES), np.zeros(1, np.int64)
        self.dtype, self.needs_origins = pipeline.bindings[-1].dtype, pipeline.needs_origins
        self._link()

    def _link(self) -> None:
        """With the pipeline's present memo."""
        (*stages, model), self._memo = self._pipeline.bindings, self._pipeline.memo
        tables = model.tables if self._memo is None else (model.tables, (self._memo, new_window()))
        tables = (tables, self.random_state) if model.draws else tables
        signature = numba.none, SEGMENTS, LONGS, numba.typeof(np.empty(0, model.dtype)), POSITIONS
        self.program = Program(
            *[(each.kernel, each.tables, STAGE) for each in stages], (model.kernel, tables, signature)
        )
        self.fused: dict[Program, Any] = {}  # what fused plans keep here, for each aligner

    def _replace_memo(self) -> None:
        """If two threads do this at once, one keeps a memo of its own until that is full too."""
        if self._pipeline.memo is self._memo:
            self._pipeline.memo = new_memo()
            self._pipeline.idle.clear()  # they would keep the full one alive
        self._link()

    def new_encoded(self, count: int, offsets: np.ndarray, aligner: Program) -> Encoded:
        ids = memory.empty(count, self.dtype)
        if aligner is NO_ALIGNER:
            return Encoded(ids, offsets, _NOTHING, _NOTHING)
        return Encoded(ids, offsets, memory.empty(2 * count, np.int64), memory.empty(count, np.int64))

    def encode(self, text: Arrays, aligner: Program, first_stage: int = 0) -> Encoded:
        offsets, scratch, row = text[1], self.scratch, 0
        most = offsets.item(-1) - offsets.item(0) + 2 * len(offsets) + SLACK
        encoded = self.new_encoded(most, np.empty(len(offsets), np.int64), aligner)
        while True:
            program = self.program.addresses[first_stage:]
            try:
                row = run_program(program, aligner.addresses, int(self.needs_origins), text, row, scratch, encoded)
            except OutOfScratch:  # a long row
                scratch = new_scratch(max(2 * scratch.nbytes, 16 * int(np.diff(offsets).max())))
                row = encoded.offsets.item(-1)
                continue
            except MemoIsFull:
                self._replace_memo()
                row = encoded.offsets.item(-1)
                continue
            if row == len(offsets) - 1:
                return encoded
            # A normalizer made the text grow.
            done, count = encoded, encoded.offsets.item(row)
            encoded = self.new_encoded(2 * len(done.ids), done.offsets, aligner)
            encoded.ids[:count], encoded.words[:count] = done.ids[:count], done.words[:count]
            encoded.spans[: 2 * count] = done.spans[: 2 * count]
