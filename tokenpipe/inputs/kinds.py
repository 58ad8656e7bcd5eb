"""What the rows of a column are. The first row that is not empty decides, and reading refuses those of another kind."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.ragged import Ragged
from tokenpipe.core.validation import validate_offsets
from tokenpipe.inputs.signals import is_signal

TEXTS, WORDS, IDS, SIGNALS = "texts", "words", "ids", "signals"


class Column:
    """`rows` are a list, a tuple or a Ragged."""

    __slots__ = "kind", "rows"

    def __init__(self, rows: Any) -> None:
        self.rows, self.kind = rows, _kind_of(rows)
        if self.kind == WORDS and isinstance(rows[0], np.ndarray):  # as pandas reads lists from Parquet
            self.rows = [row.tolist() if isinstance(row, np.ndarray) else row for row in rows]

    def __len__(self) -> int:
        return len(self.rows)

    def tolist(self) -> list[Any]:
        """The rows as Python's own objects."""
        if not isinstance(self.rows, Ragged):
            return list(self.rows)
        rows = validate_offsets(self.rows).tolist()
        return [bytes(row).decode() for row in rows] if self.kind == TEXTS else rows


def as_column(rows: Any) -> Column:
    return rows if isinstance(rows, Column) else Column(rows)


def _kind_of(rows: Any) -> str:
    if isinstance(rows, Ragged):
        return TEXTS if rows.values.dtype == torch.uint8 else IDS
    for row in rows:
        if not isinstance(row, list | np.ndarray | Tensor):
            return SIGNALS if is_signal(row) else TEXTS
        if getattr(row, "ndim", 1) == 0 or len(row) > 0:
            if getattr(row, "ndim", 1) == 1 and not isinstance(row, Tensor) and isinstance(row[0], str):
                return WORDS
            return SIGNALS if is_signal(row) else IDS
    return TEXTS if not rows else WORDS if isinstance(rows[0], list) else IDS
