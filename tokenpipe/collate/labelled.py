"""Documents whose labels are known before they are cut: a conversation's, or those that rows bring."""

from collections.abc import Mapping, Sized
from typing import Any

from torch import Tensor

from tokenpipe.collate.fields import are_records, column
from tokenpipe.collate.next_token import Documents
from tokenpipe.core.indexing import first_set, keep, offsets_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.choice import choose_engine
from tokenpipe.layout.layout import Layout
from tokenpipe.layout.template import around, wrap
from tokenpipe.stages.decoders.table import DecodingTable
from tokenpipe.tokenizers.rows import read_ids

USUAL_IGNORE_INDEX = -100


def bring_labels(rows: Any, field: Any) -> bool:
    """A label for each token, and not a class for the row."""
    if field not in (None, "input_ids") or not are_records(rows) or "input_ids" not in rows[0]:
        return False
    labels = rows[0].get("labels")
    return isinstance(labels, Sized) and not isinstance(labels, str | Mapping) and getattr(labels, "ndim", 1) == 1


def own_documents(rows: Any, decoder: DecodingTable, layout: Layout, ignore_index: int) -> Documents:
    """Nothing is added to the rows. If they have an `attention_mask`, their padding is taken off."""
    names = ["input_ids", "labels", *["attention_mask"] * ("attention_mask" in rows[0])]
    ids, *others = (read_ids(list(map(_integers, column(rows, name, None)))) for name in names)
    for name, other in zip(names[1:], others, strict=True):
        if (differs := ids.lengths() != other.lengths()).any():
            row = first_set(differs)
            raise ValueError(
                f"Row {row} has {int(ids.lengths()[row])} input_ids, but {int(other.lengths()[row])} {name}."
            )
    is_ignored = (others[0].values == USUAL_IGNORE_INDEX) | (others[0].values == ignore_index)
    decoder.check(ids)
    decoder.check(Ragged(others[0].values.masked_fill(is_ignored, 0), ids.offsets))
    labels = Ragged(others[0].values.masked_fill(is_ignored, ignore_index), ids.offsets)
    for mask in others[1:]:
        ids, labels = keep(ids, mask.values != 0), keep(labels, mask.values != 0)
    return labelled_documents(ids, labels, layout, ignore_index)


def labelled_documents(ids: Ragged, labels: Ragged, layout: Layout, ignore_index: int) -> Documents:
    """Cut to `max_length`. A row that has nothing to learn is an error: alone, it would make the loss NaN."""
    adopt, bare = choose_engine().adopt, around([], [], False, False)
    inputs, answers = (wrap(adopt(rows), None, bare, layout.options) for rows in (ids, labels))
    if (is_lost := _learnt_counts(answers, ignore_index) == 0).any():
        row = first_set(is_lost)
        if _learnt_counts(labels, ignore_index)[row] == 0:
            raise ValueError(f"Row {row} has nothing to learn: none of its tokens after the first has a label.")
        other_side = "right" if layout.options.truncation == "left" else "left"
        raise ValueError(
            f"Row {row} has nothing to learn within max_length={layout.options.max_length}, of its "
            f'{int(ids.lengths()[row])} tokens. Raise max_length, or cut with truncation="{other_side}".'
        )
    return Documents(inputs, answers, layout)


def _learnt_counts(labels: Ragged, ignore_index: int) -> Tensor:
    """A row's first token is never predicted."""
    before, ends = offsets_of(labels.values != ignore_index), labels.offsets[1:]
    return before[ends] - before[(labels.offsets[:-1] + 1).minimum(ends)]


def _integers(row: Any) -> Any:
    return row.long() if isinstance(row, Tensor) and not row.is_floating_point() else row
