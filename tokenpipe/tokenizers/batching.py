"""From rows of ids to a batch. What goes with the ids is laid out by the same steps, so it lines up."""

from typing import Optional

import torch
from torch import Tensor

from tokenpipe.ops.indexing import row_count
from tokenpipe.ops.layout import Template, filled, holds_more, interleave, pad, wrap
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers.alignment import Alignment
from tokenpipe.tokenizers.request import Request


def check_pairs(first: Ragged, second: Ragged) -> None:
    if row_count(first) != row_count(second):
        raise ValueError(f"There are {len(first)} texts but {len(second)} pairs.")


def assemble(first: Ragged, second: Optional[Ragged], template: Template, blank: int, request: Request) -> Ragged:
    """The rows as they stand in a batch, before padding."""
    if request.spaces > 0:
        most = request.layout.max_batch_tokens // (request.spaces + 1) - row_count(first) * (1 if second is None else 2)
        if holds_more(first, second, most):
            raise ValueError(f"With spaces={request.spaces}, these rows are over max_batch_tokens before they are cut.")
        first = interleave(first, blank, request.spaces)
        second = None if second is None else interleave(second, blank, request.spaces)
    return wrap(first, second, template, request.layout)


def token_type_ids(
    first: Ragged, second: Optional[Ragged], template: Template, types: list[int], request: Request
) -> Tensor:
    """`types` are those of the tokens in the middle of a pair, and then that of all that follows."""
    closing = [0 if second is None else types[-1]] * len(template.closing)
    marked = Template([0] * len(template.opening), types[: len(template.middle)], closing, True)
    first = _constant(first, 0, request.spaces)
    second = None if second is None else _constant(second, types[-1], request.spaces)
    return pad(wrap(first, second, marked, request.layout), request.layout, 0, request.layout.dtype)[0]


def special_tokens_mask(first: Ragged, second: Optional[Ragged], template: Template, request: Request) -> Tensor:
    """True on what the tokenizer added, padding included."""
    second = None if second is None else _constant(second, 0, 0)
    return lay_out(_constant(first, 0, 0), second, template, 1, request, torch.bool)


def offset_mapping(first: Alignment, second: Optional[Alignment], template: Template, request: Request) -> Tensor:
    starts = None if second is None else Ragged(second.starts, second.offsets)
    ends = None if second is None else Ragged(second.ends, second.offsets)
    return torch.stack(
        [
            lay_out(Ragged(first.starts, first.offsets), starts, template, 0, request, torch.int64),
            lay_out(Ragged(first.ends, first.offsets), ends, template, 0, request, torch.int64),
        ],
        dim=2,
    )


def word_ids(first: Alignment, second: Optional[Alignment], template: Template, request: Request) -> Tensor:
    words = None if second is None else Ragged(second.words, second.offsets)
    return lay_out(Ragged(first.words, first.offsets), words, template, -1, request, torch.int64)


def lay_out(
    first: Ragged,
    second: Optional[Ragged],
    template: Template,
    filler: int,
    request: Request,
    dtype: torch.dtype,
) -> Tensor:
    """A value per token as a matrix, with `filler` wherever the ids have something added."""
    rows = assemble(first, second, _filled(template, filler), filler, request)
    return pad(rows, request.layout, filler, dtype)[0]


def _filled(template: Template, value: int) -> Template:
    return Template(
        [value] * len(template.opening), [value] * len(template.middle), [value] * len(template.closing), True
    )


def _constant(rows: Ragged, value: int, spaces: int) -> Ragged:
    return interleave(filled(rows, value), value, spaces) if spaces > 0 else filled(rows, value)
