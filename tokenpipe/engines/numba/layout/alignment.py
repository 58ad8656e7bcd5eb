"""The kernel of `layout.alignment` and `stages.trimming`.

A model's kernel gives only ids. Laying the tokens' sizes along their segment tells where each one lies, and the
origins there tell its characters. Where the sizes do not add up, the row is left to the definition.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
import torch

from tokenpipe.core.ids import ROW
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba.array_ragged import ArrayRagged, Arrays
from tokenpipe.engines.numba.chunks import Encoded
from tokenpipe.engines.numba.pipeline import CompiledPipeline
from tokenpipe.engines.numba.program import BYTES, LONGS, POSITIONS, SEGMENTS, Program
from tokenpipe.engines.numba.segments import Segments, span
from tokenpipe.engines.numba.utf8 import read_character, read_paged
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.layout.alignment import Alignment
from tokenpipe.stages.models.sizes import BYTE_OF_RUN, CHARACTER, REST, TokenSizes
from tokenpipe.stages.trimming import Trimmer, Trims
from tokenpipe.tables.literals import SPACE


class SizesDiffer(Exception):
    pass


class Aligner(NamedTuple):
    pipeline: CompiledPipeline
    program: Program
    definition: Callable[[Ragged], Alignment | None]

    def __call__(self, text: ArrayRagged) -> Alignment | None:
        """None if the definition gives that."""
        whole = self._by_kernel(text)
        return self._in_parts(text) if whole is None else whole

    def _by_kernel(self, text: ArrayRagged) -> Alignment | None:
        try:
            ids, offsets, spans, words = self.pipeline.encode(text, self.program)
        except SizesDiffer:
            return None
        count = offsets.item(-1)
        spans, words = spans[: 2 * count].reshape(count, 2), words[:count]
        return Alignment(ArrayRagged(ids, offsets), torch.from_numpy(spans), torch.from_numpy(words))

    def _in_parts(self, text: ArrayRagged) -> Alignment | None:
        """Halve the batch until the rows are found that need the definition, which takes them together."""
        values, offsets = text.arrays
        parts, rows, hard_rows, ranges = [], list[int](), [], [(0, len(text))]
        while ranges:
            start, end = ranges.pop()
            some = ArrayRagged(values[offsets[start] :], offsets[start : end + 1] - offsets[start])
            if (part := self._by_kernel(some)) is not None:
                parts.append(part)
                rows += range(start, end)
            elif end - start == 1:
                hard_rows.append(start)
            else:
                ranges += [((start + end) // 2, end), (start, (start + end) // 2)]
        at, hard_offsets = _places(offsets, np.array(hard_rows, np.int64))
        if (rest := self.definition(Ragged(torch.from_numpy(values[at]), torch.from_numpy(hard_offsets)))) is None:
            return None
        parts.append(rest)
        bounds = np.pad(torch.cat([part.ids.lengths() for part in parts]).cumsum(0).numpy(), (1, 0))
        at, id_offsets = _places(bounds, np.argsort(rows + hard_rows))
        ids = np.concatenate([part.ids.values.numpy() for part in parts])[at].astype(self.pipeline.bindings[-1].dtype)
        spans, words = torch.cat([part.spans for part in parts]), torch.cat([part.words for part in parts])
        return Alignment(ArrayRagged(ids, id_offsets), spans[torch.from_numpy(at)], words[torch.from_numpy(at)])


def _places(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of these rows' values, and the offsets that the rows have when taken in this order."""
    lengths = np.diff(offsets)[rows]
    bounds = np.pad(lengths.cumsum(dtype=np.int64), (1, 0))
    return np.arange(bounds[-1], dtype=np.int64) + np.repeat(offsets[rows] - bounds[:-1], lengths), bounds


def compile_aligner(
    encode: Any, sizes: TokenSizes, trimmer: Trimmer | None, definition: Callable[[Ragged], Alignment | None]
) -> Aligner | None:
    if not isinstance(encode, CompiledPipeline):
        return None
    encoded = numba.types.NamedTuple([numba.typeof(np.empty(0, encode.bindings[-1].dtype)), *[LONGS] * 3], Encoded)
    signature = numba.none, SEGMENTS, POSITIONS, numba.types.Tuple([BYTES, LONGS]), encoded
    calls: list[Any] = [
        (_align, (sizes.by_place, sizes.openings, int(sizes.each_is_a_word), int(sizes.may_end_early)), signature)
    ]
    if trimmer is not None:
        calls.append((_trim, (trimmer.trims, int(trimmer.keeps_prefix)), signature))
    return Aligner(encode, Program(*calls), definition)


