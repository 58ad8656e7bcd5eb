"""Run a pipeline's kernels in one call from Python, a chunk of rows at a time so that all stays in the cache.

Each kernel is compiled by itself, and all have one of two signatures. So a pipeline is only a list of addresses, of
each kernel and of its tables, and no combination of stages has to be compiled.

    a stage:  (tables, segments, scratch) -> segments
    a model:  (tables, segments, scratch, ids, bounds), which fills in the ids and the bounds of each segment's

`tables` is a pointer, which the kernel reads as `tables[0]`.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tokenpipe.core.ids import ROW
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines import definitions
from tokenpipe.engines.numba.jit import inline, kernel
from tokenpipe.engines.numba.memo import new_memo
from tokenpipe.engines.numba.rows import SLACK, ArrayRagged, Arrays, adopt
from tokenpipe.engines.numba.scratch import OutOfScratch, new_scratch, reset, take
from tokenpipe.engines.numba.segments import MOST_BYTES, TOO_LONG, Segments, text_size
from tokenpipe.engines.numba.stages.kernels import KERNELS, Binding
from tokenpipe.engines.numba.threads import for_spans, thread_count
from tokenpipe.stages.pipeline import Pipeline

CHUNK_BYTES = 1 << 15
SCRATCH_BYTES = 1 << 23
BYTES_WORTH_A_THREAD = 1 << 18
BUFFER_BYTES, BUFFER_ROWS = 1 << 18, 1 << 10  # what a fused plan can take

_POSITIONS, _SCRATCH, _LONGS = types.uint32[::1], types.int64[::1], types.int64[::1]
_SEGMENTS = types.NamedTuple([types.uint8[::1], _POSITIONS, _POSITIONS, _LONGS, types.int32[::1], _LONGS], Segments)


def compile_pipeline(pipeline: Pipeline) -> Callable[[Any], Ragged]:
    stages = [*pipeline.stages, pipeline.model]
    if all(type(stage) in KERNELS for stage in stages):
        return CompiledPipeline([KERNELS[type(stage)](stage) for stage in stages], pipeline.needs_origins)
    definition = definitions.compile_pipeline(pipeline)
    return lambda text: adopt(definition(text))


class CompiledPipeline:
    def __init__(self, bindings: list[Binding], with_origins: bool) -> None:
        self.bindings, self.with_origins = bindings, with_origins
        # A call takes a workspace out and puts it back. So no two threads share one, and a fork copies none in use.
        self.idle: list[Workspace] = []

    def __call__(self, text: ArrayRagged) -> Ragged:
        values, offsets = text.arrays
        size = offsets.item(-1)
        if size < 2 * BYTES_WORTH_A_THREAD or (threads := thread_count(size, BYTES_WORTH_A_THREAD)) == 1:
            return ArrayRagged(*self._encode(values, offsets, size))

        def encode_rows(start: int, end: int) -> Arrays:
            return self._encode(values, offsets[start : end + 1], offsets[end] - offsets[start])

        shares = np.searchsorted(offsets, np.arange(threads) * (size // threads))
        parts = for_spans(encode_rows, [*shares, len(offsets) - 1])
        lengths = np.concatenate([[0], *(np.diff(bounds) for _, bounds in parts)])
        return ArrayRagged(np.concatenate([ids[: bounds[-1]] for ids, bounds in parts]), lengths.cumsum())

    def take_workspace(self) -> "Workspace":
        try:
            return self.idle.pop()
        except IndexError:
            return Workspace(self.bindings, self.with_origins)

    def _encode(self, values: np.ndarray, offsets: np.ndarray, size: int) -> Arrays:
        workspace = self.take_workspace()
        ids = workspace.run(workspace.program, values, offsets, size)
        self.idle.append(workspace)
        return ids


class Workspace:
    """What one thread needs to run a pipeline: the addresses, scratch memory, and a memo if the model has one."""

    def __init__(self, bindings: list[Binding], with_origins: bool) -> None:
        *stages, model = bindings
        self.dtype, self.scratch = model.dtype, new_scratch(SCRATCH_BYTES)
        self.tables = [stage.tables for stage in stages]
        self.tables.append(model.tables if model.likely is None else (model.tables, new_memo()))
        self.structs = [np.array(_words_of(tables), np.int64) for tables in self.tables]
        signatures: list[tuple[Any, ...]] = [(_SEGMENTS, _SEGMENTS, _SCRATCH)] * len(stages)
        signatures.append((types.none, _SEGMENTS, _SCRATCH, numba.typeof(np.empty(0, model.dtype)), _POSITIONS))
        self.program = np.array(
            [
                [_address_of(binding.kernel, tables, *signature), struct.ctypes.data, with_origins]
                for binding, tables, signature, struct in zip(
                    bindings, self.tables, signatures, self.structs, strict=True
                )
            ]
        )
        text = np.empty(BUFFER_BYTES + SLACK, np.uint8), np.empty(BUFFER_ROWS + 1, np.int64)
        ids = np.empty(2 * BUFFER_BYTES, model.dtype), np.empty(BUFFER_ROWS + 1, np.int64)
        self.buffers: dict[int, tuple[np.ndarray, ...]] = {BUFFER_ROWS: (*text, *ids)}
        if model.likely is not None:
            self.run(self.program[-1:], *model.likely, model.likely[1][-1])

    def buffers_for(self, rows: int) -> tuple[np.ndarray, ...]:
        """The values and offsets of a text, and of its ids. All sizes share their memory."""
        values, offsets, ids, bounds = self.buffers[BUFFER_ROWS]
        return self.buffers.setdefault(rows, (values, offsets[: rows + 1], ids, bounds[: rows + 1]))

    def run(self, program: np.ndarray, values: np.ndarray, offsets: np.ndarray, size: int) -> Arrays:
        ids: np.ndarray = np.empty(size + 2 * len(offsets) + SLACK, self.dtype)
        id_offsets, scratch, row = np.empty(len(offsets), np.int64), self.scratch, 0
        while True:
            try:
                row = run_program(program, values, offsets, row, scratch, ids, id_offsets)
            except OutOfScratch:  # a long row
                scratch, row = new_scratch(max(2 * scratch.nbytes, 16 * int(np.diff(offsets).max()))), id_offsets[-1]
                continue
            if row == len(offsets) - 1:
                return ids, id_offsets
            done, ids = ids[: id_offsets[row]], np.empty(2 * len(ids), self.dtype)  # a normalizer made the text grow
            ids[: len(done)] = done


def _words_of(tables: Any) -> list[int]:
    """Arrays, ints and tuples of these, laid out as Numba holds them in memory."""
    if isinstance(tables, np.ndarray):
        return [0, 0, tables.size, tables.itemsize, tables.ctypes.data, *tables.shape, *tables.strides]
    if isinstance(tables, tuple):
        return [word for table in tables for word in _words_of(table)]
    if type(tables) is not int:
        raise TypeError(f"A kernel's tables are arrays, ints and tuples of these, not {type(tables).__name__}.")
    return [tables]


def _address_of(stage_kernel: Any, tables: Any, result: Any, *arguments: Any) -> int:
    signature = result(types.CPointer(numba.typeof(tables)), *arguments)
    stage_kernel.compile(signature)
    compiled = stage_kernel.overloads[signature.args]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def _call(_: Any, address: Any, result_like: Any, arguments: Any) -> Any:
    """Call the kernel at `address`, whose result has the type of `result_like`. Its errors are passed on."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = context.call_conv.get_function_type(result_like, arguments.types)
        function = builder.inttoptr(values[0], kind.as_pointer())
        given = cgutils.unpack_tuple(builder, values[2])
        status, result = context.call_conv.call_function(builder, function, result_like, arguments.types, given)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    return result_like(types.int64, result_like, arguments), build


