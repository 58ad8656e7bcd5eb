"""A batch in any container, seen as columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tokenpipe.core.errors import row_error
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.records import SequenceRecord
from tokenpipe.inputs import arrow
from tokenpipe.inputs.kinds import Column

Field = str | Sequence[str] | None


class Columns:
    """The rows of one batch. `columns[name]` is a field of all rows as a list, whichever container they came in.

    The container may be a list, tuple or iterator of rows, a dict of columns, or a table or column of Arrow, pandas or
    `datasets`. `pairs` are the second texts, and `labels` the labels, if those came as arguments of their own.
    """

    __slots__ = "is_matrix", "labels", "names", "pairs", "rows", "table"

    def __init__(self, rows: Any, pairs: Any = None, labels: Any = None) -> None:
        self.pairs, self.labels = pairs, None if labels is None else as_list(labels)
        self.rows: Any
        self.table: Any = None
        self.is_matrix = False  # such as the padded `input_ids` of a batch
        self.names: Any = ()  # of the fields. Of dict rows, those of the first
        if type(rows) is list and rows and type(rows[0]) in (str, dict):  # most batches, quickly
            self.rows, self.names = rows, rows[0] if type(rows[0]) is dict else ()
            if rows[0] == {}:
                raise row_error(0, f" has no field. {_choices([], None)}")
        elif is_table(rows):
            self.rows, self.table = (), rows[:] if _is_dataset(rows) else rows
            self.names = _names_of(self.table)
        else:
            self.rows, self.is_matrix = as_rows(rows), getattr(rows, "ndim", None) == 2
            if self.is_matrix and isinstance(rows, np.ndarray) and rows.dtype.kind in "OU":  # as from table.values
                self.rows = rows.tolist()
            if not isinstance(self.rows, Ragged) and self.rows and isinstance(self.rows[0], Mapping):
                self.names = self.rows[0]

    def __len__(self) -> int:
        return len(self._stored(self.names[0])) if self.table is not None and self.names else len(self.rows)

    def __contains__(self, name: str) -> bool:
        """Whether any row has this field."""
        if name in self.names or not self.names:
            return name in self.names
        return any(isinstance(row, Mapping) and name in row for row in self.rows)

    def __getitem__(self, name: str) -> list[Any]:
        return self.field(name)

    def field(self, name: str, option: str | None = None) -> list[Any]:
        """`option` is the argument that named the field, for the error if a row lacks it."""
        name = name if name in self.names else self._spelled(name)
        if self.table is not None:
            return as_list(self._stored(name, option))
        try:
            return [row[name] for row in self.rows]
        except (LookupError, TypeError):
            if isinstance(self.rows, Ragged):
                raise TypeError(f"A Ragged has no fields, and so no {name!r}. Pass rows that are dicts.") from None
            number, row = next((n, row) for n, row in enumerate(self.rows) if not _has_field(row, name))
        if not isinstance(row, Mapping):
            raise row_error(number, f" is not a dict, so it has no field {name!r}: {row!r:.60}", TypeError)
        raise row_error(number, f" has no field {name!r}. {_choices(list(row), option)}")

    def optional(self, name: str) -> list[Any]:
        """The field, with None for each row that lacks it."""
        name = self._spelled(name)
        if self.table is None:
            return [row.get(name) if isinstance(row, Mapping) else None for row in self.rows]
        return self[name] if name in self.names else [None] * len(self)

    def text_field(self, field: Field) -> Field:
        """The field that holds the text: the given one, or else the only one, "text", or "input_ids"."""
        if field is not None or "text" in self.names or not self.names:
            return "text" if field is None and self.names else field
        return next(iter(self.names)) if len(self.names) == 1 else "input_ids" if "input_ids" in self.names else "text"

    def plain_texts(self, field: Field) -> list[Any] | None:
        """The texts as a list that is not checked, if there is one text a row and that is cheap."""
        if self.pairs is not None or self.table is not None or type(self.rows) is not list:
            return None
        if not self.names:
            return self.rows
        field = self.text_field(field)
        return self.field(field, "field") if type(field) is str else None

    def texts(self, field: Field = None, are_pairs: bool = False) -> tuple[Any, Any]:
        """A `Column` of first texts, and one of second texts or None.

        With `are_pairs`, each row must be a pair, and a list of two is one too.
        """
        field, seconds = self.text_field(field), self.pairs
        if not self.names:
            firsts = self.rows
        elif isinstance(field, str | int):  # pandas numbers the columns that have no names
            firsts = self._text_column(field)
        elif field is not None and len(field) == 2 and seconds is None:
            firsts, seconds = map(self._text_column, field)
        else:
            raise TypeError(f"field= is the name of the text, or the two names of a pair, not {field!r:.60}.")
        if seconds is None and _are_tuples(firsts, are_pairs):
            firsts, seconds = _unzipped(firsts, are_pairs)
        if seconds is None and are_pairs:
            if len(firsts) > 0:
                raise TypeError("Each row must be a pair: a tuple of two texts, or a dict with field=(first, second).")
            seconds = firsts
        return Column(firsts), None if seconds is None else Column(as_rows(seconds))

    def side_by_side(self, names: Sequence[str]) -> list[list[Any]]:
        """These fields, or else the items of rows that are tuples or lists."""
        if self.pairs is not None:
            raise TypeError(f"Pass one list of rows, each with {list(names)}.")
        if self.names:
            return [self.field(name, "fields") for name in names]
        for number, row in enumerate(self.rows):
            if not isinstance(row, tuple | list) or len(row) != len(names):
                raise row_error(number, f" must be a dict or a tuple with {list(names)}: {row!r:.60}", TypeError)
        return [[row[place] for row in self.rows] for place in range(len(names))]

    def take_labels(self) -> None:
        """If the rows are (text, label) or (first, second, label), move their last items to `labels`."""
        if self.labels is not None or self.names or not _are_tuples(self.rows, False):
            return
        for number, row in enumerate(self.rows):
            if not isinstance(row, tuple) or len(row) not in (2, 3):
                raise row_error(number, f" is neither (text, label) nor (first, second, label): {row!r:.60}", TypeError)
        self.labels = [row[-1] for row in self.rows]
        self.rows = as_rows([row[0] if len(row) == 2 else row[:2] for row in self.rows])

    def _spelled(self, name: str) -> str:
        """As the rows spell it: a table's header may be TEXT,LABEL."""
        found = matching_names(self.names, name)
        return found[0] if len(found) == 1 else name

    def _text_column(self, name: Any) -> Any:
        return as_rows(self.field(name, "field") if self.table is None else self._stored(self._spelled(name), "field"))

    def _stored(self, name: str, option: str | None = None) -> Any:
        if name not in self.names:
            how = f", as in batch[name], or name it with a collator's {option}=" if option else ""
            raise ValueError(
                f'The batch has no column "{name}", only {self.names!r:.300}. Add it, or pass one of them{how}.'
            )
        column = self.table[name]
        if isinstance(column, str | bytes | Mapping) or not hasattr(column, "__len__"):
            raise TypeError(
                f"Expected a list of rows or a batch of columns, not one record: {self.table!r:.60}. "
                "Put it in a list. With datasets.map, pass batched=True."
            )
        return column


