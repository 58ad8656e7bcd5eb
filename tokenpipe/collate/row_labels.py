"""What the collators share whose rows bring a label."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from tokenpipe.collate.collator import Collator, for_each_window
from tokenpipe.inputs.columns import Columns
from tokenpipe.inputs.words import refuse_labels_as_words
from tokenpipe.tokenizers.base import Tokenizer

LabelField = str | Sequence[str]
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")


class Supervised(Collator):
    """A subclass adds `_targets`, `_is_label`, and a `forward` with the type of the labels in TorchScript."""

    __jit_ignored_attributes__: ClassVar[list[str]] = [*Collator.__jit_ignored_attributes__, "label_field"]
    __jit_unused_properties__: ClassVar[list[str]] = ["label_names"]
    makes_bags = True

    def __init__(self, tokenizer: Tokenizer, label_field: LabelField, **options: Any) -> None:
        super().__init__(tokenizer, **options)
        is_several = (
            isinstance(label_field, list | tuple) and label_field and all(isinstance(name, str) for name in label_field)
        )
        if not (isinstance(label_field, str) or is_several):
            raise TypeError(f"label_field is the name of a field, or a list of names, not {label_field!r:.60}.")
        self.label_field = label_field

    @property
    def label_names(self) -> Sequence[str]:
        return [self.label_field] if isinstance(self.label_field, str) else self.label_field

    def per_row(self, columns: Columns) -> dict[str, Tensor]:
        labels = self._labels_of(columns)
        return {} if labels is None else {"labels": self._targets(labels)}

    def _targets(self, labels: Sequence[Any]) -> Tensor:
        """The batch's `labels`, on the CPU, from one label for each row."""
        raise NotImplementedError

    def _is_label(self, text: str) -> bool:
        raise NotImplementedError

    def _collate_rows(self, rows: Any, pairs: Any, labels: Any) -> dict[str, Tensor]:
        columns = Columns(rows, pairs, labels)
        if labels is None and not columns.names:
            columns.take_labels()
            if columns.labels is None:
                refuse_labels_as_words(columns.rows, self._is_label)
        return self.collate(columns)

    def _labels_of(self, columns: Columns) -> list[Any] | None:
        if columns.labels is not None or not columns.names:
            return columns.labels
        if isinstance(self.label_field, str):
            return columns.field(self.label_field, "label_field")
        return list(zip(*(columns.field(name, "label_field") for name in self.label_field), strict=True))

    def _scripted(self, rows: list[str], pairs: list[str] | None, labels: Tensor | None) -> dict[str, Tensor]:
        batch = self.laid_out(self.objective(self.read(rows, pairs)))
        if labels is not None:
            if labels.size(0) != len(rows):
                raise ValueError(f"There are {len(rows)} rows but {labels.size(0)} labels.")
            if self.pack is not None:
                raise ValueError("A packed row holds many documents, so it has no one value for labels.")
            batch["labels"] = for_each_window(labels, batch["row_index"]) if "row_index" in batch else labels
        return self.delivered(batch)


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
