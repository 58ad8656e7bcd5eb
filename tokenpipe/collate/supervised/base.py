"""What the collators share whose rows bring a label."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tokenpipe.collate.base import Collator
from tokenpipe.collate.fields import are_records, column, pick_field, with_kept
from tokenpipe.core.ragged import Ragged
from tokenpipe.layout.batch import to_batch
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.device import deliver
from tokenpipe.tokenizers.rows import as_rows

LabelField = str | Sequence[str]
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")


class Supervised(Collator):
    """A subclass adds `_targets`, and a `forward` that says which type the labels have when it is scripted."""

    makes_windows = True
    __jit_ignored_attributes__: ClassVar[list[str]] = [*Collator.__jit_ignored_attributes__, "label_field"]

    def __init__(self, tokenizer: Tokenizer, label_field: LabelField, **options: Any) -> None:
        super().__init__(tokenizer, **options)
        is_several = (
            isinstance(label_field, list | tuple) and label_field and all(isinstance(name, str) for name in label_field)
        )
        if not (isinstance(label_field, str) or is_several):
            raise TypeError(f"label_field is the name of a field, or a list of names, not {label_field!r:.60}.")
        self.label_field = label_field

    def _targets(self, labels: Sequence[Any]) -> Tensor:
        """The batch's `labels`, on the CPU, from one label for each row."""
        raise NotImplementedError

    def _eager(self, rows: Any, pairs: Any, labels: Any, device: torch.device) -> dict[str, Tensor]:
        rows = as_rows(rows)
        batch = self._labelled(*self._split(rows, labels), pairs, device)
        return with_kept(deliver(batch, device), rows, self.keep, device)

    def _collate(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> dict[str, Tensor]:
        return to_batch(self._read(rows, pairs, device))

    def _texts_of(self, rows: Any) -> Any:
        self(rows)  # refuses the second text of a pair in the place of a label
        return self._split(rows, None)[0]

    def _split(self, rows: Any, labels: Any) -> tuple[Any, Any]:
        """The texts, and their labels if there are any."""
        if labels is not None:
            check_label_count(len(rows), len(labels))
            return pick_field(rows, self.field), as_list(labels)
        if are_records(rows):
            columns = [column(rows, name, "label_field") for name in self._label_names()]
            return pick_field(rows, self.field), self._joined(columns)
        if isinstance(rows, Ragged) or not rows or not isinstance(rows[0], tuple):
            return rows, None
        for number, row in enumerate(rows):
            if not isinstance(row, tuple) or len(row) not in (2, 3):
                raise TypeError(f"Row {number} is neither (text, label) nor (first, second, label): {row!r:.60}")
        return [row[0] if len(row) == 2 else row[:2] for row in rows], [row[-1] for row in rows]

    def _label_names(self) -> Sequence[str]:
        return [self.label_field] if isinstance(self.label_field, str) else self.label_field

    def _joined(self, columns: list[list[Any]]) -> list[Any]:
        """Each row's label, from a column for each of the `_label_names`."""
        return columns[0] if isinstance(self.label_field, str) else list(zip(*columns, strict=True))

    def _labelled(self, texts: Any, labels: Any, pairs: Any, device: torch.device) -> dict[str, Tensor]:
        batch = self._collate(texts, pairs, device)
        if labels is not None:
            batch["labels"] = for_each_window(self._targets(labels), batch)
        return batch


def for_each_window(labels: Tensor, batch: dict[str, Tensor]) -> Tensor:
    return labels[batch["row_index"].to(labels.device)] if "row_index" in batch else labels


def check_label_count(rows: int, labels: int) -> None:
    if rows != labels:
        raise ValueError(f"There are {rows} rows but {labels} labels.")


def as_list(labels: Any) -> list[Any]:
    """A table's rows and a Series' values count by position, whatever their index."""
    return list(labels.to_numpy() if hasattr(labels, "iloc") else labels)


def plain(label: Any) -> Any:
    return label.tolist() if isinstance(label, Tensor | np.ndarray | np.generic) else label


def split_cell(text: str) -> list[str]:
    """The values in one cell of a table: `a, b`, `a;b`, `a|b`, or a list as Python, JSON or NumPy writes it."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip().removesuffix(",")
        if text and not _QUOTED.sub("", text).strip(", \n"):
            return [single or double for single, double in _QUOTED.findall(text)]
    return [part.strip() for part in re.split(r"[,;|]", text)] if text else []


def split_numbers(text: str) -> list[str]:
    """`split_cell`, where spaces separate too. An empty place stays, so that it is reported."""
    return [word for part in split_cell(text) for word in part.split() or [""]]