def matching_names(names: Iterable[Any], field: str | int | None) -> list[Any]:
    """The names that equal `field`. If there are none, those that differ only in case or in the spaces around them."""
    if field is None:
        return []
    field = str(field)  # records have no columns to count, and on the command line a name may be digits
    exact = [name for name in names if name == field]
    return exact or [name for name in names if str(name).strip().casefold() == field.strip().casefold()]


def is_table(rows: Any) -> bool:
    """To iterate over one gives the names of its columns, which would pass for texts."""
    return isinstance(rows, Mapping) or arrow.is_table(rows) or type(rows).__name__ == "DataFrame" or _is_dataset(rows)


def refuse_columns(rows: Any) -> None:
    if is_table(rows) and not _is_dataset(rows):
        raise TypeError(f"Expected a list of rows, not {type(rows).__name__}. Pass one column, as in table[name].")


def without_name(row: Any) -> Any:
    return row.sequence if isinstance(row, SequenceRecord) else row


def as_rows(rows: Any) -> Any:
    """One column as a list or tuple of rows, or as a Ragged. A bare string is one row."""
    rows = without_name(rows)  # one record, or the columns that a DataLoader makes of many
    if isinstance(rows, list | tuple):
        return list(map(without_name, rows)) if rows and isinstance(rows[0], SequenceRecord) else rows
    if isinstance(rows, Ragged | str):
        return [rows] if isinstance(rows, str) else rows
    if arrow.is_column(rows):
        return arrow.rows_of(rows)
    refuse_columns(rows)
    if isinstance(rows, bytes) or not isinstance(rows, Iterable):
        raise TypeError(f"Expected a list of rows, not {type(rows).__name__}: {rows!r:.60}")
    return as_rows(list(rows))


def as_list(column: Any) -> list[Any]:
    """The values of a Series, and the rows of a DataFrame, count by position, whatever their index."""
    if arrow.is_column(column):
        return column.to_pylist()
    return column.to_numpy().tolist() if hasattr(column, "iloc") else list(column)


def _is_dataset(rows: Any) -> bool:
    """One of `datasets` that can be indexed."""
    return hasattr(rows, "column_names") and hasattr(rows, "select_columns") and hasattr(rows, "__len__")


def _names_of(table: Any) -> list[str]:
    return list(table if isinstance(table, Mapping) else table.column_names if arrow.is_table(table) else table.columns)


def _has_field(row: Any, name: str) -> bool:
    return isinstance(row, Mapping) and name in row


def _choices(names: list[str], option: str | None) -> str:
    choice = f"Choose from {names!r:.300} with {option}=." if names and option else f"Its fields are {names!r:.300}."
    return f"{choice} With transformers' Trainer, set remove_unused_columns=False, or it drops the fields first."


def _are_tuples(rows: Any, lists_too: bool) -> bool:
    if isinstance(rows, Ragged) or not rows:
        return False
    first = rows[0]
    return isinstance(first, tuple) or (lists_too and type(first) is list and len(first) == 2)


def _unzipped(rows: Any, lists_too: bool) -> tuple[Any, Any]:
    for number, row in enumerate(rows):
        if not _are_tuples([row], lists_too) or len(row) != 2 or isinstance(row, SequenceRecord):
            problem = f" is not a pair: {row!r:.60}. If one row is a tuple, each must be one of two texts."
            raise row_error(number, f"{problem} Words that are already split go in a list.", TypeError)
    return as_rows([row[0] for row in rows]), [row[1] for row in rows]
