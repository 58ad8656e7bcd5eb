"""Write the Unicode facts of regular expressions, read off the Oniguruma inside `tokenizers`.

    python tools/generate_regex_unicode.py    # with tokenizers 0.23 installed

`sets` holds each distinct set once, as the lengths of the runs of code points that are out of it and in it by turns.
`names` gives the set of each property, POSIX class and escape. `cases` has the characters that are equal when case is
ignored, and `folds` those that also equal several characters.
"""

import json
import re
from pathlib import Path

import numpy as np
import tokenizers
from tokenizers import Regex, decoders

TOKENIZERS_VERSION = "0.23"
TARGET = Path(__file__).parent.parent / "tokenpipe" / "tables" / "unicode_regex.json"
EVERY_CHARACTER = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF)
POSIX = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit"


def without(pattern: str, text: str) -> str:
    return decoders.Replace(Regex(pattern), "").decode([text])


def members(pattern: str) -> str:
    """The characters that a set, or an escape for one, matches."""
    others = pattern.upper() if pattern[0] == "\\" else f"[^{pattern}]"
    return without(f"{others}{{1,9999}}", EVERY_CHARACTER)


def runs(characters: str) -> tuple[int, ...]:
    inside = np.zeros(0x110000, bool)
    inside[np.frombuffer(characters.encode("utf-32-le"), np.uint32)] = True
    return tuple(np.diff(np.flatnonzero(np.diff(inside, prepend=False, append=False)), prepend=0).tolist())


def is_property(name: str) -> bool:
    try:
        Regex(rf"\p{{{name}}}")
    except Exception:  # the library raises no narrower one
        return False
    return True


def property_names() -> list[str]:
    """Oniguruma has no list to ask for, but its names are among the strings of the compiled library."""
    (library,) = (path for path in Path(tokenizers.__file__).parent.iterdir() if path.suffix in (".so", ".pyd"))
    words = {word.decode() for word in re.findall(rb"(?<=\0)[a-z][a-z0-9]{0,60}(?=\0)", library.read_bytes())}
    return sorted(filter(is_property, words))


def equal_cases(cased: str) -> list[str]:
    spaced, groups = " ".join(cased), set()
    for char in cased:
        groups.add("".join(sorted(set(cased) - set(without(rf"(?i)\x{{{ord(char):x}}}", spaced)))))
    return sorted(group for group in groups if len(group) > 1)


def long_folds(cased: str) -> dict[str, str]:
    folds = {char: char.casefold() for char in cased if len(char.casefold()) > 1}
    return {char: fold for char, fold in folds.items() if not without(f"(?i){char}", fold)}


def main() -> None:
    patterns = {name: rf"[\p{{{name}}}]" for name in property_names()}
    patterns |= {f"[:{name}:]": f"[[:{name}:]]" for name in POSIX.split()}
    patterns[r"\w"] = r"\w"  # which has a few more characters outside brackets
    sets: dict[tuple[int, ...], int] = {}
    names = {name: sets.setdefault(runs(members(pattern)), len(sets)) for name, pattern in patterns.items()}
    cased = members(r"[\p{Cased}\p{Changes_When_Casemapped}]")
    tables = {
        "source": f"tokenizers {TOKENIZERS_VERSION}",
        "names": names,
        "sets": [" ".join(map(str, lengths)) for lengths in sets],
        "cases": equal_cases(cased),
        "folds": long_folds(cased),
    }
    lines = [f'"{key}":{json.dumps(table, separators=(",", ":"))}' for key, table in tables.items()]
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if not tokenizers.__version__.startswith(TOKENIZERS_VERSION):
        raise SystemExit(f"Run this with tokenizers {TOKENIZERS_VERSION}.")
    main()
