"""From the rows of any row encoder to a batch. What goes with the ids takes the same steps, so it lines up."""

from typing import NamedTuple, Optional

import torch
from torch import Tensor

from tokenpipe.core.dispatch import has_kernels
from tokenpipe.core.indexing import arange_like, fails, row_count
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.scripting import not_inlined
from tokenpipe.layout.layout import Layout, need, template_of, with_options
from tokenpipe.layout.options import CallOptions, Overrides, has_windows, override, row_limit
from tokenpipe.layout.padding import pad, pad_like, wrap_and_pad
from tokenpipe.layout.ragged_ops import filled, holds_more, interleave, rows_like
from tokenpipe.layout.template import Template, adding, is_text, wrap
from tokenpipe.layout.windows import find_windows


class PerToken(NamedTuple):
    """A value for each token of `Rows.first`, followed by one for each of `Rows.second`.

    On the way to a padded batch, they may be followed by unused `storage`.
    """

    key: str
    values: Tensor
    fill: int  # for added tokens and padding


class Rows(NamedTuple):
    """Rows of ids and how to lay them out. A row encoder gives them with no special token added."""

    first: Ragged
    second: Optional[Ragged]  # of pairs
    layout: Layout
    per_token: list[PerToken]
    per_row: dict[str, Tensor]  # in eager calls, a value may also be a list
    whole: Optional[Tensor] = None  # True for each row that packing must not split


class Matrix(NamedTuple):
    key: str
    template: Template
    fill: int
    dtype: torch.dtype
    source: str = "ids"  # or "spans" or "words", as in an `Alignment`


class Matrices(NamedTuple):
    """A batch of single texts, where it is nothing but their tokens in some templates, and `attention_mask`."""

    options: CallOptions
    each: list[Matrix]


def input_ids(layout: Layout, template: Template) -> Matrix:
    return Matrix("input_ids", template, need(layout.special.pad, "pad", "A batch"), layout.options.dtype)


def batch_matrices(layout: Layout) -> Optional[Matrices]:
    """What `to_batch` makes of single texts, unless the options ask for more."""
    options = layout.options
    if options.spaces or options.return_special_tokens_mask or options.return_token_type_ids:
        return None
    if options.return_sequence_ids or options.return_position_ids or options.padding == "none":
        return None
    template = template_of(layout, False)
    each = [input_ids(layout, template)]
    if options.return_offsets:
        each.append(Matrix("offset_mapping", adding(template, 0), 0, torch.int64, "spans"))
        each.append(Matrix("word_ids", adding(template, -1), -1, torch.int64, "words"))
    return Matrices(options, each)


def unpadded_matrix(layout: Layout) -> Optional[Matrices]:
    """What `assemble` makes of one text."""
    options = layout.options._replace(padding="longest", pad_to_multiple_of=None, return_offsets=False)
    matrix = Matrix("input_ids", template_of(layout, False), 0, torch.int64)
    return None if options.spaces else Matrices(options, [matrix])


def plain_rows(first: Ragged, second: Optional[Ragged], layout: Layout) -> Rows:
    per_token: list[PerToken] = []
    per_row: dict[str, Tensor] = {}
    return Rows(first, second, layout, per_token, per_row, None)


def in_windows(rows: Rows) -> Rows:
    """Where the options ask for windows, rows that are those, and so need no more truncation."""
    return _windows_of(rows) if has_windows(rows.layout.options) else rows


@not_inlined
def _windows_of(rows: Rows) -> Rows:
    first, second, layout = rows.first, rows.second, rows.layout
    windows = find_windows(first, second, template_of(layout, second is not None), layout.options, layout.from_left)
    places = torch.cat([windows.first.values, windows.second.values + first.values.size(0)])
    per_token = [PerToken(each.key, each.values[places], each.fill) for each in rows.per_token]
    per_row = rows.per_row.copy()
    if layout.options.overlap is not None:
        per_row["row_index"] = windows.rows
    own = layout.options
    whole = override(own, Overrides(), own.max_length, own.padding, "right", None)
    return Rows(
        _picked(first, windows.first),
        None if second is None else _picked(second, windows.second),
        with_options(layout, whole, False),
        per_token,
        per_row,
        None,
    )


