"""From strings to padded tensors with all that follows from the options worked out beforehand.

For short texts, Python's overhead exceeds the kernels' time. So this calls the usual kernels directly, on buffers
that a workspace keeps. Whatever needs more than that, such as an error, is left to the steps one by one.
"""

from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import intrinsic

from tokenpipe.engines.numba import memory
from tokenpipe.engines.numba.array_ragged import NUMPY_TYPES, SLACK
from tokenpipe.engines.numba.chunks import Encoded, run_program
from tokenpipe.engines.numba.layout.alignment import Aligner
from tokenpipe.engines.numba.layout.ragged_ops import any_negative
from tokenpipe.engines.numba.layout.template import PAIR, find_longest_row, frame_of, write_matrix
from tokenpipe.engines.numba.pipeline import NO_ALIGNER, CompiledPipeline, Workspace
from tokenpipe.engines.numba.program import LONGS, Program, address_of, call_at, try_at
from tokenpipe.engines.numba.spellings import find_in_bytes
from tokenpipe.engines.numba.strings import STR, open_rows, write_utf8
from tokenpipe.engines.plan import Declined, FusedPlan
from tokenpipe.jit.compiler import entry_for, fixed_kernel, stage_kernel
from tokenpipe.jit.intrinsics import I64, view
from tokenpipe.layout.batch import Matrices
from tokenpipe.layout.options import long_row_size, row_limit
from tokenpipe.layout.padding import padded_width
from tokenpipe.layout.template import added_count
from tokenpipe.tables.spellings import SIZE

MOST_BYTES, MOST_ROWS = 1 << 18, 1 << 10
FEW_BYTES = 1 << 13  # which take less time than the steps one by one
FEW_CELLS = memory.SMALLEST // PAIR.itemsize
DECLINED = -1
ENCODE_STRINGS = *[numba.int64] * 3, LONGS
MASK = np.dtype(np.bool_)


def fuse(encode: Any, aligner: Aligner | None, matrices: Matrices, declined: Declined) -> FusedPlan | None:
    options = matrices.options
    has_room = all(added_count(matrix.template) <= row_limit(options) for matrix in matrices.each)
    if not (isinstance(encode, CompiledPipeline) and has_room) or (options.return_offsets and aligner is None):
        return None
    return Fusion(encode, aligner.program if aligner else NO_ALIGNER, matrices, declined).run


class Buffers:
    """A workspace's text and ids, and the kernel that fills them."""

    def __init__(self, workspace: Workspace, aligner: Program) -> None:
        strings = np.empty((MOST_ROWS, 3), np.int64)
        text = np.empty(MOST_BYTES + SLACK, np.uint8), np.empty(MOST_ROWS + 1, np.int64)
        encoded = workspace.new_encoded(2 * MOST_BYTES, np.empty(MOST_ROWS + 1, np.int64), aligner)
        programs = workspace.program.addresses, aligner.addresses, int(workspace.needs_origins)
        run = *programs, text, 0, workspace.scratch, encoded
        writer = address_of(write_utf8, tuple(map(numba.typeof, (strings, *text))))
        runner = address_of(run_program, tuple(map(numba.typeof, run)))
        self._program = Program((_encode_strings, (writer, runner, STR, strings, run), ENCODE_STRINGS))
        self.kernel, self.tables = self._program.addresses[0].tolist()
        self.offsets = encoded.offsets
        self.sources = {"ids": encoded.ids, "spans": encoded.spans.view(PAIR), "words": encoded.words}


