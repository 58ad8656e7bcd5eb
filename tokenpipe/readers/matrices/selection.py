"""Choosing cells by their values in columns of `obs`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokenpipe.cells.files import is_missing
from tokenpipe.readers.matrices.base import CellMatrix

Values = Mapping[str, Any] | None  # for each column, one value or several


class Condition(NamedTuple):
    """Values are compared as text, since one file has the donor 3 where another, or a command line, has "3"."""

    option: str  # "where" keeps the cells that have one of the values, and "exclude" all others
    column: str
    values: tuple[str, ...]

    def keeps(self, value: Any) -> bool:
        return (_spelled(value) in self.values) == (self.option == "where")


Selection = tuple[Condition, ...]


def selection_of(where: Values, exclude: Values) -> Selection:
    conditions = []
    for option, given in [("where", where), ("exclude", exclude)]:
        if not (given is None or isinstance(given, Mapping)):
            raise TypeError(f'{option} must be a dict such as {{"donor": ["d1", "d2"]}}, not {given!r:.60}.')
        for column, values in (given or {}).items():
            if callable(values):
                raise TypeError(f"{option}[{column!r}] must be a value or a list of them, not a function.")
            values = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
            conditions.append(Condition(option, column, tuple(sorted(set(map(_spelled, values))))))
    return tuple(conditions)


class Selector:
    """Applies a selection to one file after another. A value need not occur in each of them."""

    def __init__(self, selection: Selection) -> None:
        self._selection, self._count = selection, 0
        self._seen: dict[str, set[str]] = {condition.column: set() for condition in selection}

    def rows(self, matrix: CellMatrix) -> np.ndarray | None:
        """The numbers of the chosen cells. None if there is no selection."""
        if not self._selection:
            return None
        is_chosen = np.ones(matrix.shape[0], bool)
        for condition in self._selection:
            codes, labels = matrix.coded(condition.column)
            is_chosen &= np.array(list(map(condition.keeps, labels)), bool)[codes]
            self._seen[condition.column].update(map(_spelled, labels))
        self._count += int(is_chosen.sum())
        return np.flatnonzero(is_chosen)

    def check(self) -> None:
        """After the last file. A mistyped donor would otherwise stay in the training set."""
        for option, column, values in self._selection:
            if absent := [value for value in values if value not in self._seen[column]]:
                raise ValueError(
                    f"{option}= names the {column} {absent[0]!r}, which no cell has. "
                    f"Choose from {_some(sorted(self._seen[column] - {_spelled(None)}))}."
                )
        if self._selection and not self._count:
            raise ValueError("The selection leaves no cell. A cell has to meet the condition of every column.")


def _spelled(value: Any) -> str:
    value = value.item() if hasattr(value, "item") and not isinstance(value, np.floating) else value
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)  # pandas makes floats of integers if one is missing
    return "" if is_missing(value) else str(value)  # "None" is a label like any other, as of a treatment


def _some(values: Sequence[str]) -> str:
    return ", ".join(map(repr, values[:20])) + (f" and {len(values) - 20:,} more" if len(values) > 20 else "")
