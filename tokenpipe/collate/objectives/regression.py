"""One number or several, for each row or for each of its characters."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.collate.characters import as_array, label_tokens, token_means
from tokenpipe.collate.collator import refuse_ignore_index
from tokenpipe.collate.row_labels import LabelField, Supervised, as_value, is_list, plain, split_numbers
from tokenpipe.core.checks import check_flag
from tokenpipe.core.errors import for_each_row, row_error
from tokenpipe.inputs.columns import Columns
from tokenpipe.inputs.kinds import TEXTS
from tokenpipe.layout.batch import Rows, assemble
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.families.strands import NucleotideTokenizer

# One number with a decimal comma, or with commas between its thousands.
_HAS_COMMAS = re.compile(r"[+-]?(\d+,\d+([eE][+-]?\d+)?|\d{1,3}(,\d{2,3})*,\d{3}(\.\d+)?|\d{1,3}(\.\d{3})+,\d+)")
_SPACED_THOUSANDS = re.compile(r"\d[\u00a0\u2009\u202f]\d{3}")  # as spreadsheets write them in French
_LARGEST = torch.finfo(torch.float32).max


class Regression(Supervised):
    """Collates (text, label), (first, second, label), dicts with a `label_field`, or cells.

    A label is a number or a list of numbers, also as text. A list of names as `label_field` takes one from each field.
    `labels` are float32, of the shape (rows,) for one number and (rows, n) for a list. A label may be a matrix too.

    With `per_character`, a label has a number or a vector for each character. Each token gets the mean of its own, and
    `label_mask` is False where there is none. For DNA that is the default, if each label is as long as its sequence.

    >>> import tokenpipe as tp
    >>> collator = Regression(tp.WordTokenizer.fit(["a b"]))
    >>> collator([("a b", 1.5), ("b", "-2")])["labels"].tolist()
    [1.5, -2.0]
    >>> collator([{"text": "a", "label": "[0.5, 3]"}])["labels"].tolist()
    [[0.5, 3.0]]
    """

    packs = False

    def __init__(
        self,
        tokenizer: Tokenizer,
        label_field: LabelField = "label",
        *,
        per_character: bool | None = None,
        **options: Any,
    ) -> None:
        refuse_ignore_index("Regression", options)
        super().__init__(tokenizer, label_field, **options)
        self.per_character = None if per_character is None else check_flag("per_character", per_character)
        # In other texts, a list of numbers may well be as long as a short text by chance.
        is_dna = isinstance(tokenizer, NucleotideTokenizer)
        self._may_be_for_characters = is_dna if per_character is None else self.per_character
        if per_character and self.input_kind != "text":
            raise TypeError("per_character= is for texts. A cell has one label.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"per_character": False, "_may_be_for_characters": False} | state)  # of earlier releases

    def forward(
        self, rows: list[str], pairs: list[str] | None = None, labels: Tensor | None = None
    ) -> dict[str, Tensor]:
        """The labels may also come on their own. Rows without any give a batch without."""
        if not torch.jit.is_scripting():
            return self._collate_rows(rows, pairs, labels)
        if labels is not None and self._may_be_for_characters:
            fits = labels.dim() > 1 and [len(row) for row in rows] == [labels.size(1)] * len(rows)
            if fits or self.per_character is not None:
                raise ValueError("Scripted, a collator takes no labels for characters. Use the eager one.")
        return self._scripted(rows, pairs, None if labels is None else labels.float())

    def per_row(self, columns: Columns) -> dict[str, Tensor]:
        values, limit = super().per_row(columns), self.layout().options.max_length
        has_bins = "labels" in values and self._may_be_bins(values["labels"])
        if has_bins and limit is not None and self.input_kind == "text" and self.layout().options.truncation != "none":
            whole = self.overrides()._replace(truncation="none", overlap=None)
            sizes = assemble(self.read(*columns.texts(self.text_field(columns)), whole)).lengths()
            if sizes.max() > limit:
                raise row_error(
                    int(sizes.argmax()),
                    f" has {int(sizes.max())} tokens, so max_length={limit} cuts it, but not its labels, which "
                    "may be those of bins. Raise max_length, which counts special tokens too. If the labels are for "
                    "the whole row, pass per_character=False.",
                )
        return values

    def _may_be_bins(self, labels: Tensor) -> bool:
        """A matrix may be, and for DNA so may a vector that is stored as one."""
        is_track = self._may_be_for_characters and isinstance(self.label_field, str) and labels.shape[1:].numel() > 1
        return self.per_character is None and (labels.dim() > 2 or bool(is_track))

    def _are_for_tokens(self, labels: list[Any], columns: Columns) -> bool:
        if not (labels and self._may_be_for_characters):
            return False
        if self.per_character:
            return True
        if not isinstance(self.label_field, str) and columns.labels is None:  # each field is a track
            labels = [tracks[0] for tracks in labels]
        if not is_list(for_each_row(as_value, labels[:1])[0]):
            return False
        texts, pairs = columns.texts(self.text_field(columns))
        sizes = [len(label) if is_list(label) else -1 for label in for_each_row(as_value, labels)]
        fits = [size == len(text) for size, text in zip(sizes, texts.tolist(), strict=False)] * (texts.kind == TEXTS)
        return pairs is None and any(fits) and (all(fits) or len(set(sizes)) > 1)

    def _with_token_labels(self, columns: Columns, texts: list[Any], labels: list[Any]) -> Rows:
        if not isinstance(texts[0], str):
            raise TypeError("per_character=True needs rows that are strings, and not lists of words.")
        if not isinstance(self.label_field, str) and columns.labels is None:  # each field is a track
            labels = for_each_row(lambda tracks: np.stack([as_array(as_value(each)) for each in tracks], 1), labels)
        return label_tokens(self, columns, texts, labels, token_means)

    def _is_label(self, text: str) -> bool:
        with suppress(ValueError):
            return all(math.isfinite(float(part)) for part in split_numbers(text) or [""])
        return False

    def _targets(self, labels: Sequence[Any]) -> Tensor:
        values = [_numbers(label, row) for row, label in enumerate(labels)]
        sizes = list(map(_size_of, values))
        for row, size in enumerate(sizes):
            if size != sizes[0]:
                raise row_error(
                    row,
                    f" has {size} as its label, but row 0 has {sizes[0]}: {labels[row]!r:.60}. "
                    "For a number for each character, pass per_character=True.",
                )
        return torch.from_numpy(np.array(values, np.float32))


def _size_of(value: Any) -> str:
    if isinstance(value, float):
        return "one number"
    return f"a list of {len(value)}" if getattr(value, "ndim", 1) == 1 else f"the shape {value.shape}"


def _numbers(label: Any, row: int) -> Any:
    if isinstance(label, str) and label.lstrip().startswith("[["):
        with suppress(ValueError):
            label = as_value(label)
    if is_list(label) and len(label) > 0 and (hasattr(label, "ndim") or is_list(label[0])):
        with suppress(TypeError, ValueError):
            if np.isfinite(array := as_array(label, np.float32)).all():
                return array
    label = plain(label)
    if isinstance(label, str) and (parts := split_numbers(label)) != [label.strip()]:
        if _SPACED_THOUSANDS.search(label):
            raise row_error(row, f" has the label {label!r:.60}, with a space inside a number. Take the space out.")
        if label.strip()[:1] not in "[(" and any(map(_HAS_COMMAS.fullmatch, re.split(r"[;|\s]+", label))):
            raise row_error(
                row,
                f" has the label {label!r:.60}, whose comma may be inside one number or between two. Write one number "
                'as "4.5" or "1250.50", and several as "4, 5" or "[4,5]".',
            )
        return [_number(part, label, row) for part in parts or [""]]
    if isinstance(label, list | tuple) and label:
        return [_number(part, label, row) for part in label]
    return _number(label, label, row)


def _number(value: Any, label: Any, row: int) -> float:
    """One NaN would make the loss NaN, and then every weight."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) <= _LARGEST:
        raise row_error(
            row,
            f" has the label {label!r:.60}, which is not a finite number or a list of them. Repair or remove that row.",
        )
    return number