@stage_kernel
def _align(tables: Any, segments: Segments, bounds: np.ndarray, _: Arrays, encoded: Encoded) -> None:
    sizes, openings, each_is_a_word, may_end_early = tables[0]
    ids, offsets, spans, words = encoded
    anchors, settled, origins = segments.anchors, segments.settled, segments.origins
    token, word = offsets[0], -1
    for anchor in range(1, len(anchors)):
        for segment in range(anchors[anchor - 1], anchors[anchor]):
            at, end = span(segments, segment)
            first, after = token, token + np.int64(bounds[segment + 1]) - np.int64(bounds[segment])
            word += first == after and end > at  # all of it was dropped, and it still counts
            while token < after:
                size, count = _size_of(sizes, ids, token, first, after), 1
                if size == CHARACTER:
                    size = read_character(segments.values, at)[1]
                elif size == BYTE_OF_RUN:
                    while token + count < after and _size_of(sizes, ids, token + count, first, after) == BYTE_OF_RUN:
                        count += 1
                    size = count
                elif size == REST and token + 1 < after and ids[token + 1] >= 0 and openings[ids[token + 1]] >= 0:
                    size = _size_before(segments.values, at, end, openings[ids[token + 1]])
                elif size == REST:
                    size = end - at - _size_after(sizes, ids, token, first, after)
                if not 0 < size <= end - at or (token + count == after and at + size < end and not may_end_early):
                    raise SizesDiffer
                word += (token == first) | each_is_a_word
                for each in range(token, token + count):
                    _record(spans, words, each, origins[np.uint64(at)], origins[np.uint64(at + size - 1)], word)
                token, at = token + count, at + size
        if len(settled) == 0 or settled[anchor] == ROW:
            word = -1
        elif settled[anchor] >= 0:
            _record(spans, words, token, segments.spans[2 * anchor], segments.spans[2 * anchor + 1], word + 1)
            token, word = token + 1, word + 1


@inline
def _size_of(sizes: np.ndarray, ids: np.ndarray, token: int, first: int, after: int) -> int:
    token_id = np.int64(ids[np.uint64(token)])
    if token_id < 0:
        raise SizesDiffer
    return np.int64(sizes[np.uint64(4 * token_id + 2 * (token > first) + (token + 1 < after))])  # type: ignore[return-value]


@inline
def _size_before(values: np.ndarray, start: int, end: int, character: int) -> int:
    at = start
    while at < end:
        code, size = read_character(values, at)
        if code == character:
            break
        at += size
    return at - start


@inline
def _size_after(sizes: np.ndarray, ids: np.ndarray, token: int, first: int, after: int) -> int:
    total = 0
    for later in range(token + 1, after):
        size = _size_of(sizes, ids, later, first, after)
        if size <= 0:
            raise SizesDiffer
        total += size
    return total


@inline
def _record(spans: np.ndarray, words: np.ndarray, token: int, first: int, last: int, word: int) -> None:
    spans[np.uint64(2 * token)], spans[np.uint64(2 * token + 1)] = max(first, ~first), max(last + 1, ~last)
    words[np.uint64(token)] = word


@stage_kernel
def _trim(tables: Any, segments: Segments, bounds: np.ndarray, text: Arrays, encoded: Encoded) -> None:
    (trims, keeps_prefix), (values, text_offsets), (ids, offsets, spans, _) = tables[0], text, encoded
    for row in range(len(offsets) - 1):
        at, character = text_offsets[row], 0
        for token in range(offsets[row], offsets[row + 1]):
            start, end = spans[2 * token], spans[2 * token + 1]
            before, after = trims.leading[ids[token]], trims.trailing[ids[token]]
            if trims.is_added[ids[token]]:
                while character < start:
                    at, character = at + read_character(values, at)[1], character + 1
                before, after = _spaces_around(trims, values, at, end - start)
            start = min(start + before * (not (keeps_prefix and start == 0 and before == 1)), end)
            spans[2 * token], spans[2 * token + 1] = start, max(end - after, start) if end >= after else end


@inline
def _spaces_around(trims: Trims, values: np.ndarray, at: int, characters: int) -> tuple[int, int]:
    before = after = 0
    for index in range(characters):
        code, size = read_character(values, at)
        is_space = read_paged(trims.neighbours, code) == SPACE
        before, after, at = before + (is_space and before == index), (after + 1) * is_space, at + size
    return before, after
