"""Arrow's string columns, which are bytes and offsets already. Whoever has one has imported pyarrow."""

import sys
from typing import Any

import numpy as np
import torch

from tokenpipe.core.errors import row_error
from tokenpipe.core.ragged import Ragged


def is_column(rows: Any) -> bool:
    pyarrow = sys.modules.get("pyarrow")
    return pyarrow is not None and isinstance(rows, pyarrow.Array | pyarrow.ChunkedArray)


def is_table(rows: Any) -> bool:
    pyarrow = sys.modules.get("pyarrow")
    return pyarrow is not None and isinstance(rows, pyarrow.Table | pyarrow.RecordBatch)


def holds_strings(kind: Any) -> bool:
    """Of an Arrow type."""
    plain = kind.value_type if sys.modules["pyarrow"].types.is_dictionary(kind) else kind
    return str(plain) in ("string", "large_string", "string_view")


def rows_of(column: Any) -> Ragged | list[Any]:
    """Strings as a Ragged of their bytes. Other rows, such as words or ids, as a list."""
    pyarrow = sys.modules["pyarrow"]
    if len(column) == 0 or not holds_strings(column.type):
        return column.to_pylist()
    if pyarrow.types.is_dictionary(column.type):  # Arrow cannot expand a dictionary of string views in one step
        column = column.cast(pyarrow.dictionary(column.type.index_type, pyarrow.large_string()))
    column = column.cast(pyarrow.large_string())
    if isinstance(column, pyarrow.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if column.null_count:
        raise row_error(column.is_null().index(True).as_py(), " is null, not a string. Fill it in or filter it out.")
    _, bounds, data = column.buffers()
    offsets = np.frombuffer(bounds, np.int64, len(column) + 1, 8 * column.offset)
    values = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]].copy()  # Arrow's own is read-only
    return Ragged(torch.from_numpy(values), torch.from_numpy(offsets - offsets[0]))
