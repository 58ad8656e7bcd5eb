"""Write the Unicode tables that tokenpipe ships, so that ids do not move with Python's version.

Each table is read off the behaviour that it has to equal, one code point at a time: Python's `str`
for words, and `tokenizers` for pretrained models (whose parts know several Unicode versions).
A set is stored as the flat list of its half-open ranges.

    python3.13 tools/generate_unicode.py    # with tokenizers 0.23 installed
"""

import json
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

UNICODE_VERSION = "15.1.0"
TOKENIZERS_VERSION = "0.23"
TABLES = Path(__file__).parent.parent / "tokenpipe" / "tables"
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]


def ranges(holds: Callable[[str], Any]) -> list[int]:
    bounds: list[int] = []
    for code in map(ord, filter(holds, CHARACTERS)):
        if bounds and bounds[-1] == code:
            bounds[-1] += 1
        else:
            bounds += [code, code + 1]
    return bounds


def changes(convert: Callable[[str], str]) -> dict[str, str]:
    return {char: result for char in CHARACTERS if (result := convert(char)) != char}


def python_tables() -> dict[str, Any]:
    def makes_sigma_final(before: str) -> bool:
        return f"{before}Σ".lower().endswith("ς")

    return {
        "source": f"Python, Unicode {UNICODE_VERSION}",
        "space": ranges(str.isspace),
        "word": ranges(re.compile(r"\w").match),
        "cased": ranges(makes_sigma_final),
        "case_ignorable": ranges(lambda c: makes_sigma_final(f"A{c}") and not makes_sigma_final(c)),
        "lower": changes(str.lower),
    }


def tokenizers_tables() -> dict[str, Any]:
    def bert_step(step: str) -> Callable[[str], str]:
        steps = ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"]
        return normalizers.BertNormalizer(**{name: name == step for name in steps}).normalize_str

    def splits_into(count: int, splitter: Any) -> Callable[[str], bool]:
        return lambda char: len(splitter.pre_tokenize_str(f"a{char}a")) == count

    def matches(pattern: str) -> Callable[[str], bool]:
        splitter = pre_tokenizers.Split(Regex(pattern), "removed")
        return lambda char: not splitter.pre_tokenize_str(char)

    clean, space_cjk, strip_accents = map(bert_step, ["clean_text", "handle_chinese_chars", "strip_accents"])
    whole_word = Tokenizer(models.WordLevel({"?": 0}, "?"))
    whole_word.add_tokens([AddedToken("<>", single_word=True)])
    return {
        "source": f"tokenizers {TOKENIZERS_VERSION}",
        "control": ranges(lambda c: not clean(c)),
        "cjk": ranges(lambda c: space_cjk(c) != c),
        "accent": ranges(lambda c: not strip_accents(c)),
        "space": ranges(splits_into(2, pre_tokenizers.BertPreTokenizer())),
        "punctuation": ranges(splits_into(3, pre_tokenizers.BertPreTokenizer())),
        "word": ranges(lambda c: 1 not in whole_word.encode(f"<>{c}").ids),
        "digit": ranges(splits_into(3, pre_tokenizers.Digits(individual_digits=True))),
        "pattern_letter": ranges(matches(r"\p{L}")),
        "pattern_number": ranges(matches(r"\p{N}")),
        "lower": changes(bert_step("lowercase")),
        # Hangul syllables are left out: they decompose by a rule that Unicode never changes.
        "unaccented": changes(lambda c: c if "가" <= c <= "힣" else strip_accents(c) or c),
    }


def write(name: str, tables: dict[str, Any]) -> None:
    lines = [f'"{key}":{json.dumps(table, separators=(",", ":"))}' for key, table in tables.items()]
    (TABLES / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if unicodedata.unidata_version != UNICODE_VERSION:
        raise SystemExit(f"Run this with a Python that has Unicode {UNICODE_VERSION} (3.13).")
    if not tokenizers.__version__.startswith(TOKENIZERS_VERSION):
        raise SystemExit(f"Run this with tokenizers {TOKENIZERS_VERSION}.")
    write("unicode_python.json", python_tables())
    write("unicode_tokenizers.json", tokenizers_tables())
