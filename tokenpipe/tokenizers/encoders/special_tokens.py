"""The one rule for a special token that a text spells, while `parse_special_tokens` is not set.

In the middle of a text it stays text. At either end it was probably meant as the token, as in a rendered chat or in
`text + tok.eos_token`, so the row is refused. So is a row with the mask token, in a tokenizer's own call. The pad and
unknown tokens do not count, since corpora hold those as words.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tokenpipe.core.errors import row_error
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.tracing import is_traced
from tokenpipe.core.transfer import CPU
from tokenpipe.engines.choice import choose_engine
from tokenpipe.tables.spellings import build_filter
from tokenpipe.tokenizers.spec import Spec

_is_serving = ContextVar("tokenpipe_is_serving", default=False)


@contextmanager
def serving() -> Iterator[None]:
    """In this block no row is refused, as in a scripted or exported file, which serves other people's text."""
    previous = _is_serving.set(True)
    try:
        yield
    finally:
        _is_serving.reset(previous)


class Spellings:
    """The special tokens of one tokenizer that the rule is about."""

    def __init__(self, spec: Spec) -> None:
        roles = {role: getattr(spec.options, f"{role}_token") for role in spec.role_ids}
        exempt = {roles.pop("pad"), roles.pop("unk")} - set(roles.values())
        special = {token.content for token in spec.vocabulary.added_tokens if token.special}
        self.tokens = sorted(filter(None, (token.strip() for token in special - exempt)), key=len, reverse=True)
        self.mask = (roles["mask"] or "").strip()
        self.table = build_filter(self.tokens, self.mask)
        self._opening = _any_of(self.tokens)
        self._closing = _any_of([token[::-1] for token in self.tokens])
        self._masked = rf"(?<!\w){_any_of([self.mask])}" if self.mask[:1].isalnum() else _any_of([self.mask])

    def check(self, rows: Any, with_mask: bool) -> None:
        """`rows` are strings, or a Ragged that an engine has read."""
        if not self.tokens or _is_serving.get() or is_traced():
            return
        rows = rows if isinstance(rows, Ragged) else tuple(rows)
        find, with_mask = choose_engine(rows).find_spelling, with_mask and bool(self.mask)
        rows = rows.to(CPU) if type(rows) is Ragged else rows
        row = -1
        while (row := find(rows, row + 1, self.table, with_mask)) >= 0:
            if found := self._found(_text_of(rows, row), with_mask):
                raise row_error(
                    row,
                    f" {found}, which may be meant as that token or as text. To read special tokens, as in a rendered "
                    "chat or for a mask to fill, set tok.parse_special_tokens = True. To keep them as text, as in "
                    "other people's writing, set tok.parse_special_tokens = False.",
                )

    def _found(self, text: str, with_mask: bool) -> str | None:
        text = text.strip()
        if found := re.match(self._opening, text):
            return f"begins with the special token {found[0]}"
        if found := re.match(self._closing, text[: -len(self.tokens[0]) - 2 : -1]):
            return f"ends with the special token {found[0][::-1]}"
        if with_mask and self.mask in text and re.search(self._masked, text):
            return f"holds the mask token {self.mask}"
        return None


def _any_of(tokens: list[str]) -> str:
    """A token that is spelled like a word counts only as a whole word."""
    return "|".join(re.escape(token) + r"(?!\w)" * token[-1:].isalnum() for token in tokens)


def _text_of(rows: Any, row: int) -> str:
    if not isinstance(rows, Ragged):
        return rows[row]
    start, end = rows.offsets[row : row + 2].tolist()
    return rows.values[start:end].numpy().tobytes().decode(errors="replace")
