"""Errors about one row of a batch. They are plain ValueErrors and TypeErrors, so a DataLoader can raise them again.

Each has two more fields: `row`, the row's number in the batch, and `problem`, the rest of the message. A caller that
knows where the row came from can write `f"{path}, line {line}{error.problem}"`.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def row_error(row: int, problem: str, kind: type[Exception] = ValueError) -> Exception:
    """`problem` continues the words "Row 3", so it starts with a space or a colon."""
    error = kind(f"Row {row}{problem}")
    vars(error).update(row=row, problem=problem)
    return error


def refuse_row(row: int, problem: str) -> None:
    """`raise row_error(...)`, for code that is also scripted."""
    if not torch.jit.is_scripting():
        raise row_error(row, problem)
    raise ValueError(f"Row {row}{problem}")


def for_each_row(function: Callable[..., T], *columns: Iterable[Any]) -> list[T]:
    """The function's result for each row of the columns. An error names its row."""
    results: list[T] = []
    try:
        for arguments in zip(*columns, strict=True):
            results.append(function(*arguments))
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise row_error(len(results), f": {str(error).rstrip('.')}.", kind) from error.__cause__
    return results
