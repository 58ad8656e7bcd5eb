"""Strings that know which of their characters came from the caller's data, and not from a template.

Such a string has a shadow of the same length. There a template's character is itself, and one from the data is a
private-use character that names its origin. What joins or cuts strings does the same to their shadows.
"""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

FIRST_ORIGIN = 0xF0000
LAST_ORIGIN = 0x10FFFF
DATA = re.compile(f"[{chr(FIRST_ORIGIN)}-{chr(LAST_ORIGIN)}]+")
_NOT_DATA = np.int32(FIRST_ORIGIN - 1)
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


class _TracedNumber:
    """Printed, it is data. So the template's text around it is the same for any number."""

    _origin: int


class TracedInt(_TracedNumber, int):
    pass


class TracedFloat(_TracedNumber, float):
    pass


class Runs(NamedTuple):
    """A run is characters of one origin, side by side."""

    starts: list[int]
    ends: list[int]
    origins: list[int]  # counted from 0


def traced(text: str, shadow: str) -> str:
    result = TracedMarkup(text) if isinstance(text, Markup) else TracedText(str.__str__(text))
    result._shadow = shadow
    return result


def from_data(text: str, origin: int) -> str:
    result = TracedText(str.__str__(text))
    result._shadow = chr(FIRST_ORIGIN + origin) * len(text)
    return result


def number_from_data(number: float, origin: int) -> float:
    result = TracedInt(number) if isinstance(number, int) else TracedFloat(number)
    result._origin = origin
    return result


def shadow_of(text: Any) -> Any:
    return getattr(text, "_shadow", text)


def joined_shadow(parts: Sequence[str], separator: str = "") -> str:
    return separator.join(map(getattr, parts, repeat("_shadow"), parts))


def runs_of(shadow: str) -> Runs:
    codes = np.maximum(np.frombuffer(f" {shadow} ".encode("utf-32-le", "surrogatepass"), np.int32), _NOT_DATA)
    edges = (codes[1:] != codes[:-1]).nonzero()[0].tolist()
    runs = Runs([], [], [])
    for start, end in pairwise(edges):
        if (origin := ord(shadow[start]) - FIRST_ORIGIN) >= 0:
            runs.starts.append(start)
            runs.ends.append(end)
            runs.origins.append(origin)
    return runs


def summed(*parts: Any) -> Any:
    """`a + b + c`."""
    kinds = set(map(type, parts))
    if TracedText in kinds and kinds <= {str, TracedText}:
        result = TracedText("".join(parts))
        result._shadow = joined_shadow(parts)
        return result
    total = reduce(operator.add, parts)  # the template's own text, numbers, lists, or markup, which escapes the rest
    is_markup = isinstance(total, Markup)
    return replayed(total, lambda *shadows: reduce(operator.add, shadows), *parts) if is_markup else total


def joined(parts: Iterable[str], separator: str = "") -> str:
    parts = list(parts)
    return traced(separator.join(parts), joined_shadow(parts, shadow_of(separator)))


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
    elif isinstance(value, _TracedNumber):
        yield from_data("0", value._origin)
    elif isinstance(value, Iterable) and not isinstance(value, Iterator | range | bytes):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _strings(item)


def _shadows(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shadows(item) for key, item in value.items()}
    return type(value)(map(_shadows, value)) if type(value) in (list, tuple) else shadow_of(value)
