"""Texts, or lists of words, as the bytes that an engine reads."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from tokenpipe.core.checks import check_text
from tokenpipe.core.errors import row_error
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import CPU
from tokenpipe.engines.choice import choose_engine
from tokenpipe.inputs.ids import offsets_of_rows
from tokenpipe.inputs.kinds import TEXTS, Column


class Text(NamedTuple):
    rows: Ragged
    # If the text came split into words: `rows` are the words, and these offsets group them.
    groups: Optional[Tensor] = None


def one_row(text: Text, row: int) -> Text:
    rows, groups = text
    offsets = rows.offsets[row : row + 2] if groups is None else rows.offsets[groups[row] : groups[row + 1] + 1]
    alone = Ragged(rows.values[offsets[0] : offsets[-1]], offsets - offsets[0])
    return Text(alone, None if groups is None else groups[row : row + 2] - groups[row])


def on_one_device(*sides: Column) -> list[Column]:
    """Strings and ids are read on the host. So bytes on a device stay there only beside other such bytes."""
    are_bytes = [isinstance(side.rows, Ragged) and side.kind == TEXTS for side in sides]
    devices = {side.rows.values.device if is_bytes else CPU for side, is_bytes in zip(sides, are_bytes, strict=True)}
    if len(devices) == 1:
        return list(sides)
    return [Column(side.rows.to(CPU)) if isinstance(side.rows, Ragged) else side for side in sides]


def read_text(rows: Any, device: torch.device, engine: Any = None) -> Text:
    engine = engine or choose_engine(rows)
    if isinstance(rows, Ragged):
        return Text(engine.validate_text(rows, device))
    if not rows or not isinstance(rows[0], list):
        return Text(engine.pack(rows, device))
    try:
        words = engine.pack(list(chain.from_iterable(map(list.__iter__, rows))), device)
        return Text(words, offsets_of_rows(rows).to(words.offsets.device, non_blocking=True))
    except (TypeError, ValueError):
        check_rows(rows)
        raise


def check_rows(rows: Sequence[Any], first_number: int = 0) -> None:
    """Name the row that `read_text` cannot read."""
    for number, row in enumerate(rows, first_number):
        if not isinstance(rows[0], list):
            check_text(row, number)
        elif not isinstance(row, list):
            problem = f" is not a list of words, as row {first_number} is: {row!r:.60}"
            raise row_error(number, problem, TypeError) from None
        else:
            for word in row:
                check_text(word, f"A word in row {number}")
