"""The forms that rows take in an eager call, each brought to a `Ragged`."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple, Optional

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.checks import check_text
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.records import SequenceRecord
from tokenpipe.core.validation import validate_offsets
from tokenpipe.engines.choice import choose_engine
from tokenpipe.tokenizers import arrow
from tokenpipe.tokenizers.device import CPU


class Text(NamedTuple):
    rows: Ragged
    # If the text came split into words: `rows` are the words, and these offsets group them.
    groups: Optional[Tensor] = None


def one_row(text: Text, row: int) -> Text:
    rows, groups = text
    offsets = rows.offsets[row : row + 2] if groups is None else rows.offsets[groups[row] : groups[row + 1] + 1]
    alone = Ragged(rows.values[offsets[0] : offsets[-1]], offsets - offsets[0])
    return Text(alone, None if groups is None else groups[row : row + 2] - groups[row])


def without_name(row: Any) -> Any:
    return row.sequence if isinstance(row, SequenceRecord) else row


def as_rows(rows: Any) -> Any:
    """A list or tuple of rows, or a Ragged. A bare string is one row."""
    rows = without_name(rows)  # one record, or the columns that a DataLoader makes of many
    if isinstance(rows, (list, tuple)):
        return list(map(without_name, rows)) if rows and isinstance(rows[0], SequenceRecord) else rows
    if isinstance(rows, Ragged):
        return rows
    if isinstance(rows, str):
        return [rows]
    if arrow.is_column(rows):
        return arrow.rows_of(rows)
    refuse_columns(rows)
    if isinstance(rows, bytes) or not isinstance(rows, Iterable):
        raise TypeError(f"Expected a list of rows, not {type(rows).__name__}: {rows!r:.60}")
    return as_rows(list(rows))


def _has_columns(rows: Any) -> bool:
    return isinstance(rows, Mapping) or arrow.is_table(rows) or type(rows).__name__ == "DataFrame"


def refuse_columns(rows: Any) -> None:
    """To iterate over a table gives the names of its columns, which would pass for texts."""
    if _has_columns(rows):
        raise TypeError(f"Expected a list of rows, not {type(rows).__name__}. Pass one column, as in table[name].")


def text_column(rows: Any) -> Any:
    """Of a batch of columns, as Ray and `datasets` hand over, the only one or "text". Anything else stays."""
    if type(rows) is list or not _has_columns(rows):
        return rows
    names = list(rows if isinstance(rows, Mapping) else getattr(rows, "column_names", None) or rows.columns)
    if len(names) != 1 and "text" not in names:
        raise ValueError(f'The batch has no column "text", only {names!r:.200}. Pass one of them, as in batch[name].')
    column = rows[names[0] if len(names) == 1 else "text"]
    if isinstance(column, str):
        raise TypeError(
            f"Expected a list of rows or a batch of columns, not one record: {rows!r:.60}. "
            "With datasets.map, pass batched=True."
        )
    return column


def unzip(rows: Any, pairs: Any) -> tuple[Any, Any]:
    """The first texts and the second, if any, whether they came as two lists or as tuples."""
    rows = as_rows(rows)
    if pairs is not None:
        return _side_by_side(rows, as_rows(pairs))
    if isinstance(rows, Ragged) or not rows or not isinstance(rows[0], tuple):
        return rows, None
    for number, row in enumerate(rows):
        if not isinstance(row, tuple) or len(row) != 2 or isinstance(row, SequenceRecord):
            raise TypeError(
                f"Row {number} is not a pair: {row!r:.60}. If one row is a tuple, each must be one of two texts. "
                "Words that are already split go in a list."
            )
    return as_rows([row[0] for row in rows]), as_rows([row[1] for row in rows])


def _side_by_side(*sides: Any) -> tuple[Any, Any]:
    """Strings and ids are read on the host. So bytes on a device stay there only beside other such bytes."""
    devices = {side.values.device if isinstance(side, Ragged) and not holds_ids(side) else CPU for side in sides}
    first, second = (side.to(CPU) if len(devices) > 1 and isinstance(side, Ragged) else side for side in sides)
    return first, second


def read_text(rows: Any, device: torch.device, engine: Any = None) -> Text:
    engine = engine or choose_engine(rows)
    if isinstance(rows, Ragged):
        return Text(engine.validate_text(rows, device))
    if not rows or not isinstance(rows[0], list):
        return Text(engine.pack(rows, device))
    try:
        words = engine.pack(list(chain.from_iterable(map(list.__iter__, rows))), device)
        return Text(words, _offsets(rows).to(words.offsets.device, non_blocking=True))
    except (TypeError, ValueError):
        check_rows(rows)
        raise


def check_rows(rows: Sequence[Any], first_number: int = 0) -> None:
    """Name the row that `read_text` cannot read."""
    for number, row in enumerate(rows, first_number):
        if not isinstance(rows[0], list):
            check_text(row, number)
        elif not isinstance(row, list):
            raise TypeError(f"Row {number} is not a list of words, as row {first_number} is: {row!r:.60}") from None
        else:
            for word in row:
                check_text(word, f"A word in row {number}")


def holds_ids(rows: Any) -> bool:
    if isinstance(rows, Ragged):
        return rows.values.dtype != torch.uint8
    first = next((row for row in rows if not isinstance(row, list) or row), None)
    return isinstance(first, Tensor | np.ndarray) or (isinstance(first, list) and not isinstance(first[0], str))


def mixes_text_and_ids(rows: Any) -> bool:
    """As a `Mixture` of files and token files does."""
    return isinstance(rows, list | tuple) and set(map(type, rows)) == {str, Tensor}


def read_ids(rows: Any) -> Ragged:
    """Rows of int64 ids, from a Ragged, a matrix, or lists, arrays or tensors of integers."""
    if isinstance(rows, Ragged):
        rows = validate_offsets(rows)
        return Ragged(torch.from_numpy(_id_array(rows.values, "The Ragged")), rows.offsets.cpu())
    pack_ids = getattr(choose_engine(), "pack_ids", None)
    if pack_ids and (packed := pack_ids(rows)) is not None:
        return packed
    rows = rows.cpu() if isinstance(rows, Tensor) else rows
    if isinstance(rows, Tensor | np.ndarray) and rows.ndim == 2 and rows.shape[0] and rows.shape[1]:
        _id_array(rows[0], "Row 0")
        offsets = np.arange(len(rows) + 1, dtype=np.int64) * rows.shape[1]
        return Ragged(torch.from_numpy(np.array(np.asarray(rows), np.int64).ravel()), torch.from_numpy(offsets))
    arrays = [_id_array(row, f"Row {number}") for number, row in enumerate(as_rows(rows))]
    return Ragged(torch.from_numpy(np.concatenate([np.zeros(0, np.int64), *arrays])), _offsets(arrays))


def read_row_of_ids(ids: Any) -> Ragged:
    """One row, which may be a single id."""
    if type(ids) is int or getattr(ids, "ndim", 1) == 0:
        ids = [ids] if type(ids) is int else ids.reshape(1)
    return read_ids([ids])


def _id_array(row: Any, place: str) -> np.ndarray:
    try:
        array = np.asarray(row.cpu() if isinstance(row, Tensor) else row)
        if array.ndim == 1 and (array.size == 0 or array.dtype.kind in "iu"):
            return array.astype(np.int64, copy=False)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise TypeError(f"{place} is not a flat list of integers: {row!r:.60}")


def _offsets(rows: Sequence[Any]) -> Tensor:
    return torch.from_numpy(np.fromiter(accumulate(map(len, rows), initial=0), np.int64))


def read_lengths(lengths: Any) -> Tensor:
    return torch.from_numpy(_id_array(lengths, "lengths"))
