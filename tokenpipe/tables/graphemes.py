"""Which characters belong to one grapheme cluster, by the rules of Unicode's UAX #29.

The rule that pairs flags is left out: `Precompiled` cares only for clusters of up to five bytes, and a flag has eight.
"""

from functools import cache

import numpy as np
from torch import Tensor

from tokenpipe.tables import unicode

# A character offers some bonds to the next one, and accepts some from the one before. One in common joins them.
_NEWLINE, _MARK, _PREFIX, _LEADING_JAMO, _VOWEL_JAMO, _TRAILING_JAMO = (1 << bit for bit in range(6))
_OFFERS = 6  # the shift of the offers, above what it accepts

# Two pictographs are joined across extending characters, of which the last and no other is the joiner.
PICTOGRAPH, PICTOGRAPH_EXTEND, JOINER = 1 << 12, 1 << 13, 1 << 14
# Two consonants of an Indic script are joined across extending characters, of which one is a link.
CONSONANT, CONSONANT_EXTEND, LINK = 1 << 15, 1 << 16, 1 << 17


def bonded(before: Tensor, after: Tensor) -> Tensor:
    """Whether two neighbours are joined whatever comes before them. Serves tensors and scalars alike."""
    return ((before >> 6) & after & 63) != 0


@cache
def grapheme_kinds() -> np.ndarray:
    """Paged."""
    kinds = np.zeros(unicode.CODE_POINTS, np.int32)
    kinds[~unicode.members("steps", "grapheme_control")] = (_MARK << _OFFERS) | _PREFIX
    for name, bits in {
        "grapheme_attached": _MARK,
        "grapheme_prepended": _PREFIX << _OFFERS,
        "pictograph": PICTOGRAPH,
        "pictograph_extend": PICTOGRAPH_EXTEND,
        "consonant": CONSONANT,
        "consonant_extend": CONSONANT_EXTEND,
        "consonant_link": LINK,
    }.items():
        kinds[unicode.members("steps", name)] |= bits
    kinds[0x200D] |= JOINER | PICTOGRAPH_EXTEND
    kinds[ord("\r")], kinds[ord("\n")] = _NEWLINE << _OFFERS, _NEWLINE

    open_syllables = np.arange(0xAC00, 0xD7A4, 28, dtype=np.int64)
    for codes, accepts, offers in [
        (np.r_[0x1100:0x1160, 0xA960:0xA97D], _LEADING_JAMO, _LEADING_JAMO),
        (np.r_[0x1160:0x11A8, 0xD7B0:0xD7C7], _LEADING_JAMO | _VOWEL_JAMO, _VOWEL_JAMO | _TRAILING_JAMO),
        (np.r_[0x11A8:0x1200, 0xD7CB:0xD7FC], _TRAILING_JAMO, _TRAILING_JAMO),
        (np.r_[0xAC00:0xD7A4], _LEADING_JAMO, _TRAILING_JAMO),
        (open_syllables, _LEADING_JAMO, _VOWEL_JAMO),
    ]:
        kinds[codes] |= accepts | (offers << _OFFERS)
    return unicode.paged(kinds)
