"""A lexicon that can be asked for the longest string at a position."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tokenpipe.tables.lexicon import Lexicon, build_lexicon
from tokenpipe.tables.unicode import paged


class Prefixes(NamedTuple):
    lexicon: Lexicon
    longest: np.ndarray  # paged, by first byte << 8 | second byte: the largest size worth trying


def build_prefixes(ids: Mapping[bytes, int]) -> Prefixes:
    lexicon = build_lexicon(ids)
    real = lexicon.sizes > 0
    sizes, openings = lexicon.sizes[real], lexicon.chunks[lexicon.starts[real]]
    longest = np.zeros((256, 256), np.int32)
    longest[openings[sizes == 1] & 255] = 1
    np.maximum.at(longest, (openings & 255, (openings >> 8) & 255), sizes)
    return Prefixes(lexicon, paged(longest))
