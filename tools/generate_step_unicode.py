"""Write the Unicode facts of the normal forms, of `Precompiled` and of `UnicodeScripts`, read off `tokenizers`.

    python tools/generate_step_unicode.py    # with tokenizers 0.23 and sentencepiece installed

Each of the three has its own Unicode version there. The forms of the tables are those of generate_unicode.py.
"""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import sentencepiece
import tokenizers
from generate_unicode import CHARACTERS, TOKENIZERS_VERSION, changes, ranges, write
from sentencepiece.sentencepiece_model_pb2 import NormalizerSpec
from tokenizers import normalizers, pre_tokenizers

ACUTE, JOINER, KA, VIRAMA = "\u0301", "\u200d", "\u0915", "\u094d"


def numbered(numbers: dict[str, int]) -> list[list[int]]:
    """A number for each code point, as runs: their numbers, and their lengths."""
    runs = [(number, len(list(run))) for number, run in groupby(numbers.get(chr(code), 0) for code in range(0x110000))]
    return [list(column) for column in zip(*runs, strict=True)]


def form_tables() -> dict[str, Any]:
    nfc, nfd, nfkd = (form().normalize_str for form in [normalizers.NFC, normalizers.NFD, normalizers.NFKD])

    def swaps(pair: str) -> bool:
        return nfd(pair) != pair

    # Hangul syllables are left out: they decompose by a rule that Unicode never changes.
    canonical = changes(lambda c: c if "가" <= c <= "힣" else nfd(c))
    marks = [c for c in CHARACTERS if nfd(c) == c and (swaps(f"\u0345{c}") or swaps(f"{c}\u0334"))]
    ranks, rank, before = {}, 0, None
    for mark in nfd("".join(marks)):
        rank += before is None or swaps(mark + before)
        ranks[mark], before = rank, mark
    return {
        "canonical": canonical,
        "compatible": changes(lambda c: c if nfkd(c) == nfd(c) else nfkd(c)),
        "not_composed": ranges(lambda c: c in canonical and nfc(c) != c),
        "combining_rank": numbered(ranks),
        "mark": ranges(lambda c: not normalizers.StripAccents().normalize_str(c)),
    }


def grapheme_tables() -> dict[str, Any]:
    """A rule for a letter also takes the accent after it, but only if those two are a whole cluster."""
    rules = sentencepiece.SentencePieceNormalizer(norm_map=[(key, "X") for key in ["a", "©", KA, "\u0300"]])
    charsmap = NormalizerSpec.FromString(rules.serialized_normalizer_spec()).precompiled_charsmap
    normalize = normalizers.Precompiled(charsmap).normalize_str

    def joins(before: str, letter: str) -> bool:
        return normalize(before + letter + ACUTE).endswith(ACUTE)

    def where(holds: Callable[[str], bool]) -> list[int]:
        return ranges(lambda c: ord(c) >> 16 in (0, 1, 14) and holds(c))

    def attaches(char: str) -> bool:
        return normalize(f"a{char}") == "X"

    return {
        "grapheme_control": where(lambda c: c != "a" and not joins(c, "\u0300")),
        "grapheme_attached": where(attaches),
        "grapheme_prepended": where(lambda c: joins(c, "a")),
        "pictograph": where(lambda c: joins(f"\n{c}{JOINER}", "©")),
        "pictograph_extend": where(lambda c: attaches(c) and joins(f"©{c}{JOINER}", "©")),
        "consonant": where(lambda c: joins(f"\n{c}{VIRAMA}", KA)),
        "consonant_extend": where(lambda c: attaches(c) and joins(KA + VIRAMA + c, KA)),
        "consonant_link": where(lambda c: attaches(c) and joins(KA + c, KA)),
    }


def script_tables() -> dict[str, Any]:
    """0 is for the characters that go with any script."""
    split = pre_tokenizers.UnicodeScripts().pre_tokenize_str
    scripts: dict[str, int] = {}
    samples: list[str] = []  # one of each script, the latest first
    for char in filter(split, CHARACTERS):
        like = next((sample for sample in samples if len(split(sample + char)) == 1), None)
        scripts[char] = scripts[like] if like else len(samples) + 1
        samples = [char, *(sample for sample in samples if sample != like)]
    return {"script": numbered(scripts)}


if __name__ == "__main__":
    if not tokenizers.__version__.startswith(TOKENIZERS_VERSION):
        raise SystemExit(f"Run this with tokenizers {TOKENIZERS_VERSION}.")
    source = {"source": f"tokenizers {TOKENIZERS_VERSION}"}
    write("unicode_steps.json", source | form_tables() | grapheme_tables() | script_tables())
