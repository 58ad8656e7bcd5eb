"""What the collators share: reading rows, and layout options that fall back on the tokenizer's."""

import operator
import warnings
from collections.abc import Iterable
from typing import Any, ClassVar, Optional, TypeVar

import torch
from torch import Tensor, nn

from tokenpipe.collate.fields import pick_field, with_kept
from tokenpipe.ops.layout import check_count
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import Tokenizer
from tokenpipe.tokenizers.batching import check_pairs
from tokenpipe.tokenizers.device import deliver
from tokenpipe.tokenizers.request import Request, override
from tokenpipe.tokenizers.rows import as_rows, holds_ids, read_ids, unzip

Self = TypeVar("Self", bound="Collator")


class Collator(nn.Module):
    """`field` names the text, or the two of a pair, in dict rows, and `keep` other fields to pass on.

    An option left at None is the tokenizer's.
    """

    __jit_ignored_attributes__: ClassVar[list[str]] = ["field", "keep"]

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        field: str | tuple[str, str] | None = None,
        keep: str | Iterable[str] = (),
        ignore_index: int = -100,
        max_length: int | None = None,
        padding: str | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        truncation: str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.tokenizer = check_tokenizer(self, tokenizer)
        self.field, self.keep = field, [keep] if isinstance(keep, str) else list(keep)
        self.ignore_index = operator.index(ignore_index)
        self.max_length = None if max_length is None else check_count("max_length", max_length, 1)
        self.padding = padding
        self.pad_to_multiple_of = (
            None if pad_to_multiple_of is None else check_count("pad_to_multiple_of", pad_to_multiple_of, 1)
        )
        self.padding_side = padding_side
        self.truncation = truncation
        self.dtype = dtype
        self._request()  # a wrong option fails here, not in a worker

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from tokenpipe.tokenizers.compiled import outside_graph

            return outside_graph(super().__call__, *arguments, **options)
        return super().__call__(*arguments, **options)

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

    def forward(self, rows: list[str], pairs: Optional[list[str]] = None) -> dict[str, Tensor]:
        """The batch of these rows. Eager, they may also be tuples, dicts, lists of words, or ids."""
        device = self.tokenizer._device()
        if not torch.jit.is_scripting():
            rows = as_rows(rows)
            return with_kept(deliver(self._collate(rows, pairs, device), device), rows, self.keep, device)
        return deliver(self._collate(rows, pairs, device), device)

    def _collate(self, rows: list[str], pairs: Optional[list[str]], device: torch.device) -> dict[str, Tensor]:
        raise NotImplementedError

    def _unzip(self, rows: list[str], pairs: Optional[list[str]]) -> tuple[list[str], Optional[list[str]]]:
        if not torch.jit.is_scripting():
            rows, pairs = unzip(pick_field(rows, self.field), pairs)
            _warn_if_wrapped(rows, self.tokenizer)
        return rows, pairs

    def _both(self, rows: list[str], pairs: Optional[list[str]]) -> tuple[list[str], list[str]]:
        """`_unzip` where every row has to be a pair."""
        firsts, seconds = self._unzip(rows, pairs)
        if seconds is not None:
            return firsts, seconds
        if len(firsts) > 0:
            raise TypeError("Each row must be a pair: a tuple of two texts, or a dict with field=(first, second).")
        return firsts, firsts

    def _read(
        self, rows: list[str], pairs: Optional[list[str]], device: torch.device
    ) -> tuple[Ragged, Optional[Ragged]]:
        """The tokens of each row, and of its second text if it has one: whole, and with nothing added."""
        firsts, seconds = self._unzip(rows, pairs)
        first = self.tokenizer._row_ids(firsts, device)
        if seconds is None:
            return first, None
        second = self.tokenizer._row_ids(seconds, device)
        check_pairs(first, second)
        return first, second


def check_tokenizer(collator: Collator, tokenizer: Tokenizer) -> Tokenizer:
    if not isinstance(tokenizer, Tokenizer):
        raise TypeError(f"{type(collator).__name__} takes a tokenpipe tokenizer, not {type(tokenizer).__name__}.")
    return tokenizer


def _warn_if_wrapped(rows: Any, tokenizer: Tokenizer) -> None:
    """Ids that were saved ahead of training usually have their special tokens, and would get them twice."""
    opening, _, closing, _ = tokenizer._template
    if not (opening or closing) or not holds_ids(rows) or not len(rows):
        return
    ids = read_ids(rows if isinstance(rows, Ragged) else rows[:1])
    first = ids.values[: ids.offsets[1]].tolist()
    if first[: len(opening)] == opening and first[len(first) - len(closing) :] == closing:
        warnings.warn(
            "These rows of ids have their special tokens already, and the collator adds them again. "
            "Encode them with add_special_tokens=False.",
            stacklevel=2,
        )
