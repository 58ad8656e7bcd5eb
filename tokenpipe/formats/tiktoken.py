"""Read tiktoken's file of ranks: on each line a token's bytes in base64, and its id."""

import base64
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tokenpipe.core.files import StrPath, read_lines
from tokenpipe.formats.description import Description
from tokenpipe.formats.ranks import last_merges
from tokenpipe.formats.roles import ROLES, usual_token
from tokenpipe.formats.tokenizer_json import with_added_tokens
from tokenpipe.tables.merges import byte_alphabet
from tokenpipe.tables.patterns import EXPRESSIONS
from tokenpipe.tables.regex.tiktoken_syntax import from_tiktoken_syntax

_LINE = re.compile(r"((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?|=)\s+([0-9]{1,9})")


def is_tiktoken(path: Path) -> bool:
    with path.open("rb") as file:
        first_line = file.readline(1000).decode("utf-8-sig", errors="replace")
    return bool(_LINE.fullmatch(first_line.strip()))


def read_tiktoken(path: StrPath, pattern: str, specials: Mapping[str, int] | Iterable[str]) -> Description:
    """Special tokens without ids are numbered on from the last rank."""
    if not isinstance(pattern, str) or isinstance(specials, str):
        raise TypeError("pattern must be a string, and specials a list of tokens or a token -> id mapping.")
    ranks = _read_ranks(path)
    if not isinstance(specials, Mapping):
        specials = {token: token_id for token_id, token in enumerate(specials, max(ranks.values()) + 1)}
    if taken := [token for token in specials if ranks.get(token, specials[token]) != specials[token]]:
        raise ValueError(f"the special token {taken[0]!r} is an ordinary one already, with the id {ranks[taken[0]]}.")
    added = [{"content": token, "id": i, "special": True, "normalized": False} for token, i in specials.items()]
    tokens, entries = with_added_tokens(ranks, added)
    merges = [(left, right) for left, right in last_merges(ranks) if left in ranks and right in ranks]
    roles = {f"{role}_token": usual_token(role, specials) for role in ROLES}
    options = {"merges": merges, "ignore_merges": True, "added_tokens": entries, "on_unknown": "error"}
    return Description("bpe", tokens, None, options | roles | _splitting(pattern))


def _splitting(pattern: str) -> dict[str, Any]:
    names = [name for name, expression in EXPRESSIONS.items() if expression == pattern]
    if names or pattern.isidentifier():
        return {"pattern": [*names, pattern][0]}
    matches = {"pattern": {"Regex": from_tiktoken_syntax(pattern)}, "behavior": "Removed", "invert": True}
    return {"pre_tokenizer": [{"type": "Split"} | matches], "byte_level": True}


def _read_ranks(path: StrPath) -> dict[str, int]:
    """By each token's spelling in the byte alphabet."""
    ranks: dict[str, int] = {}
    alphabet = byte_alphabet()
    for number, line in enumerate(read_lines(path, unpack=False), 1):
        if not line.strip():
            continue
        if not (found := _LINE.fullmatch(line.strip())):
            raise ValueError(f"line {number} is not a token in base64 and its rank, but {line.strip()!r:.60}.")
        token = base64.b64decode(found[1]).decode("latin-1").translate(alphabet)
        if token in ranks:
            raise ValueError(f"line {number} repeats the token that has the rank {ranks[token]}.")
        ranks[token] = int(found[2])
    if not ranks:
        raise ValueError("it is empty. Fetch or write it again.")
    return ranks