class Fusion:
    def __init__(self, pipeline: CompiledPipeline, aligner: Program, matrices: Matrices, declined: Declined) -> None:
        options = self.options = matrices.options
        self.pipeline, self.aligner, self.declined = pipeline, aligner, declined  # which keeps its table alive
        limit, refuses = row_limit(options), options.truncation == "error"
        self.most, self.most_cells = limit if refuses else 1 << 62, options.max_batch_tokens
        self.left = options.padding_side == "left"
        self.widens = options.padding != "longest" or options.pad_to_multiple_of is not None
        self.outputs = []
        for key, template, fill, dtype, source in matrices.each:
            frame = frame_of(template, 1 << 62 if refuses else limit, options.truncation == "left")
            kind = PAIR if source == "spans" else NUMPY_TYPES[dtype]
            rows = np.empty(0, pipeline.bindings[-1].dtype if source == "ids" else kind), frame
            examples = np.empty((0, 0), kind), np.empty((0, 0), np.bool_)
            write = entry_for(write_matrix, *rows, *rows, frame, fill, self.left, *examples)
            self.outputs.append((key, source, write, frame, fill, kind))
        long_row = min(long_row_size(options), MOST_BYTES)  # the steps tokenize only the heads of such rows
        spellings = 0 if declined.spellings is None else declined.spellings.ctypes.data
        self.settings = np.array([long_row, declined.unknown, spellings, declined.mask, *self.outputs[0][3]], np.int64)

    def run(self, texts: list[str], convert: Any = torch.from_numpy) -> dict[str, Any] | None:
        rows = tuple(texts)  # which no other thread can change
        if (count := len(rows)) > MOST_ROWS:
            return None
        workspace = self.pipeline.take_workspace()
        try:
            buffers = workspace.fused.get(self.aligner)
            if buffers is None:
                buffers = workspace.fused[self.aligner] = Buffers(workspace, self.aligner)
            longest = _call(buffers.kernel, buffers.tables, id(rows), count, self.settings)
            width = padded_width(longest, self.options) if self.widens else longest
            cells = (count or 1) * width
            if not DECLINED < longest <= self.most or cells > self.most_cells:
                return None

            empty: Any = np.empty if cells < FEW_CELLS else memory.matrix
            shape, offsets = (count, width), buffers.offsets
            mask = empty(shape, MASK)
            batch = {"input_ids": None, "attention_mask": None}  # in this order
            for key, source, write, frame, fill, kind in self.outputs:
                matrix, values = empty(shape, kind), buffers.sources[source]
                write(values, offsets, values, offsets, frame, fill, self.left, matrix, mask)
                batch[key] = convert(matrix.view(np.int64).reshape(count, width, 2) if kind is PAIR else matrix)
            batch["attention_mask"] = convert(mask)
            return batch
        finally:
            self.pipeline.idle.append(workspace)


@partial(fixed_kernel, nogil=False)
def _call(address: int, tables: int, texts: int, count: int, settings: np.ndarray) -> int:
    """Each array that Python passes takes time, so the buffers go by one address."""
    return call_at(address, count, (tables, texts, count, settings))


@stage_kernel
def _encode_strings(tables: Any, texts: int, count: int, settings: np.ndarray) -> int:
    """Returns the length of the longest row, or DECLINED."""
    long_row, meets_unknown, spellings, with_mask, frame = (
        settings[0],
        settings[1],
        settings[2],
        settings[3],
        settings[4:],
    )
    writer, runner, string_type, strings, (program, aligner, needs_origins, text, row, scratch, encoded) = tables[0]
    strings, values, offsets = strings[:count], text[0], text[1][: count + 1]
    if not open_rows(texts, string_type, strings, offsets):
        return DECLINED
    if offsets[count] > min(MOST_BYTES, count * long_row + FEW_BYTES):
        return DECLINED
    if not call_at(writer, np.bool_(False), (strings, values, offsets)):
        return DECLINED
    if spellings and find_in_bytes(values, offsets, 0, view(spellings, SIZE, np.int32), with_mask != 0) >= 0:
        return DECLINED
    encoded = Encoded(encoded.ids, encoded.offsets[: count + 1], encoded.spans, encoded.words)
    thread = _release_gil()
    done = try_at(
        runner, np.int64(DECLINED), (program, aligner, needs_origins, (values, offsets), row, scratch, encoded)
    )
    _acquire_gil(thread)
    if done < count or (meets_unknown and any_negative(encoded.ids, encoded.offsets)):
        return DECLINED
    return find_longest_row(encoded.offsets, encoded.offsets, frame)[0]


@intrinsic
def _release_gil(_: Any) -> Any:
    def build(context: Any, builder: Any, *_: Any) -> Any:
        return builder.ptrtoint(context.get_python_api(builder).save_thread(), I64)

    return numba.int64(), build


@intrinsic
def _acquire_gil(_: Any, thread: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        python = context.get_python_api(builder)
        python.restore_thread(builder.inttoptr(values[0], python.voidptr))

    return numba.none(numba.int64), build