def sequence_ids(rows: Rows) -> PerToken:
    values, second = torch.zeros_like(rows.first.values, dtype=torch.int64), rows.second
    if second is not None:
        values = torch.cat([values, torch.ones_like(second.values, dtype=torch.int64)])
    return PerToken("sequence_ids", values, -1)


def position_ids(mask: Tensor, first: int = 0) -> Tensor:
    """Counted from each row's first token. Padding gets the position before that, or 0."""
    return (mask.long().cumsum(1) * mask.long() + (first - 1)).clamp(min=0)


def to_batch(rows: Rows) -> dict[str, Tensor]:
    rows = in_windows(rows)
    first, second, layout = rows.first, rows.second, rows.layout
    options = layout.options
    if options.spaces > 0:
        first, second = _spaced(first, second, layout, need(layout.special.blank, "blank", "spaces="))
    template, pad_id = template_of(layout, second is not None), need(layout.special.pad, "pad", "A batch")
    ids, mask = wrap_and_pad(first, second, template, options, pad_id, options.dtype)
    return _complete({"input_ids": ids, "attention_mask": mask}, rows)


def assemble(rows: Rows) -> Ragged:
    """The ids as they stand in a batch, before padding."""
    layout = rows.layout
    blank = need(layout.special.blank, "blank", "spaces=") if layout.options.spaces > 0 else 0
    return _assemble(rows.first, rows.second, template_of(layout, rows.second is not None), blank, layout)


def assembled(rows: Rows) -> Rows:
    """The rows as they stand in a batch, before padding: cut, with their special tokens, and with all their values."""
    rows = in_windows(rows)
    options, per_token = rows.layout.options, _all_per_token(rows)
    template = template_of(rows.layout, rows.second is not None)
    per_token = [PerToken(each.key, assemble_values(rows, each, template), each.fill) for each in per_token]
    if _has_types(rows):
        per_token.append(PerToken("token_type_ids", _token_types(rows).values.to(options.dtype), 0))
    if options.return_special_tokens_mask:
        per_token.append(PerToken("special_tokens_mask", _added_tokens(rows).values != 0, 1))
    return Rows(assemble(rows), None, finished(rows.layout), per_token, rows.per_row, rows.whole)


def finished(layout: Layout) -> Layout:
    """For rows to which nothing more is added. They are only cut and padded."""
    nothing_more = Overrides(
        add_special_tokens=False,
        spaces=0,
        return_special_tokens_mask=False,
        return_token_type_ids=False,
        return_sequence_ids=False,
    )
    own = layout.options
    options = override(own, nothing_more, own.max_length, own.padding, own.truncation, own.overlap)
    return with_options(layout, options, layout.from_left)


def assemble_values(rows: Rows, per_token: PerToken, template: Template) -> Tensor:
    """The values in the order that their ids have in the template."""
    first, second, layout, values = rows.first, rows.second, rows.layout, per_token.values
    if len(template.items) == 1 and row_limit(layout.options) == 1 << 62 and layout.options.spaces == 0:
        return values
    first = rows_like(first, arange_like(first.values) + 1, first.offsets)
    if second is not None:
        second = rows_like(second, arange_like(second.values) + first.values.size(0) + 1, second.offsets)
    numbers = _assemble(first, second, adding(template, 0), 0, layout).values
    filler = values.new_full([1] + list(values.shape[1:]), per_token.fill)  # noqa: RUF005
    return torch.cat([filler, values])[numbers.to(values.device, torch.int64)]