@kernel
def run_program(
    program: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    row: int,
    scratch: np.ndarray,
    ids: np.ndarray,
    id_offsets: np.ndarray,
) -> int:
    """Encode from `row` on, until `ids` has no more room. Returns the first row that is not done.

    While it works, the last of the `id_offsets` holds that row too, for a caller that gets an error instead.
    """
    rows, model = len(offsets) - 1, len(program) - 1
    while row < rows:
        id_offsets[rows], id_offsets[0] = row, 0
        end = row + 1
        while end < rows and offsets[end + 1] - offsets[row] + 4 * (end - row) <= CHUNK_BYTES:
            end += 1
        segments = _segments_of(values, offsets[row : end + 1], program[0, 2], scratch)
        for stage in range(model):
            segments = _call(program[stage, 0], segments, (program[stage, 1], segments, scratch))

        # No token is shorter than a byte. The model leaves room before its ids, for the added tokens to go between.
        first = id_offsets[row] + len(segments.settled)
        if first + text_size(segments) + SLACK > len(ids):
            return row
        bounds = take(scratch, len(segments.starts), np.uint32)
        _call(program[model, 0], None, (program[model, 1], segments, scratch, ids[first:], bounds))
        _place_anchors(segments, bounds, first, ids, id_offsets[row:])
        row = end
    id_offsets[0] = 0
    return row


@inline
def _segments_of(values: np.ndarray, offsets: np.ndarray, with_origins: int, scratch: np.ndarray) -> Segments:
    if offsets[len(offsets) - 1] - offsets[0] > MOST_BYTES:
        raise ValueError(TOO_LONG)
    reset(scratch)
    bounds, anchors = take(scratch, len(offsets), np.uint32), take(scratch, len(offsets), np.int64)
    for row in range(len(offsets)):
        bounds[row], anchors[row] = offsets[row] - offsets[0], row
    origins = take(scratch, (offsets[len(offsets) - 1] - offsets[0] + 1) * with_origins, np.int64)
    for row in range((len(offsets) - 1) * with_origins):
        for at in range(offsets[row + 1] - offsets[row]):
            origins[bounds[row] + at] = at
    return Segments(values[offsets[0] :], bounds, bounds[1:], anchors, take(scratch, 0, np.int32), origins)


@inline
def _place_anchors(segments: Segments, bounds: np.ndarray, first: int, ids: np.ndarray, offsets: np.ndarray) -> None:
    """`stages.segments.tokens_of_rows`. The model's ids begin at `first`, and move down to `offsets[0]`."""
    anchors, settled = segments.anchors, segments.settled
    count, row = offsets[0], 0
    for anchor in range(1, len(anchors)):
        start, end = first + bounds[anchors[anchor - 1]], first + bounds[anchors[anchor]]
        if start != count:
            for index in range(end - start):
                ids[np.uint64(count + index)] = ids[np.uint64(start + index)]
        count += end - start
        if len(settled) == 0 or settled[anchor] == ROW:
            row += 1
            offsets[row] = count
        elif settled[anchor] >= 0:
            ids[count] = settled[anchor]
            count += 1
