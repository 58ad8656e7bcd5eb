"""A row may come with a special token that the collator adds too, as a text that ends with eos does."""

import torch
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.core.indexing import extend, keep, marks, positions
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.tracing import surely_none
from tokenpipe.layout.batch import Rows
from tokenpipe.layout.layout import SpecialIds
from tokenpipe.layout.rows import rows_like
from tokenpipe.layout.template import Template


def without_repeats(rows: Rows, template: Template) -> Rows:
    """Drop a text's first or last token, if it is the special token that the template puts beside it."""
    first, second, layout, per_token, per_row = rows
    first = _trimmed(first, template.items, ids.FIRST, layout.special)
    if second is not None:
        second = _trimmed(second, template.items, ids.SECOND, layout.special)
    return Rows(first, second, layout, per_token, per_row)


def has_repeats(batch: dict[str, Tensor], special: SpecialIds) -> bool:
    """Whether a batch that the CPU kernels made in one step has an opening or closing token twice in a row."""
    real = batch["attention_mask"].numpy()
    matrices = (matrix.numpy() for name, matrix in batch.items() if name != "attention_mask")
    both_real = real[:, 1:] & real[:, :-1]
    return any(
        not set(_delimiters(special)).isdisjoint(each[:, 1:][both_real & (each[:, 1:] == each[:, :-1])].tolist())
        for each in matrices
    )


def _trimmed(rows: Ragged, items: list[int], text: int, special: SpecialIds) -> Ragged:
    if text not in items:
        return rows
    before, after = _delimiter(items, items.index(text) - 1, special), _delimiter(items, items.index(text) + 1, special)
    if before < 0 and after < 0:
        return rows
    values, starts, lasts = extend(rows.values, 0, 1), rows.offsets[:-1], rows.offsets[1:] - 1
    opens = (starts <= lasts) & (values[starts] == before)
    closes = (starts <= lasts) & (values[lasts.clamp(min=0)] == after)
    repeats = torch.cat([starts, lasts])[positions(torch.cat([opens, closes]))]
    if surely_none(repeats):
        return rows
    kept = keep(rows, ~marks(repeats, rows.values.size(0)))
    return rows_like(rows, kept.values, kept.offsets)


def _delimiter(items: list[int], place: int, special: SpecialIds) -> int:
    """The item at this place if it opens or closes rows, and else -1. A template may hold ordinary words too."""
    for token_id in _delimiters(special):
        if token_id is not None and 0 <= place < len(items) and items[place] == token_id:
            return token_id
    return -1


def _delimiters(special: SpecialIds) -> list[int | None]:
    return [special.edge, special.bos, special.cls, special.eos, special.sep]
