"""Checks of a caller's arguments. Those without `Any` also run in TorchScript."""

import operator
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any

import torch

from tokenpipe.core.errors import row_error


def check_integer(name: str, value: Any) -> int:
    """`value` as a plain int. NumPy's and PyTorch's integers are accepted; bools and floats are not."""
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"{name} must be an integer (a whole number), not {type(value).__name__}: {value!r:.60}.")


def check_count(name: str, value: int, least: int) -> int:
    """`value` as a plain int, which must be at least `least`."""
    if not torch.jit.is_scripting():
        value = check_integer(name, value)
    if value < least or value >= (1 << 62):
        raise ValueError(f"{name} must be at least {least}, and below 2**62, not {value}.")
    return value


def check_choice(name: str, value: str, choices: list[str]) -> None:
    if value not in choices:
        listed = '", "'.join(choices)
        raise ValueError(f'{name} must be one of "{listed}", not "{value}".')


def check_names(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, known, 1))
            raise TypeError(f"There is no option {name!r} here.{hint}")


def check_text(text: object, place: str | int) -> None:
    """`place` is the number of a row, or says what the text is."""
    try:
        str.encode(text)  # type: ignore[arg-type]
    except TypeError:
        kind, problem = TypeError, f" is {type(text).__name__}, not a string: {text!r:.60}"
    except UnicodeEncodeError as error:
        kind = ValueError  # type: ignore[assignment]
        problem = (
            f" has the lone surrogate {error.object[error.start]!a} at character {error.start}, "
            "which is not text. Check how it was decoded."
        )
    else:
        return
    raise (row_error(place, problem, kind) if isinstance(place, int) else kind(place + problem)) from None


def check_flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r:.60}.")
    return bool(value)
