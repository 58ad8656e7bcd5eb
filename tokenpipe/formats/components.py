"""The parts of a tokenizer.json that equal our tables, as plain data."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokenpipe.tables import unicode
from tokenpipe.tables.classes import SOLO, WORD, Classes

Component = dict[str, Any]
NO_UNKNOWN_TOKEN = "<no unknown token>"  # to name a token that does not exist makes an unknown one an error


class Components(NamedTuple):
    normalizers: Sequence[Component]
    pre_tokenizers: Sequence[Component]
    model: Component  # without its vocab
    decoder: Component | None = None
    post_processors: Sequence[Component] = ()  # before the template
    losses: Sequence[str] = ()  # what these do differently


def sequence(steps: Sequence[Component], key: str) -> Component | None:
    return None if not steps else steps[0] if len(steps) == 1 else {"type": "Sequence", key: list(steps)}


def replace(old: str, new: str, kind: str = "String") -> Component:
    return {"type": "Replace", "pattern": {kind: old}, "content": new}


def replace_all(replacements: Mapping[str, str]) -> list[Component]:
    return [replace(old, new) for old, new in replacements.items()]


def lowercase() -> list[Component]:
    """`str.lower`: Lowercase knows no final sigma."""
    cased, ignorable = r"[\p{Cased}&&\P{Case_Ignorable}]", r"\p{Case_Ignorable}*+"
    return [replace(rf"{cased}{ignorable}\KΣ(?!{ignorable}{cased})", "ς", "Regex"), {"type": "Lowercase"}]


def find_all(expression: str) -> Component:
    return {"type": "Split", "pattern": {"Regex": expression}, "behavior": "Removed", "invert": True}


def split_by(classes: Classes, literals: Sequence[str] = ()) -> Component:
    """The ranges are spelled out, since `\\w` and `\\s` mean other things to other libraries."""
    values = unicode.unpaged(classes.of_code)
    return find_all(
        "|".join(filter(None, [*map(re.escape, literals), _one_of(values == SOLO), _one_of(values == WORD) + "+"]))
    )


def _one_of(members: np.ndarray) -> str:
    members[0xD800:0xE000] = False
    bounds = np.flatnonzero(np.diff(members, prepend=False, append=False)).reshape(-1, 2)
    ranges = "".join(rf"\x{{{start:x}}}-\x{{{end - 1:x}}}" for start, end in bounds)
    return ranges and f"[{ranges}]"


def word_level(unk_token: str | None) -> Component:
    return {"type": "WordLevel", "unk_token": NO_UNKNOWN_TOKEN if unk_token is None else unk_token}


def byte_level(add_prefix_space: bool = False, trim_offsets: bool = False, use_regex: bool = True) -> Component:
    return {
        "type": "ByteLevel",
        "add_prefix_space": add_prefix_space,
        "trim_offsets": trim_offsets,
        "use_regex": use_regex,
    }


def template(single: list[tuple[str, int]], pair: list[tuple[str, int]], ids: Mapping[str, int]) -> Component:
    """Items are (token, type id), with "$A" and "$B" for the texts."""

    def piece(token: str, type_id: int) -> Component:
        kind, name = ("SpecialToken", token) if token in ids else ("Sequence", token[1:])
        return {kind: {"id": name, "type_id": type_id}}

    return {
        "type": "TemplateProcessing",
        "single": [piece(*item) for item in single],
        "pair": [piece(*item) for item in pair],
        "special_tokens": {
            token: {"id": token, "ids": [token_id], "tokens": [token]} for token, token_id in ids.items()
        },
    }


EACH_CHARACTER = r"[\s\S]"
FUSE = {"type": "Fuse"}
