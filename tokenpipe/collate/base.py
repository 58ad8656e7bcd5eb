"""What the collators share: reading rows, and layout options that fall back on the tokenizer's."""

import operator
from collections.abc import Iterable
from typing import Any, ClassVar, Optional, TypeVar

import torch
from torch import Tensor, nn

from tokenpipe.collate.fields import pick_field, with_kept
from tokenpipe.core.checks import check_count
from tokenpipe.layout.batch import Rows
from tokenpipe.layout.layout import Layout, with_overrides
from tokenpipe.layout.options import Overrides, overrides, refuse_windows
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.device import deliver
from tokenpipe.tokenizers.rows import as_rows, unzip
from tokenpipe.tokenizers.transformers_names import check_return_tensors, read_padding, read_truncation

Self = TypeVar("Self", bound="Collator")


class Collator(nn.Module):
    """`field` names the text, or the two of a pair, in dict rows, and `keep` other fields to pass on.

    An option left at None is the tokenizer's.
    """

    input_kind = "text"
    makes_windows = False  # whether it takes `overlap`, and a `truncation` of only one text
    __jit_ignored_attributes__: ClassVar[list[str]] = ["field", "keep"]

    def __new__(cls: type[Self], tokenizer: Any = None, *arguments: Any, **options: Any) -> Self:
        """A scripted class has one `forward`. So for rows that are not text, an objective has a subclass."""
        kind = getattr(tokenizer, "input_kind", cls.input_kind)
        return object.__new__(next((each for each in [cls, *cls.__subclasses__()] if each.input_kind == kind), cls))

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        field: str | tuple[str, str] | None = None,
        keep: str | Iterable[str] = (),
        ignore_index: int = -100,
        max_length: int | None = None,
        padding: str | bool | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        truncation: str | bool | None = None,
        overlap: int | None = None,
        dtype: torch.dtype | None = None,
        return_tensors: str | None = None,
    ) -> None:
        super().__init__()
        self.tokenizer = check_tokenizer(self, tokenizer)
        self.field, self.keep = field, [keep] if isinstance(keep, str) else list(keep)
        self.ignore_index = operator.index(ignore_index)
        check_return_tensors(return_tensors)
        self.truncation, max_length = read_truncation(truncation, max_length, tokenizer.row_encoder.layout)
        self.max_length = None if max_length is None else check_count("max_length", max_length, 1)
        self.padding = read_padding(padding)
        self.pad_to_multiple_of = (
            None if pad_to_multiple_of is None else check_count("pad_to_multiple_of", pad_to_multiple_of, 1)
        )
        self.padding_side = padding_side
        self.overlap = None if overlap is None else check_count("overlap", overlap, 0)
        self.dtype = dtype
        options = self._layout().options  # a wrong option fails here, not in a worker
        if options.padding == "none":
            raise ValueError('A collator always pads. Pass padding="longest" or "max_length".')
        if not self.makes_windows:
            refuse_windows(options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"overlap": None} | state)  # which the first release lacked

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from tokenpipe.tokenizers.compiled import outside_graph

            return outside_graph(super().__call__, *arguments, **options)
        return super().__call__(*arguments, **options)

    def train(self: Self, mode: bool = True) -> Self:
        self.training = mode  # and not the tokenizer's, which others may share
        return self

    def _overrides(self) -> Overrides:
        return overrides(
            self.max_length,
            self.padding,
            self.pad_to_multiple_of,
            self.padding_side,
            self._truncation(),
            self.dtype,
            return_offsets=self._returns_offsets(),
            overlap=self.overlap,
        )

    def _returns_offsets(self) -> bool:
        return False

    def _truncation(self) -> Optional[str]:
        return self.truncation

    def _layout(self) -> Layout:
        """For checks at the start. A batch takes the layout that comes with its rows."""
        return with_overrides(self.tokenizer.row_encoder.layout, self._overrides())

    def forward(self, rows: list[str], pairs: Optional[list[str]] = None) -> dict[str, Tensor]:
        """The batch of these rows. Eager, they may also be tuples, dicts, lists of words, or ids."""
        device = self.tokenizer.output_device()
        if not torch.jit.is_scripting():
            rows = as_rows(rows)
            return with_kept(deliver(self._collate(rows, pairs, device), device), rows, self.keep, device)
        return deliver(self._collate(rows, pairs, device), device)

    def _collate(self, rows: list[str], pairs: Optional[list[str]], device: torch.device) -> dict[str, Tensor]:
        raise NotImplementedError

    def _unzip(self, rows: list[str], pairs: Optional[list[str]]) -> tuple[list[str], Optional[list[str]]]:
        if not torch.jit.is_scripting():
            rows, pairs = unzip(pick_field(rows, self.field), pairs)
        return rows, pairs

    def _both(self, rows: list[str], pairs: Optional[list[str]]) -> tuple[list[str], list[str]]:
        """`_unzip` where every row has to be a pair."""
        firsts, seconds = self._unzip(rows, pairs)
        if seconds is not None:
            return firsts, seconds
        if len(firsts) > 0:
            raise TypeError("Each row must be a pair: a tuple of two texts, or a dict with field=(first, second).")
        return firsts, firsts

    def _read(self, rows: list[str], pairs: Optional[list[str]], device: torch.device) -> Rows:
        firsts, seconds = self._unzip(rows, pairs)
        return self.tokenizer.row_encoder.read(firsts, seconds, self._overrides(), device, True)

    def _texts_of(self, rows: Any) -> Any:
        """Of these rows, what a file that is exported from this collator would take."""
        return pick_field(rows, self.field)

    def _needs_pairs(self) -> bool:
        return isinstance(self.field, tuple | list)


def check_tokenizer(collator: Collator, tokenizer: Tokenizer) -> Tokenizer:
    if not isinstance(tokenizer, Tokenizer):
        raise TypeError(f"{type(collator).__name__} takes a tokenpipe tokenizer, not {type(tokenizer).__name__}.")
    return tokenizer


def refuse_ignore_index(name: str, options: dict[str, Any]) -> None:
    if "ignore_index" in options:
        raise TypeError(f"{name} has no labels to ignore, so it takes no ignore_index.")


def exported_texts(collator: Collator, examples: Any) -> tuple[Any, bool]:
    """For an export: the texts in a batch of example rows, if there is one, and whether each row is a pair."""
    if collator.keep:
        raise ValueError(f"A file takes only texts, so it has no fields for keep={collator.keep}. Leave that out.")
    return None if examples is None else collator._texts_of(as_rows(examples)), collator._needs_pairs()
