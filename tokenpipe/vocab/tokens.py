"""Turn a list or a mapping into the one form that a Vocab keeps: checked tokens, listed by id."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from typing import Any

from tokenpipe.core.checks import check_integer

MAX_ID = 2**24  # the list by id is dense, so one wild id would otherwise cost gigabytes

TokensById = list[str | None]  # None at an unused id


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


def _place(ids: Mapping[Any, Any]) -> TokensById:
    numbers = list(ids.values())
    if {*map(type, numbers)} == {int} and {*map(type, ids)} == {str} and numbers == list(range(len(numbers))):
        return list(ids)
    tokens: TokensById = []
    for token, index in ids.items():
        if not isinstance(token, str):
            raise TypeError(f"A vocabulary maps token -> id: its keys are strings, not {type(token).__name__}.")
        if type(index) is not int:
            index = check_integer(f"The id of {token!r}", index)
        if not 0 <= index <= MAX_ID:
            raise ValueError(f"The id of {token!r} is {index}, but ids run from 0 to {MAX_ID:,}.")
        if index >= len(tokens):
            tokens.extend([None] * (index + 1 - len(tokens)))
        if tokens[index] is not None:
            raise ValueError(f"{tokens[index]!r} and {token!r} both have id {index}. Give each its own.")
        tokens[index] = token
    return tokens
