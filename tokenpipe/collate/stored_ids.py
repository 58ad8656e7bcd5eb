"""Rows that were tokenized before: their padding, their own labels, and the tokenizer that wrote them."""

from collections.abc import Mapping, Sized
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from tokenpipe.core.errors import row_error
from tokenpipe.core.indexing import first_set, keep, offsets_of
from tokenpipe.core.marks import origin_of, origins_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.inputs.columns import Columns
from tokenpipe.inputs.ids import read_ids, read_values
from tokenpipe.inputs.kinds import IDS, Column
from tokenpipe.layout.batch import PerToken, Rows, finished
from tokenpipe.layout.layout import Layout
from tokenpipe.layout.options import row_limit
from tokenpipe.layout.repeats import is_not_padding, kept_tokens, repeated
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.fingerprint import fingerprint

USUAL_IGNORE_INDEX = -100
LEARNT_MASKS = ["completion_mask", "assistant_masks"]  # TRL's names

_fingerprints: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()  # by row encoder


def check_origins(column: Column, collator: Any, tokenizer: Tokenizer | None = None, closes: bool = True) -> None:
    """Refuse rows of token files that another tokenizer wrote, and windows that would be closed as documents."""
    tokenizer = tokenizer or collator.tokenizer
    for origin in [] if isinstance(column.rows, Ragged) else origins_of(column.rows):
        if origin.fingerprint not in _fingerprints_of(tokenizer):
            raise ValueError(
                f"These rows are from token files that another tokenizer wrote than this {tokenizer!r:.200}. Their "
                "vocabularies differ, or options that change ids. Use the one that wrote them, or encode them again."
            )
        if closes and origin.is_window and collator.causal and collator.ends(collator.layout())[1]:
            raise ValueError(
                f"{type(collator).__name__} would take each window of a TokenDataset(length=) for a whole document, "
                "so a model would learn a false end of text after each. Leave out length=, or use "
                "tp.ContiguousBatches(tp.TokenDataset(folder), batch_size, length)."
            )


def _fingerprints_of(tokenizer: Tokenizer) -> set[str]:
    """Whether special tokens were parsed does not change what an id means."""
    encoder = tokenizer.row_encoder
    if encoder not in _fingerprints:
        _fingerprints[encoder] = {fingerprint(tokenizer, parse_special_tokens=parses) for parses in (False, True)}
    return _fingerprints[encoder]


def without_stored_padding(rows: Rows, columns: Columns, first: Column, second: Column | None, tokenizer: Any) -> Rows:
    """By their `attention_mask` if they have one. Stored pairs keep their special tokens, and so their types."""
    types = None
    if second is None and "token_type_ids" in columns:
        types = read_values(columns["token_type_ids"], rows.first, "token_type_ids").values
    if second is None and "attention_mask" in columns:
        mask = stored_mask(rows, columns, "attention_mask")
    else:
        sides = [(rows.first, first)] + ([] if second is None or rows.second is None else [(rows.second, second)])
        mask = torch.cat([_is_real(ids, column, columns, rows.layout, tokenizer.pad_token) for ids, column in sides])
    if types is None or not types.any():
        return rows if mask.all() else kept_tokens(rows, mask)
    per_token = [*rows.per_token, PerToken("token_type_ids", types, 0)]
    rows = kept_tokens(rows._replace(layout=finished(rows.layout), per_token=per_token), mask)
    if (is_long := rows.first.lengths() > row_limit(rows.layout.options)).any():
        raise row_error(
            first_set(is_long),
            " is a stored pair that is longer than max_length, and to cut it would drop its special tokens. Pass its "
            "two texts, or tokenize them again with this max_length.",
        )
    return rows


def stored_targets(targets: Column, columns: Columns, tokenizer: Tokenizer, ignore_index: int) -> Column:
    """Targets that are ids, without their padding, which may also be that of labels."""
    ids = read_ids(targets.rows)
    before = offsets_of((ids.values != USUAL_IGNORE_INDEX) & (ids.values != ignore_index))
    ids = keep(ids, before[:-1] < before[ids.offsets[1:]].repeat_interleave(ids.lengths()))
    return Column(keep(ids, _is_real(ids, targets, columns, tokenizer.row_encoder.layout, tokenizer.pad_token)))


def _is_real(ids: Ragged, column: Column, columns: Columns, layout: Layout, pad_token: str | None) -> Tensor:
    """A Ragged and the rows of token files are never padded."""
    if column.kind != IDS or isinstance(column.rows, Ragged) or origin_of(column.rows[0]):
        return torch.ones_like(ids.values, dtype=torch.bool)
    is_even = len(set(map(len, column.rows))) == 1
    # A token that is named for padding has no other use. Others have, as Qwen's ends documents.
    if "pad" in (pad_token or "").lower() or (is_even and (columns.names or columns.is_matrix)):
        return is_not_padding(ids, layout, ["left", "right"])
    usual = [layout.options.padding_side] if is_even and len(column) > 1 else []
    return is_not_padding(ids, layout, usual + _sides_with_two_pads(ids, layout))


def _sides_with_two_pads(ids: Ragged, layout: Layout) -> list[str]:
    if (pad := layout.special.pad) is None or pad == layout.special.unk:
        return []
    ends = {"left": repeated(ids, [pad, pad], [])[0], "right": repeated(ids, [], [pad, pad])[1]}
    return [side for side, sizes in ends.items() if sizes.any()]


def refuse_learnt_masks(columns: Columns, collator: Any) -> None:
    """For a causal collator that is about to learn every id."""
    for name in filter(columns.__contains__, LEARNT_MASKS):
        if name not in collator.keep:
            raise ValueError(
                f"These rows have a {name}, but this {type(collator).__name__} would learn all their tokens. Use "
                'tp.CausalLM with the ids in the field "input_ids", or remove that mask from the rows.'
            )


def stored_mask(rows: Rows, columns: Columns, name: str) -> Tensor:
    return read_values(columns[name], rows.first, name).values != 0


def bring_labels(columns: Columns) -> bool:
    """Whether the rows have ids, and say for each whether it is learnt."""
    if "input_ids" not in columns.names:
        return False
    return any(name in columns for name in LEARNT_MASKS) or ("labels" in columns and _are_rows(columns["labels"]))


def stored_labels(rows: Rows, columns: Columns, ignore_index: int, decoder: Any) -> Ragged:
    labels = rows.first.values
    if "labels" in columns and _are_rows(columns["labels"]):
        labels = read_values(columns["labels"], rows.first, "labels").values
        if labels.is_floating_point():
            raise TypeError("The labels of tokens must be integers, not floats.")
    is_learnt = (labels != USUAL_IGNORE_INDEX) & (labels != ignore_index)
    decoder.check(Ragged(labels * is_learnt, rows.first.offsets))
    for name in filter(columns.__contains__, LEARNT_MASKS):
        is_learnt &= stored_mask(rows, columns, name)
    return Ragged(torch.where(is_learnt, labels, ignore_index), rows.first.offsets)


def _are_rows(labels: list[Any]) -> bool:
    """As opposed to a class for each row."""
    first = labels[0] if labels else None
    return isinstance(first, Sized) and not isinstance(first, str | Mapping) and getattr(first, "ndim", 1) == 1
