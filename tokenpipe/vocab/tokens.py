"""Turn a list or a mapping into the one form that a Vocab keeps: checked tokens, listed by id."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from tokenpipe.core.checks import check_integer
from tokenpipe.tables.strings import NO_STRINGS, Strings

MAX_ID = 2**24  # the list by id is dense, so one wild id would otherwise cost gigabytes

TokensById = list[str | None]  # None at an unused id


class Tokens(Sequence[str | None]):
    """By id. The first ones may be `packed`, and then become Python's strings only when they are asked for.

    The packed ones are distinct, and none of them is among the `rest`. There, a repeated token maps to its last id.
    """

    def __init__(self, rest: TokensById, packed: Strings = NO_STRINGS) -> None:
        self.packed, self.rest = packed, rest
        self._ids = {token: index for index, token in enumerate(rest, len(packed)) if token is not None}

    @classmethod
    def of(cls, source: Any) -> "Tokens":
        """New ones, from a list or a mapping that is not yet checked."""
        if not isinstance(source, Tokens):
            return cls(tokens_by_id(source))
        tokens = copy.copy(source)  # a tenth of the time
        tokens.rest, tokens._ids = source.rest.copy(), source._ids.copy()
        return tokens

    def __len__(self) -> int:
        return len(self.packed) + len(self.rest)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        index = range(len(self))[index]
        return self.packed[index] if index < len(self.packed) else self.rest[index - len(self.packed)]

    def __iter__(self) -> Iterator[str | None]:
        return chain(self.packed.listed, self.rest)

    def __contains__(self, token: object) -> bool:
        return self.find(token) is not None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Tokens) and self.packed is other.packed:
            return self.rest == other.rest
        if isinstance(other, Tokens) and self.packed and other.packed:  # without a string for each
            return self.spellings() == other.spellings() and np.array_equal(self.are_mapped_to(), other.are_mapped_to())
        return isinstance(other, Tokens | list) and len(self) == len(other) and list(self) == list(other)

    def index(self, token: Any, *_: int) -> int:
        if (found := self.find(token)) is None:
            raise ValueError(f"{token!r} is not in the vocabulary.")
        return found

    def find(self, token: Any) -> int | None:
        found = self._ids.get(token)
        return self.packed.find(token) if found is None and isinstance(token, str) else found

    def append(self, token: str | None) -> None:
        if token is not None:
            self._ids[token] = len(self)
        self.rest.append(token)

    def ids(self) -> dict[str, int]:
        return self.packed.numbers | self._ids if self.packed else self._ids.copy()

    def spellings(self) -> Strings:
        """An unused id has an empty one."""
        return self.packed + Strings.of([token or "" for token in self.rest])

    def are_mapped_to(self) -> np.ndarray:
        """By id, whether a token maps to it."""
        flags = np.arange(len(self), dtype=np.int64) < len(self.packed)
        flags[np.fromiter(self._ids.values(), np.int64, len(self._ids))] = True
        return flags


def tokens_by_id(source: Any) -> TokensById:
    """A new list that ends at the largest id in use."""
    if isinstance(source, Counter):
        raise TypeError("A Counter holds counts, not ids. Use build_vocab_from_iterator([counter.elements()]).")
    if isinstance(source, Set):
        raise TypeError("A set has no order to take ids from. Pass sorted(tokens).")
    if isinstance(source, str | bytes) or not isinstance(source, Iterable):
        raise TypeError(
            f"A vocabulary is a list of tokens or a token -> id mapping, not {type(source).__name__}. "
            "To read a file, use Vocab.load(path)."
        )
    tokens = _place(source) if isinstance(source, Mapping) else list(source)
    while tokens and tokens[-1] is None:
        tokens.pop()
    if len(tokens) > MAX_ID + 1:
        raise ValueError(f"{len(tokens):,} tokens are too many: the largest id is {MAX_ID:,}.")
    if set(map(type, tokens)) <= {str, type(None)}:
        with suppress(UnicodeEncodeError):
            "".join(filter(None, tokens)).encode()  # which checks all at once
            return tokens
    return [None if token is None else checked_token(token, index) for index, token in enumerate(tokens)]


def checked_token(token: Any, index: int) -> str:
    """`token` as a plain string that UTF-8 can hold."""
    if not isinstance(token, str):
        raise TypeError(f"The token with id {index} must be a string, not {type(token).__name__}.")
    try:
        token.encode()
    except UnicodeEncodeError:
        raise ValueError(f"The token {token!r} with id {index} holds a lone surrogate. Repair or remove it.") from None
    return str.__str__(token)  # NumPy's strings and string enums are subclasses


def by_id(ids: Mapping[Any, Any]) -> dict[int, str]:
    """The mapping the other way round, if it is sound."""
    tokens: dict[int, str] = {}
    for token, index in ids.items():
        if not isinstance(token, str):
            raise TypeError(f"A vocabulary maps token -> id: its keys are strings, not {type(token).__name__}.")
        if type(index) is not int:
            index = check_integer(f"The id of {token!r}", index)
        if not 0 <= index <= MAX_ID:
            raise ValueError(f"The id of {token!r} is {index}, but ids run from 0 to {MAX_ID:,}.")
        if index in tokens:
            raise ValueError(f"{tokens[index]!r} and {token!r} both have id {index}. Give each its own.")
        tokens[index] = token
    return tokens


def _place(ids: Mapping[Any, Any]) -> TokensById:
    numbers = list(ids.values())
    if {*map(type, numbers)} == {int} and {*map(type, ids)} == {str} and numbers == list(range(len(numbers))):
        return list(ids)
    tokens = by_id(ids)
    return list(map(tokens.get, range(max(tokens, default=-1) + 1)))
