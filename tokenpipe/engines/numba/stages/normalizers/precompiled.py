"""The kernels of `stages.normalizers.precompiled`. They pass in blocks over text that no rule can touch."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.segments import NewText, Segments, append, new_text, rewritten, span, text_size, trace
from tokenpipe.engines.numba.stages.lookup import find_longest
from tokenpipe.engines.numba.stages.normalizers.clusters import cluster_around
from tokenpipe.engines.numba.stages.normalizers.edits import aligned, keep
from tokenpipe.engines.numba.stages.pre_tokenizers.classes import next_classed
from tokenpipe.engines.numba.utf8 import continues, previous_character, read_character, read_paged
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.tables.precompiled import FOLLOWS, SHORT_CLUSTER, Rules


@stage_kernel
def rewrite_longest(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    (rules, symbols), values, total = tables[0], segments.values, text_size(segments)
    likely = next_classed(rules.classes, values, 0, total)
    if likely == total:
        return segments

    text, size = new_text(segments, total * rules.growth, scratch), 0
    for number in range(len(segments.ends)):
        done, end = span(segments, number)
        at = done  # no match begins between these two
        while likely < end:
            follows = read_paged(rules.classes.of_code, read_character(values, likely)[0]) & FOLLOWS
            at = previous_character(values, likely) if follows and likely > at else likely
            unit, length = 0, find_longest(symbols, values, at, end - at)[1]
            if length == 0:
                unit, length = _find_rule(rules, values, at, end, False)
            if unit:
                size = append(text, size, values, done, at)
                trace(text, size, rules.sizes[unit], at, 0)
                size, done = _put(text, size, rules, unit), at + length
            at += length if length else read_character(values, at)[1]
            likely = next_classed(rules.classes, values, at, total)
        size = text.bounds[number + 1] = append(text, size, values, done, end)
    return rewritten(segments, text, size)


@stage_kernel
def rewrite_clusters(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    (rules, graphemes), values, total = tables[0], segments.values, text_size(segments)
    likely = next_classed(rules.classes, values, 0, total)
    if likely == total:
        return segments

    text, size = new_text(segments, total * rules.growth, scratch), 0
    for number in range(len(segments.ends)):
        first, end = span(segments, number)
        done = first
        while likely < end:
            start, stop = cluster_around(graphemes, values, first, likely, end, SHORT_CLUSTER)
            unit = _find_rule(rules, values, start, stop, True)[0] if stop - start <= SHORT_CLUSTER else 0
            if not unit:
                start, stop = likely, likely + read_character(values, likely)[1]
                unit = _find_rule(rules, values, start, stop, True)[0]
            if unit:
                kept = keep(text, size, values, done, start)
                size, done = _put(text, kept, rules, unit), stop
                if len(text.sources):
                    _weigh(text, np.int64(text.bounds[number]), kept, size, values[start:stop])
            likely = next_classed(rules.classes, values, stop, total)
        size = text.bounds[number + 1] = keep(text, size, values, done, end)
    return aligned(segments, text, size)


@inline
def _find_rule(rules: Rules, values: np.ndarray, start: int, end: int, shortest: bool) -> tuple[int, int]:
    unit = found = length = 0
    for at in range(start, end):
        unit = rules.bases[unit] ^ np.int64(values[at])
        if rules.labels[unit] != values[at]:
            break
        if rules.starts[unit] >= 0 and (at + 1 == end or not continues(values, at + 1)):
            found, length = unit, at + 1 - start
            if shortest:
                break
    return found, length


@inline
def _put(text: NewText, size: int, rules: Rules, unit: int) -> int:
    for index in range(rules.sizes[unit]):
        text.values[size + index] = rules.pool[rules.starts[unit] + index]
    return size + rules.sizes[unit]


@inline
def _weigh(text: NewText, first: int, start: int, end: int, old: np.ndarray) -> None:
    """The new bytes from `start` to `end` replace `old`, in a segment that begins at `first`."""
    unused = 0
    for at in range(len(old)):
        unused += not continues(old, at)
    for at in range(start, end):
        text.sources[at] = unused > 0 and not continues(text.values, at)
        unused -= text.sources[at]
    if end > first:
        text.sources[previous_character(text.values, end)] += unused
