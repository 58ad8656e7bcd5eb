"""What the objectives that predict the next token share."""

from tokenpipe.core.errors import refuse_row
from tokenpipe.core.indexing import fails, first_set, offsets_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.layout.batch import PerToken, Rows, assemble_values, finished
from tokenpipe.layout.layout import with_overrides
from tokenpipe.layout.options import CallOptions, Overrides, row_limit
from tokenpipe.layout.template import Template, around, wrap


def in_template(rows: Rows, template: Template) -> Rows:
    """Finished rows with the ids of this template, not yet cut. The added tokens are cut like any other."""
    uncut = with_overrides(rows.layout, Overrides(truncation="none", spaces=0))
    whole = Rows(rows.first, rows.second, uncut, rows.per_token, rows.per_row, None)
    per_token = [PerToken(each.key, assemble_values(whole, each, template), each.fill) for each in rows.per_token]
    ids = wrap(rows.first, rows.second, template, uncut.options)
    return Rows(ids, None, finished(rows.layout), per_token, rows.per_row, None)


def shifted(opening: list[int], closing: list[int]) -> tuple[Template, Template]:
    """For inputs, and for the token that follows each. A row that is cut ends with its true next token."""
    return around(opening, opening[:0], False, False), around(opening[1:], closing, False, False)


def check_learnt(labels: Ragged, options: CallOptions, ignore_index: int, may_be_empty: bool) -> None:
    """Refuse a row that has no label once it is cut. Alone, it would make the loss NaN."""
    before, limit = offsets_of(labels.values != ignore_index), row_limit(options)
    starts, ends = labels.offsets[:-1], labels.offsets[1:]
    is_empty = before[ends] == before[(starts + 1).minimum(ends)]  # a row's first token is never predicted
    if not may_be_empty and fails(is_empty, "A row has nothing to learn."):
        refuse_row(first_set(is_empty), " has nothing to learn: none of its tokens after the first has a label.")
    if limit == 1 << 62 or options.truncation == "error" or options.overlap is not None:
        return
    is_cut, from_left = ends - starts > limit, options.truncation == "left"
    starts, ends = (starts.maximum(ends - limit), ends) if from_left else (starts, ends.minimum(starts + limit))
    is_lost = is_cut & (before[ends] == before[(starts + 1).minimum(ends)])
    if fails(is_lost, "A row has nothing to learn within max_length."):
        row, other_side = first_set(is_lost), "right" if from_left else "left"
        refuse_row(
            row,
            f" has nothing to learn within max_length={limit}, of its {int(labels.lengths()[row])} tokens. "
            f'Raise max_length, or cut with truncation="{other_side}".',
        )
