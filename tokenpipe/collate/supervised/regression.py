"""One number for each row, or several."""

import math
import re
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.base import refuse_ignore_index
from tokenpipe.collate.supervised.base import (
    LabelField,
    Supervised,
    check_label_count,
    for_each_window,
    plain,
    split_numbers,
)
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.device import deliver

_DECIMAL_COMMA = re.compile(r"\s*[+-]?\d+,\d+\s*")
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

    def __init__(self, tokenizer: Tokenizer, label_field: LabelField = "label", **options: Any) -> None:
        refuse_ignore_index("Regression", options)
        super().__init__(tokenizer, label_field, **options)

    def forward(
        self, rows: list[str], pairs: list[str] | None = None, labels: Tensor | None = None
    ) -> dict[str, Tensor]:
        """The labels may also come on their own. Rows without any give a batch without."""
        device = self.tokenizer.output_device()
        if not torch.jit.is_scripting():
            return self._eager(rows, pairs, labels, device)
        batch = self._collate(rows, pairs, device)
        if labels is not None:
            check_label_count(len(rows), labels.size(0))
            batch["labels"] = for_each_window(labels.float(), batch)
        return deliver(batch, device)

    def _targets(self, labels: Sequence[Any]) -> Tensor:
        values = [_numbers(plain(label), row) for row, label in enumerate(labels)]
        sizes = [f"a list of {len(value)}" if isinstance(value, list) else "one number" for value in values]
        for row, size in enumerate(sizes):
            if size != sizes[0]:
                raise ValueError(f"Row {row} has {size} as its label, but row 0 has {sizes[0]}: {labels[row]!r:.60}")
        return torch.tensor(values, dtype=torch.float32, device="cpu")


def _numbers(label: Any, row: int) -> float | list[float]:
    if isinstance(label, str) and (parts := split_numbers(label)) != [label.strip()]:
        if _DECIMAL_COMMA.fullmatch(label):
            warnings.warn(
                'A label such as "3,5" is read as two numbers. If that is a decimal comma, write "3.5". '
                'For two numbers without this warning, write "3, 5".',
                stacklevel=2,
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
        raise ValueError(
            f"Row {row} has the label {label!r:.60}, which is not a finite number or a list of them. "
            "Repair or remove that row."
        )
    return number
