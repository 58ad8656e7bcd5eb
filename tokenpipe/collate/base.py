"""What the collators share: reading rows, and layout options that fall back on the tokenizer's."""

from collections.abc import Mapping, Sequence
from typing import Any, Optional, TypeVar

import torch
from torch import nn

from tokenpipe.ops.layout import check_count
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import Tokenizer
from tokenpipe.tokenizers.request import Request, override
from tokenpipe.tokenizers.rows import as_rows, holds_ids, read_ids, read_text, unzip
from tokenpipe.tokenizers.spec import need

Self = TypeVar("Self", bound="Collator")


class Collator(nn.Module):
    """`field` names the text, or the two of a pair, in dict rows. An option left at None is the tokenizer's."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        field: str | tuple[str, str] | None = None,
        max_length: int | None = None,
        padding: str | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        truncation: str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(tokenizer, Tokenizer):
            raise TypeError(f"{type(self).__name__} takes a tokenpipe tokenizer, not {type(tokenizer).__name__}.")
        self.tokenizer = tokenizer
        self.field = field
        self.max_length = None if max_length is None else check_count("max_length", max_length, 1)
        self.padding = padding
        self.pad_to_multiple_of = (
            None if pad_to_multiple_of is None else check_count("pad_to_multiple_of", pad_to_multiple_of, 1)
        )
        self.padding_side = padding_side
        self.truncation = truncation
        self.dtype = dtype
        self._request()  # a wrong option fails here, not in a worker

    def train(self: Self, mode: bool = True) -> Self:
        self.training = mode  # and not the tokenizer's, which others may share
        return self

    def _request(self) -> Request:
        tokenizer = self.tokenizer
        return override(
            tokenizer._request,
            tokenizer.vocab_size,
            self.max_length,
            self.padding,
            self.pad_to_multiple_of,
            self.padding_side,
            self.truncation,
            self.dtype,
        )

    def _ids(self, rows: list[str], device: torch.device) -> Ragged:
        """The tokens of each row, whole and with nothing added."""
        tokenizer = self.tokenizer
        if torch.jit.is_scripting():
            return tokenizer._ids(tokenizer._read(rows, None, device)[0])
        else:
            return _any_ids(tokenizer, pick_field(as_rows(rows), self.field), device)

    def _pair_ids(self, rows: list[str], pairs: Optional[list[str]], device: torch.device) -> tuple[Ragged, Ragged]:
        """`_ids` for both texts of each pair."""
        if not torch.jit.is_scripting():
            rows, pairs = unzip(pick_field(as_rows(rows), self.field), pairs)
            pairs = [] if pairs is None and len(rows) == 0 else pairs
        if pairs is None:
            raise TypeError("Each row must be a pair: a tuple of two texts, or a dict with field=(first, second).")
        first, second = self._ids(rows, device), self._ids(pairs, device)
        if len(first) != len(second):
            raise ValueError(f"There are {len(first)} texts but {len(second)} pairs.")
        return first, second

    def _opening_id(self) -> int:
        tokenizer = self.tokenizer
        return need(_first([tokenizer.edge_id, tokenizer.bos_id, tokenizer.cls_id]), "edge", "Opening a row")

    def _closing_id(self) -> int:
        tokenizer = self.tokenizer
        return need(_first([tokenizer.edge_id, tokenizer.eos_id, tokenizer.sep_id]), "edge", "Closing a row")


def _any_ids(tokenizer: Tokenizer, rows: Any, device: torch.device) -> Ragged:
    if not holds_ids(rows):
        return tokenizer._ids(read_text(rows, device))
    ids = read_ids(rows)
    tokenizer._decoder.check(ids)
    return ids


def _first(ids: list[Optional[int]]) -> Optional[int]:
    for token_id in ids:
        if token_id is not None:
            return token_id
    return None


def pick_field(rows: Any, field: str | Sequence[str] | None) -> Any:
    """Of rows that are dicts, the named field: by default their only one, or "text"."""
    if isinstance(rows, Ragged) or not rows or not isinstance(rows[0], Mapping):
        return rows
    if field is None:
        field = next(iter(rows[0])) if len(rows[0]) == 1 else "text"
    if not isinstance(field, str):
        return list(zip(*(pick_field(rows, name) for name in field), strict=True))
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(f"Row {number} is not a dict, as row 0 is: {row!r:.60}")
        if field not in row:
            raise ValueError(f"Row {number} has no field {field!r}. Choose from {list(row)} with field=.")
    return [row[field] for row in rows]
