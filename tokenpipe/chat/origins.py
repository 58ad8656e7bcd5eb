"""Strings that know which of their characters came from the caller's data, and not from a template.

Such a string has a shadow of the same length. There a template's character is itself, and one from the data is a
private-use character that names its origin. What joins or cuts strings does the same to their shadows.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

FIRST_ORIGIN = 0xF0000
LAST_ORIGIN = 0x10FFFF
DATA = re.compile(f"[{chr(FIRST_ORIGIN)}-{chr(LAST_ORIGIN)}]+")
# What looks like a control token, whether or not the vocabulary has it.
MARKER = r"<[^<>\s]{1,60}>|\[/?[A-Za-z_]{1,60}\]"


class _Traced:
    __slots__ = ()
    _shadow: str  # the sandbox hides what starts with an underscore

    def __str__(self) -> Any:
        return self

    def __getitem__(self: Any, key: Any) -> str:
        return traced(super().__getitem__(key), shadow_of(self)[key])  # type: ignore[misc]

    def __iter__(self: Any) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))


class TracedText(_Traced, str):
    __slots__ = ("_shadow",)


class TracedMarkup(_Traced, Markup):  # type: ignore[misc]
    """What the filters `safe` and `escape` give."""

    __slots__ = ("_shadow",)

    def __str__(self) -> str:
        return traced(str.__str__(self), shadow_of(self))


class Run(NamedTuple):
    """Characters of one origin, side by side."""

    start: int
    end: int
    origin: int  # counted from 0


def traced(text: str, shadow: str) -> str:
    result = TracedMarkup(text) if isinstance(text, Markup) else TracedText(str.__str__(text))
    result._shadow = shadow
    return result


def from_data(text: str, origin: int) -> str:
    return traced(text, chr(FIRST_ORIGIN + origin) * len(text))


def shadow_of(text: Any) -> Any:
    return getattr(text, "_shadow", text)


def runs_of(shadow: str) -> list[Run]:
    codes = np.frombuffer(f" {shadow} ".encode("utf-32-le", "surrogatepass"), np.int32).clip(FIRST_ORIGIN - 1)
    edges = (codes[1:] != codes[:-1]).nonzero()[0]
    bounds, origins = edges.tolist(), (codes[edges + 1] - FIRST_ORIGIN).tolist()
    return [
        Run(start, end, origin) for start, end, origin in zip(bounds, bounds[1:], origins, strict=False) if origin >= 0
    ]


def added(left: Any, right: Any) -> Any:
    result = left + right
    if type(result) is not str:  # a number, a list, or markup, which escapes what is added to it
        return replayed(result, lambda a, b: a + b, left, right) if isinstance(result, str) else result
    if type(left) is str and type(right) is str:
        return result
    result = TracedText(result)
    result._shadow = shadow_of(left) + shadow_of(right)
    return result


def joined(parts: Iterable[str], separator: str = "") -> str:
    parts = list(parts)
    return traced(separator.join(parts), shadow_of(separator).join(map(shadow_of, parts)))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else derived(str(value), value)


def replaced(result: str, source: str, old: str, new: str, count: int | None = None) -> str:
    if old:
        rebuilt = joined(pieces_of(source.split(old, -1 if count is None else count), source, len(old)), new)
        if rebuilt == result:
            return traced(result, shadow_of(rebuilt))
    return derived(result, [source, new])


def pieces_of(pieces: Iterable[str], source: str, separator_size: int) -> Iterator[str]:
    """The pieces that `source` was split into, with their origins."""
    shadow, at = shadow_of(source), 0
    for piece in pieces:
        at = source.find(piece, at)
        yield traced(piece, shadow[at : at + len(piece)])
        at += len(piece) + separator_size


def replayed(result: str, function: Callable[..., str], *arguments: Any) -> str:
    """For a function that only puts its arguments side by side, as `format` does."""
    with suppress(ValueError, TypeError, LookupError):
        if len(shadow := function(*map(_shadows, arguments))) == len(result):
            return traced(result, str.__str__(shadow))
    return derived(result, arguments)


def derived(result: str, source: Any) -> str:
    """For any other function of a string, or of lists and dicts."""
    if isinstance(source, str):
        shadow = shadow_of(source)
        if shadow is source:
            return result
        if (at := source.find(result)) >= 0:  # as after `strip`
            return traced(result, shadow[at : at + len(result)])
        if len(result) == len(source) and not DATA.fullmatch(shadow):  # as after `upper`
            kept = (old if ord(old) >= FIRST_ORIGIN else new for old, new in zip(shadow, result, strict=True))
            return traced(result, "".join(kept))
    shadows = "".join(map(shadow_of, _strings(source)))
    if not (data := DATA.search(shadows)):
        return result
    if data.span() != (0, len(shadows)) and (marker := re.search(MARKER, DATA.sub(" ", shadows))):
        raise ValueError(f"it rewrites its own {marker[0]} together with a message, so the two cannot be told apart")
    return traced(result, data[0][0] * len(result))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Iterable) and not isinstance(value, Iterator | range | bytes):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _strings(item)


def _shadows(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shadows(item) for key, item in value.items()}
    return type(value)(map(_shadows, value)) if type(value) in (list, tuple) else shadow_of(value)
