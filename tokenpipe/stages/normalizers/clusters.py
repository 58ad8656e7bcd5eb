"""Where grapheme clusters begin."""

import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.indexing import extend, marks, offsets_of, positions
from tokenpipe.core.ragged import Ragged
from tokenpipe.tables import graphemes


def opens_cluster(text: Ragged, table: Tensor) -> Tensor:
    """For each byte, and for the end. `table` is `grapheme_kinds`."""
    size = text.values.size(0)
    kinds, edges = extend(utf8.per_byte(table, text.values), 1, 1), marks(text.offsets, size + 1)
    before, here = kinds[:-1], kinds[1:]

    ends, joiners = _bridges(before, here, edges, graphemes.PICTOGRAPH, graphemes.PICTOGRAPH_EXTEND, graphemes.JOINER)
    pictographs = ends[positions((joiners == 3) & ((before[ends] & graphemes.JOINER) != 0))]  # a joiner has 3 bytes
    ends, links = _bridges(before, here, edges, graphemes.CONSONANT, graphemes.CONSONANT_EXTEND, graphemes.LINK)
    joined = graphemes.bonded(before, here) | marks(torch.cat([pictographs, ends[positions(links > 0)]]), size + 1)
    return edges | (extend(utf8.opens_character(text.values), 0, 1) & ~joined)


def _bridges(
    before: Tensor, here: Tensor, edges: Tensor, base: int, extending: int, link: int
) -> tuple[Tensor, Tensor]:
    """The end of each run of `extending` characters between two `base` ones, and the bytes of links in it."""
    inside = positions((here & extending) != 0)
    runs = extend(positions(((before[inside] & extending) == 0) | edges[inside]), 0, 1, inside.size(0))
    starts, ends = inside[runs[:-1]], inside[runs[1:] - 1] + 1
    links = offsets_of((here[inside] & link) != 0)[runs]
    between = positions(((before[starts] & here[ends] & base) != 0) & ~edges[starts])
    return ends[between], (links[1:] - links[:-1])[between]
