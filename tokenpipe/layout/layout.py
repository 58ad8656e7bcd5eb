"""All that a batch depends on besides its rows: the options, the templates and the special ids."""

from typing import NamedTuple, Optional

import torch

from tokenpipe.core import ids
from tokenpipe.core.checks import check_count
from tokenpipe.layout.options import CallOptions, Overrides, as_word, check_options, override
from tokenpipe.layout.template import Template, around, opening_of


class SpecialIds(NamedTuple):
    pad: Optional[int]
    unk: Optional[int]
    bos: Optional[int]
    eos: Optional[int]
    cls: Optional[int]
    sep: Optional[int]
    mask: Optional[int]
    edge: Optional[int]
    blank: Optional[int]


class Templates(NamedTuple):
    """An item is UNKNOWN where the family needs a token that the vocabulary lacks."""

    single: Template
    pair: Template
    single_types: list[int]  # the type id of each item
    pair_types: list[int]
    types_pairs: bool  # whether pairs get token_type_ids unasked
    add_eos: bool  # whether an objective closes a document


class Layout(NamedTuple):
    options: CallOptions
    templates: Templates
    special: SpecialIds
    vocab_size: int
    model_max_length: Optional[int] = None
    from_left: bool = False  # the side that is cut, also where `truncation` names a text instead
    first_position: int = 0  # RoBERTa counts from its pad id + 1


def with_overrides(layout: Layout, given: Overrides) -> Layout:
    own, overlap, kind = layout.options, given.overlap, given.return_tensors
    if kind is not None and kind != "pt":
        raise ValueError(f'A batch is of PyTorch tensors, so return_tensors can only be "pt", not "{kind}".')
    truncation, max_length = read_truncation(given.truncation, given.max_length, layout)
    padding = read_padding(given.padding)
    if overlap is not None:
        overlap = check_count("overlap", overlap, 0)
    elif truncation is None or truncation not in ["none", "error"]:  # a call that cuts nothing has no windows
        overlap = own.overlap
    options = override(
        own,
        given,
        own.max_length if max_length is None else check_count("max_length", max_length, 1),
        own.padding if padding is None else padding,
        own.truncation if truncation is None else truncation,
        overlap,
    )
    check_options(options, layout.vocab_size)
    from_left = options.truncation == "left" or (layout.from_left and options.truncation != "right")
    return with_options(layout, options, from_left)


def with_options(layout: Layout, options: CallOptions, from_left: bool) -> Layout:
    _, templates, special, vocab_size, model_max_length, _, first_position = layout
    return Layout(options, templates, special, vocab_size, model_max_length, from_left, first_position)


def read_padding(padding: Optional[str]) -> Optional[str]:
    """From transformers' words to ours."""
    if not torch.jit.is_scripting():
        padding = as_word(padding, "longest", "none")
    return "none" if padding is not None and padding == "do_not_pad" else padding


def read_truncation(
    name: Optional[str], max_length: Optional[int], layout: Layout
) -> tuple[Optional[str], Optional[int]]:
    """From transformers' words to ours. With their words, `max_length` defaults to the model's."""
    if not torch.jit.is_scripting():
        name = as_word(name, "longest_first", "none")
    if name is None:
        return name, max_length
    if name not in ["longest_first", "only_first", "only_second"]:
        return "none" if name == "do_not_truncate" else name, max_length
    if max_length is None and layout.options.max_length is None:
        max_length = layout.model_max_length
        if max_length is None and name == "longest_first":
            raise ValueError(
                "truncation=True needs a length to cut to, and this tokenizer has no model_max_length. "
                "Pass max_length=, or leave truncation out."
            )
    return ("left" if layout.from_left else "right") if name == "longest_first" else name, max_length


def template_of(layout: Layout, paired: bool) -> Template:
    if not layout.options.add_special_tokens:
        nothing: list[int] = []
        return around(nothing, nothing, paired, True)
    template = layout.templates.pair if paired else layout.templates.single
    if ids.UNKNOWN in template.items:
        own_opening(layout)
        raise ValueError(lacks("eos", "Unless add_eos=False, a row"))
    return template


def own_opening(layout: Layout) -> list[int]:
    """What a row of the tokenizer's own batch opens with."""
    opening = opening_of(layout.templates.single)
    if ids.UNKNOWN in opening:
        raise ValueError(lacks("bos", "Unless add_bos=False, a row"))
    return opening


def opening_id(special: SpecialIds) -> int:
    """For an objective that cannot do without one. Where there is none, the closing token opens too, as in GPT-2."""
    return need(_first_id([special.edge, special.bos, special.cls, special.eos, special.sep]), "edge", "Opening a row")


def closing_id(special: SpecialIds) -> int:
    return need(_first_id([special.edge, special.eos, special.sep]), "edge", "Closing a row")


def need(token_id: Optional[int], role: str, purpose: str) -> int:
    """The id of a role, which must exist."""
    if token_id is None:
        raise ValueError(lacks(role, purpose))
    return token_id


def lacks(role: str, purpose: str) -> str:
    return (
        f'{purpose} needs a token for the role "{role}", and this tokenizer has none. '
        f'Name one of its vocabulary with {role}_token="...".'
    )


def _first_id(candidates: list[Optional[int]]) -> Optional[int]:
    for token_id in candidates:
        if token_id is not None:
            return token_id
    return None
