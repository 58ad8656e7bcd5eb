"""Maps from a character to zero or more characters: all that normalising a text takes."""

import unicodedata
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tokenpipe.tables import unicode

LONGEST_REPLACEMENT = 16  # bytes; a kernel copies this many at once
SIZE_BITS = 5
CASED = 1
CASE_IGNORABLE = 2
CAPITAL_SIGMA = 0x3A3
# The pool opens with the final sigma, so that this entry names it.
FINAL_SIGMA = 2


class CharMap(NamedTuple):
    entries: np.ndarray  # paged: 0 for "unchanged", else position in the pool << SIZE_BITS | size
    pool: np.ndarray  # the replacements, in UTF-8
    of_byte: np.ndarray  # the shortcut: what an ASCII byte becomes if that is one byte, else DECODE
    casing: np.ndarray  # paged: CASED or CASE_IGNORABLE, for `str.lower`'s rule on a final sigma; or empty
    growth: int  # no text grows by more than this factor


def build_charmap(
    replacements: Mapping[str, str], final_sigma: bool = False, removed: Any = (), spaced: Any = ()
) -> CharMap:
    """`removed` and `spaced` list more code points, which may be many: to drop, and to put between spaces."""
    removed, spaced = np.asarray(removed, np.int64), np.asarray(spaced, np.int64)
    listed = list(map(str.encode, replacements.values()))
    with_spaces = np.pad(spaced[:, None], [(0, 0), (1, 1)], constant_values=ord(" ")).astype("<u4")
    pool = b"".join(["ς".encode(), with_spaces.tobytes().decode("utf-32-le").encode(), *listed])
    codes = np.concatenate([spaced, np.fromiter(map(ord, replacements), np.int64), removed])
    sizes = np.concatenate([_utf8_sizes(spaced) + 2, np.fromiter(map(len, listed), np.int64), 0 * removed])
    assert sizes.max(initial=0) <= LONGEST_REPLACEMENT
    entries = np.zeros(unicode.CODE_POINTS, np.int32)
    entries[codes] = ((FINAL_SIGMA + sizes.cumsum() - sizes) << SIZE_BITS) | sizes  # of two for one code, the later

    low = set(removed[removed < 128].tolist())
    ascii_results = ["" if code in low else replacements.get(chr(code), chr(code)) for code in range(128)]
    return CharMap(
        entries=unicode.paged(entries),
        pool=np.frombuffer(bytearray(pool + bytes(LONGEST_REPLACEMENT)), np.uint8),
        of_byte=unicode.ascii_shortcuts(
            np.array([ord(new) if len(new) == 1 else 128 for new in ascii_results], np.int64)
        ),
        casing=_casing() if final_sigma else np.zeros(0, np.int32),
        growth=int(np.ceil(sizes / _utf8_sizes(codes)).max(initial=1)),
    )


def _utf8_sizes(codes: np.ndarray) -> np.ndarray:
    return 1 + np.searchsorted([0x80, 0x800, 0x10000], codes, side="right")


def _casing() -> np.ndarray:
    cased, ignorable = (unicode.members("python", name).view(np.int8) for name in ["cased", "case_ignorable"])
    return unicode.paged(cased * CASED + ignorable * CASE_IGNORABLE)


@cache
def lowercase(without: str = "") -> CharMap:
    """`str.lower`, which then drops the characters in `without`."""
    return build_charmap(unicode.mapping("python", "lower") | dict.fromkeys(without, ""), final_sigma=True)


@cache
def bert(clean_text: bool, split_cjk: bool, strip_accents: bool, lowercase: bool) -> CharMap:
    """The four steps of `tokenizers`' BertNormalizer, which lower-cases one character at a time."""

    def codes(name: str, wanted: bool) -> np.ndarray:
        return np.flatnonzero(unicode.members("tokenizers", name) & wanted)

    replacements = dict.fromkeys(map(chr, codes("space", clean_text)), " ")
    if strip_accents:
        hangul = {char: unicodedata.normalize("NFD", char) for char in map(chr, range(0xAC00, 0xD7A4))}
        replacements = unicode.mapping("tokenizers", "unaccented") | hangul | replacements
    if lowercase:
        lower = unicode.mapping("tokenizers", "lower")
        table = str.maketrans(lower)
        replacements = lower | {char: new.translate(table) for char, new in replacements.items()}
    cjk = unicode.members("tokenizers", "cjk") & split_cjk
    replacements = {char: f" {new} " if cjk[ord(char)] else new for char, new in replacements.items()}
    removed = np.concatenate([codes("control", clean_text), codes("accent", strip_accents)])
    return build_charmap(replacements, removed=removed, spaced=np.flatnonzero(cjk))


@cache
def without_marks() -> CharMap:
    return build_charmap({}, removed=np.flatnonzero(unicode.members("steps", "mark")))


@cache
def nmt() -> CharMap:
    """Drops most control characters, and makes spaces of invisible ones."""
    spaces = "\t\n\f\r\u1680\u200b\u200c\u200d\u200e\u200f\u2028\u2029\u2581\ufeff\ufffd"
    removed = [*range(0x01, 0x09), 0x0B, *range(0x0E, 0x20), 0x7F, 0x8F, 0x9F]
    return build_charmap(dict.fromkeys(spaces, " "), removed=removed)
