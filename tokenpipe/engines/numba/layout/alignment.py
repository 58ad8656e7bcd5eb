"""The kernel of `layout.alignment` and `stages.trimming`.

A model's kernel gives only ids. Laying the tokens' sizes along their segment tells where each one lies, and the
origins there tell its characters. Where the sizes do not add up, the call is left to the definition.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
import torch

from tokenpipe.core.ids import ROW
from tokenpipe.engines.numba.chunks import Encoded
from tokenpipe.engines.numba.jit import inline, stage_kernel
from tokenpipe.engines.numba.pipeline import CompiledPipeline
from tokenpipe.engines.numba.program import BYTES, LONGS, POSITIONS, SEGMENTS, Program
from tokenpipe.engines.numba.rows import ArrayRagged, Arrays
from tokenpipe.engines.numba.segments import Segments, span
from tokenpipe.engines.numba.utf8 import read_character, read_paged
from tokenpipe.layout.alignment import Alignment
from tokenpipe.stages.models.sizes import CHARACTER, REST, TokenSizes
from tokenpipe.stages.trimming import Trimmer, Trims
from tokenpipe.tables.literals import SPACE


class SizesDiffer(Exception):
    pass


class Aligner(NamedTuple):
    pipeline: CompiledPipeline
    program: Program

    def __call__(self, text: ArrayRagged) -> Alignment | None:
        try:
            ids, offsets, spans, words = self.pipeline.encode(text, self.program)
        except SizesDiffer:
            return None
        count = offsets.item(-1)
        spans, words = spans[: 2 * count].reshape(count, 2), words[:count]
        return Alignment(ArrayRagged(ids, offsets), torch.from_numpy(spans), torch.from_numpy(words))


def compile_aligner(encode: Any, sizes: TokenSizes, trimmer: Trimmer | None) -> Aligner | None:
    if not isinstance(encode, CompiledPipeline):
        return None
    encoded = numba.types.NamedTuple([numba.typeof(np.empty(0, encode.bindings[-1].dtype)), *[LONGS] * 3], Encoded)
    signature = numba.none, SEGMENTS, POSITIONS, numba.types.Tuple([BYTES, LONGS]), encoded
    calls: list[Any] = [(_align, (sizes.by_place, int(sizes.each_is_a_word)), signature)]
    if trimmer is not None:
        calls.append((_trim, (trimmer.trims, int(trimmer.keeps_prefix)), signature))
    return Aligner(encode, Program(*calls))


@stage_kernel
def _align(tables: Any, segments: Segments, bounds: np.ndarray, _: Arrays, encoded: Encoded) -> None:
    (sizes, each_is_a_word), (ids, offsets, spans, words) = tables[0], encoded
    anchors, settled, origins = segments.anchors, segments.settled, segments.origins
    token, word = offsets[0], -1
    for anchor in range(1, len(anchors)):
        for segment in range(anchors[anchor - 1], anchors[anchor]):
            at, end = span(segments, segment)
            first, after = token, token + np.int64(bounds[segment + 1]) - np.int64(bounds[segment])
            word += first == after and end > at  # all of it was dropped, and it still counts
            while token < after:
                size = _size_of(sizes, ids, token, first, after)
                if size == CHARACTER:
                    size = read_character(segments.values, at)[1]
                elif size == REST:
                    size = end - at - _size_after(sizes, ids, token, first, after)
                if not 0 < size <= end - at or (token + 1 == after and at + size < end):
                    raise SizesDiffer
                word += (token == first) | each_is_a_word
                _record(spans, words, token, origins[np.uint64(at)], origins[np.uint64(at + size - 1)], word)
                token, at = token + 1, at + size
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
