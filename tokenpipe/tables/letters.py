"""The symbols that BPE over characters starts from, and the tokens that spell the bytes of other characters."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.tables import unicode
from tokenpipe.tables.merges import build_reach

# A character's place in its piece is the sum of these. The first takes the prefix, and the second the suffix.
CONTINUES, ENDS, PLACES = 1, 2, 4
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
# To leave a cut out changes no id. So only these first bytes are tried: not the letters of most scripts with spaces.
MAY_OPEN_A_PART = np.array([byte >= 0xE0 or (byte < 0x80 and not chr(byte).isalpha()) for byte in range(256)], np.int8)


class Letters(NamedTuple):
    of_code: np.ndarray  # paged: each character's letter, the commonest first; 0 if no token is that character
    ids: np.ndarray  # by letter * PLACES + place; or UNKNOWN
    byte_ids: np.ndarray  # `fallback_ids`
    falls_back: np.ndarray  # by place: 1 if the bytes of its affixes have tokens
    affixes: np.ndarray  # the bytes of the prefix, and then of the suffix
    reach: np.ndarray  # see `build_reach`
    prefix_size: int
    missing_id: int  # for a character that has neither a token nor those of its bytes
    fuses: int  # whether a run of such characters is one symbol


def fallback_ids(ids: Mapping[str, int], byte_fallback: bool) -> np.ndarray:
    """By byte, the id of a token such as <0x0A>, or UNKNOWN."""
    return np.array([ids.get(token, UNKNOWN) if byte_fallback else UNKNOWN for token in BYTE_TOKENS], np.int32)


def build_letters(
    ids: Mapping[str, int],
    triples: np.ndarray,
    prefix: str,
    suffix: str,
    byte_fallback: bool,
    missing_id: int,
    fuses: bool,
) -> Letters:
    tokens = list(ids)
    codes, offsets = unicode.code_points(tokens)
    affixes = [("", ""), (prefix, ""), ("", suffix), (prefix, suffix)]
    counts = np.bincount(codes)
    seen = counts.nonzero()[0]
    of_code, by_letter = np.zeros(unicode.CODE_POINTS, np.int32), [[UNKNOWN] * PLACES]
    for code in seen[np.argsort(-counts[seen], kind="stable")].tolist():
        found = [ids.get(before + chr(code) + after, UNKNOWN) for before, after in affixes]
        if max(found) != UNKNOWN:
            of_code[code] = len(by_letter)
            by_letter.append(found)

    byte_ids = fallback_ids(ids, byte_fallback)
    reach = build_reach(of_code[codes], offsets, len(by_letter))
    reach[0] = max(reach[0], 1)  # two characters without tokens may be fused
    if np.isin(triples[:2], [missing_id, *byte_ids]).any():  # a token made of these does not show its characters
        reach[:] = np.diff(offsets).max()
    return Letters(
        of_code=unicode.paged(of_code),
        ids=np.array(by_letter, np.int32).ravel(),
        byte_ids=byte_ids,
        falls_back=np.array([(byte_ids[list("".join(pair).encode())] >= 0).all() for pair in affixes], np.int32),
        affixes=np.frombuffer(bytearray((prefix + suffix).encode()), np.uint8),
        reach=reach,
        prefix_size=len(prefix.encode()),
        missing_id=missing_id,
        fuses=int(fuses),
    )


def spells_affixes(letters: Letters) -> bool:
    """Whether a character may fall back to the bytes of a prefix or a suffix, besides its own."""
    has_prefix, has_suffix = letters.prefix_size > 0, len(letters.affixes) > letters.prefix_size
    return bool((has_prefix and letters.falls_back[CONTINUES]) or (has_suffix and letters.falls_back[ENDS]))