@has_kernels
@not_inlined
def padded_values(first: Ragged, rows: Rows, per_token: PerToken, mask: Tensor) -> Tensor:
    """The values at the places of their ids in a batch. `first` is that of the rows, and picks the engine."""
    template = template_of(rows.layout, rows.second is not None)
    return pad_like(assemble_values(rows, per_token, template), mask, per_token.fill)


def _complete(batch: dict[str, Tensor], rows: Rows) -> dict[str, Tensor]:
    """Add to `input_ids` and `attention_mask` all the other keys that the rows have or the options ask for."""
    layout, mask = rows.layout, batch["attention_mask"]
    if layout.options.padding == "none" and fails(~mask, "Without padding, the rows must be equally long."):
        raise ValueError(
            "Without padding, the rows must be equally long to make a tensor. Pass padding=True, or call "
            "encode_batch for unpadded rows."
        )
    if _has_types(rows):
        batch["token_type_ids"] = pad(_token_types(rows), layout.options, 0, layout.options.dtype)[0]
    if layout.options.return_special_tokens_mask:
        batch["special_tokens_mask"] = pad(_added_tokens(rows), layout.options, 1, torch.bool)[0]
    for per_token in _all_per_token(rows):
        batch[per_token.key] = padded_values(rows.first, rows, per_token, mask)
    if layout.options.return_position_ids:
        batch["position_ids"] = position_ids(mask, layout.first_position)
    batch.update(rows.per_row)
    return batch


def _all_per_token(rows: Rows) -> list[PerToken]:
    return rows.per_token + [sequence_ids(rows)] if rows.layout.options.return_sequence_ids else rows.per_token  # noqa: RUF005


def _picked(rows: Ragged, places: Ragged) -> Ragged:
    return rows_like(rows, rows.values[places.values], places.offsets)


def _assemble(first: Ragged, second: Optional[Ragged], template: Template, blank: int, layout: Layout) -> Ragged:
    if layout.options.spaces > 0:
        first, second = _spaced(first, second, layout, blank)
    return wrap(first, second, template, layout.options)


@not_inlined
def _spaced(first: Ragged, second: Optional[Ragged], layout: Layout, blank: int) -> tuple[Ragged, Optional[Ragged]]:
    spaces = layout.options.spaces
    most = layout.options.max_batch_tokens // (spaces + 1) - row_count(first) * (1 if second is None else 2)
    if holds_more(first, second, most):
        raise ValueError(f"With spaces={spaces}, these rows are over max_batch_tokens before they are cut.")
    return interleave(first, blank, spaces), None if second is None else interleave(second, blank, spaces)


def _has_types(rows: Rows) -> bool:
    asked = rows.layout.options.return_token_type_ids
    return (rows.layout.templates.types_pairs and rows.second is not None) if asked is None else asked


@not_inlined
def _token_types(rows: Rows) -> Ragged:
    second, layout, options = rows.second, rows.layout, rows.layout.options
    template = layout.templates.single if second is None else layout.templates.pair
    types = layout.templates.single_types if second is None else layout.templates.pair_types
    items: list[int] = []
    of_text = [0, 0]
    for item, type_id in zip(template.items, types):  # noqa: B905
        if is_text(item):
            of_text[item % 2] = type_id  # FIRST is even
        if is_text(item) or options.add_special_tokens:
            items.append(item if is_text(item) else type_id)
    first = _constant(rows.first, of_text[0], options.spaces)
    second = None if second is None else _constant(second, of_text[1], options.spaces)
    return wrap(first, second, Template(items, True), options)


def _constant(rows: Ragged, value: int, spaces: int) -> Ragged:
    return interleave(filled(rows, value), value, spaces) if spaces > 0 else filled(rows, value)


@not_inlined
def _added_tokens(rows: Rows) -> Ragged:
    """1 for each token that the tokenizer adds, and 0 for those of the texts."""
    second, layout = rows.second, rows.layout
    template = adding(template_of(layout, second is not None), 1)
    return _assemble(filled(rows.first, 0), None if second is None else filled(second, 0), template, 1, layout)
