"""`stages.normalizers.clusters` for kernels. `table` is `grapheme_kinds`, and `first` the start of the segment."""

import numpy as np

from tokenpipe.engines.numba.utf8 import previous_character, read_character, read_paged
from tokenpipe.jit.compiler import inline
from tokenpipe.tables.graphemes import CONSONANT, CONSONANT_EXTEND, JOINER, LINK, PICTOGRAPH, PICTOGRAPH_EXTEND, bonded

_bonded = inline(bonded)


@inline
def cluster_around(table: np.ndarray, values: np.ndarray, first: int, at: int, end: int, most: int) -> tuple[int, int]:
    """The span of the cluster that holds the character at `at`. The search stops once it has more than `most` bytes."""
    start, stop = at, at + read_character(values, at)[1]
    while start > first and stop - start <= most and _is_joined(table, values, first, start):
        start = previous_character(values, start)
    while stop < end and stop - start <= most and _is_joined(table, values, first, stop):
        stop += read_character(values, stop)[1]
    return start, stop


@inline
def _is_joined(table: np.ndarray, values: np.ndarray, first: int, at: int) -> bool:
    here = read_paged(table, read_character(values, at)[0])
    at = previous_character(values, at)
    before = read_paged(table, read_character(values, at)[0])
    if _bonded(before, here):
        return True
    if here & CONSONANT:
        extending, link = CONSONANT_EXTEND, LINK
    elif here & PICTOGRAPH and before & JOINER:
        extending, link = PICTOGRAPH_EXTEND, JOINER
    else:
        return False
    links = 0
    while at > first and before & extending:
        links += (before & link) != 0
        at = previous_character(values, at)
        before = read_paged(table, read_character(values, at)[0])
    return (before & here & (CONSONANT | PICTOGRAPH)) != 0 and (links > 0 if link == LINK else links == 1)
