"""One number for each row, or several."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.collator import refuse_ignore_index
from tokenpipe.collate.row_labels import LabelField, Supervised, plain, split_numbers
from tokenpipe.core.errors import row_error
from tokenpipe.tokenizers.base import Tokenizer

# One number with a decimal comma, or with commas between its thousands.
_HAS_COMMAS = re.compile(r"[+-]?(\d+,\d+([eE][+-]?\d+)?|\d{1,3}(,\d{2,3})*,\d{3}(\.\d+)?|\d{1,3}(\.\d{3})+,\d+)")
_SPACED_THOUSANDS = re.compile(r"\d[\u00a0\u2009\u202f]\d{3}")  # as spreadsheets write them in French
_LARGEST = torch.finfo(torch.float32).max


class Regression(Supervised):
    """Collates (text, label), (first, second, label), dicts with a `label_field`, or cells.

    A label is a number or a list of numbers, also as text. A list of names as `label_field` takes one from each field.
    `labels` are float32, of the shape (rows,) for one number and (rows, n) for a list.

    >>> import tokenpipe as tp
    >>> collator = Regression(tp.WordTokenizer.fit(["a b"]))
    >>> collator([("a b", 1.5), ("b", "-2")])["labels"].tolist()
    [1.5, -2.0]
    >>> collator([{"text": "a", "label": "[0.5, 3]"}])["labels"].tolist()
    [[0.5, 3.0]]
    """

    packs = False

    def __init__(self, tokenizer: Tokenizer, label_field: LabelField = "label", **options: Any) -> None:
        refuse_ignore_index("Regression", options)
        super().__init__(tokenizer, label_field, **options)

    def forward(
        self, rows: list[str], pairs: list[str] | None = None, labels: Tensor | None = None
    ) -> dict[str, Tensor]:
        """The labels may also come on their own. Rows without any give a batch without."""
        if not torch.jit.is_scripting():
            return self._collate_rows(rows, pairs, labels)
        return self._scripted(rows, pairs, None if labels is None else labels.float())

    def _is_label(self, text: str) -> bool:
        with suppress(ValueError):
            return all(math.isfinite(float(part)) for part in split_numbers(text) or [""])
        return False

    def _targets(self, labels: Sequence[Any]) -> Tensor:
        values = [_numbers(plain(label), row) for row, label in enumerate(labels)]
        sizes = [f"a list of {len(value)}" if isinstance(value, list) else "one number" for value in values]
        for row, size in enumerate(sizes):
            if size != sizes[0]:
                raise row_error(row, f" has {size} as its label, but row 0 has {sizes[0]}: {labels[row]!r:.60}")
        return torch.tensor(values, dtype=torch.float32, device="cpu")


def _numbers(label: Any, row: int) -> float | list[float]:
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
