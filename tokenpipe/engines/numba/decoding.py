"""The kernel of `stages.decoders.table`. It makes the strings too, a chunk of rows at a time, and so holds the GIL."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba.array_ragged import SLACK, Arrays, arrays
from tokenpipe.engines.numba.lists import set_string
from tokenpipe.engines.numba.program import STAGE, Program, run_stages
from tokenpipe.engines.numba.scratch import OutOfScratch, new_scratch, reset, take
from tokenpipe.engines.numba.segments import MOST_BYTES, TOO_LONG, Segments
from tokenpipe.engines.numba.stages.kernels import KERNELS
from tokenpipe.jit.compiler import fixed_kernel, inline
from tokenpipe.jit.intrinsics import copy, copy16
from tokenpipe.stages.decoders.table import DecodingTable
from tokenpipe.tables.token_kinds import SPECIAL

CHUNK_TOKENS = 1 << 12
SCRATCH_BYTES = 1 << 20
SKIPPABLE, UNUSED = 1, 2  # the role of any other token is 0


class Spellings(NamedTuple):
    pool: np.ndarray
    bounds: np.ndarray
    starts_by_place: np.ndarray
    roles: np.ndarray


def compile_decoder(table: DecodingTable) -> Callable[[Ragged, bool], list[str]] | None:
    if not all(type(stage) in KERNELS for stage in table.stages):
        return None
    bindings = [KERNELS[type(stage)](stage) for stage in table.stages]
    program = Program(*[(binding.kernel, binding.tables, STAGE) for binding in bindings])
    pool, bounds, used, kinds, _, starts_by_place = table.arrays
    roles = np.where(used[:-1], (kinds == SPECIAL) * SKIPPABLE, UNUSED).astype(np.uint8)
    tables = Spellings(np.pad(pool, (0, SLACK)), bounds.astype(np.int64), starts_by_place.astype(np.int64), roles)
    idle: list[np.ndarray] = []  # a call takes a block out and puts it back, since Python may have no GIL

    def decode(ids: Ragged, skip_special_tokens: bool) -> list[str]:
        values, offsets = arrays(ids)
        values, offsets = values.astype(np.int64, copy=False), offsets.astype(np.int64, copy=False)
        try:
            own_scratch = idle.pop()
        except IndexError:
            own_scratch = new_scratch(SCRATCH_BYTES)
        texts, scratch = [""] * (len(offsets) - 1), own_scratch
        while True:
            try:
                if not _decode(program.addresses, tables, (values, offsets), skip_special_tokens, scratch, id(texts)):
                    table.check(ids)
                idle.append(own_scratch)
                return texts
            except OutOfScratch:  # a long row
                scratch = new_scratch(max(2 * scratch.nbytes, 16 * int(np.diff(offsets).max())))

    return decode


@partial(fixed_kernel, nogil=False)
def _decode(
    program: np.ndarray, tables: Spellings, batch: Arrays, skips: bool, scratch: np.ndarray, texts: int
) -> bool:
    """Fill the list `texts`. Says whether each id has a token."""
    ids, offsets = batch
    row, rows = 0, len(offsets) - 1
    while row < rows:
        end = row + 1
        while end < rows and offsets[end + 1] - offsets[row] + end - row <= CHUNK_TOKENS:
            end += 1
        reset(scratch)
        spellings = take(scratch, offsets[end] - offsets[row], np.uint32)
        anchors = take(scratch, end - row + 1, np.int64)
        if not _choose_spellings(tables, (ids, offsets[row : end + 1]), skips, spellings, anchors):
            return False
        tokens = run_stages(program, _spelled(tables, spellings[: anchors[-1]], anchors, scratch), scratch)
        for number in range(end - row):
            start, stop = tokens.starts[tokens.anchors[number]], tokens.starts[tokens.anchors[number + 1]]
            set_string(texts, row + number, tokens.values[start:stop])
        row = end
    return True


@inline
def _choose_spellings(tables: Spellings, rows: Arrays, skips: bool, spellings: np.ndarray, anchors: np.ndarray) -> bool:
    (_, _, starts_by_place, roles), (ids, offsets) = tables, rows
    count = anchors[0] = 0
    inside = starts_by_place[3]
    for row in range(len(offsets) - 1):
        for index in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            token_id = np.uint64(ids[index])
            if token_id >= np.uint64(len(roles)) or roles[token_id] == UNUSED:
                return False
            spellings[np.uint64(count)] = ids[index] + inside
            count += 1 - (skips & (roles[token_id] == SKIPPABLE))
        first, anchors[row + 1] = anchors[row], count
        if count > first:
            spellings[first] += starts_by_place[np.int64(count > first + 1)] - inside
        if count > first + 1:
            spellings[count - 1] += starts_by_place[2] - inside
    return True


@inline
def _spelled(tables: Spellings, spellings: np.ndarray, anchors: np.ndarray, scratch: np.ndarray) -> Segments:
    pool, bounds, _, _ = tables
    starts, size = take(scratch, len(spellings) + 1, np.uint32), 0
    for token in range(len(spellings)):
        starts[token] = size
        size += bounds[spellings[token] + np.uint32(1)] - bounds[spellings[token]]
    if size > MOST_BYTES:
        raise ValueError(TOO_LONG)
    starts[-1], values = size, take(scratch, size + SLACK, np.uint8)
    for token in range(len(spellings)):
        at, start = np.int64(starts[token]), bounds[spellings[token]]
        copy16(values, at, pool, start)
        if starts[token + 1] - at > 16:
            copy(values, at, pool, start, starts[token + 1] - at)
    return Segments(values, starts, starts[1:], anchors, take(scratch, 0, np.int32), anchors[:0], anchors[:0])
