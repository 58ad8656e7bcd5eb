"""A lexicon that can be asked for the longest string at a position."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from tokenpipe.tables.lexicon import Lexicon
from tokenpipe.tables.unicode import paged


class Prefixes(NamedTuple):
    lexicon: Lexicon
    longest: np.ndarray  # paged, by first byte << 8 | second byte: the largest size worth trying
    longest_by_four: np.ndarray  # by `slot_of_four`: the same for sizes from 4 on, where 255 stands for any


def slot_of_four(opening: Tensor) -> Tensor:
    """A hash of the first four bytes in a chunk. Serves int64 tensors, arrays and scalars alike."""
    return (((opening & 0xFFFFFFFF) * 0x9E3779B1) >> 16) & 0xFFFF


def build_prefixes(lexicon: Lexicon) -> Prefixes:
    real = lexicon.sizes > 0
    sizes, openings = lexicon.sizes[real], lexicon.chunks[lexicon.starts[real]]
    longest = np.zeros((256, 256), np.int32)
    longest[openings[sizes == 1] & 255] = 1
    np.maximum.at(longest, (openings & 255, (openings >> 8) & 255), sizes)
    by_four = np.full(1 << 16, 3, np.uint8)
    np.maximum.at(by_four, slot_of_four(openings), sizes.clip(max=255).astype(np.uint8))
    return Prefixes(lexicon, paged(longest), by_four)
