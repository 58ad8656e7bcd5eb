"""A class for each text, or for each of its words."""

import operator
from collections.abc import Hashable, Sequence, Set
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tokenpipe.collate.base import Collator
from tokenpipe.collate.fields import are_records, column, pick_field, with_kept
from tokenpipe.ops.indexing import extend, owners
from tokenpipe.ops.layout import check_count
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import Tokenizer, batching
from tokenpipe.tokenizers.device import deliver
from tokenpipe.tokenizers.rows import as_rows, read_text


class Classification(Collator):
    """Collates (text, label), (first, second, label) or (words, labels). `classes` are their names, or their number.

    A word's label goes to its first token. In dict rows, `label_field` names the label.

    >>> import tokenpipe as tp
    >>> collator = Classification(tp.WordTokenizer.fit(["a b"]), ["no", "yes"])
    >>> collator([("a b", "yes"), ("b", 0)])["labels"].tolist()
    [1, 0]
    >>> collator([(["a", "b"], ["no", "yes"]), (["b"], ["yes"])])["labels"].tolist()
    [[0, 1], [1, -100]]
    """

    __jit_ignored_attributes__: ClassVar[list[str]] = [*Collator.__jit_ignored_attributes__, "classes", "_indices"]

    def __init__(
        self, tokenizer: Tokenizer, classes: int | Sequence[Hashable], *, label_field: str = "label", **options: Any
    ) -> None:
        super().__init__(tokenizer, **options)
        if isinstance(classes, str | Set):
            raise TypeError("classes is a list of names, in the order of the model's outputs, or their number.")
        self.classes = list(classes if hasattr(classes, "__len__") else range(check_count("classes", classes, 1)))  # type: ignore[arg-type]
        self._indices = {name: index for index, name in enumerate(self.classes)}
        if not 0 < len(self._indices) == len(self.classes):
            raise ValueError(f"classes must list each class once, unlike {self.classes!r:.200}.")
        self._by_name = {str(name): index for name, index in self._indices.items()}
        self.label_field = label_field

    def forward(
        self, rows: list[str], pairs: list[str] | None = None, labels: list[str] | None = None
    ) -> dict[str, Tensor]:
        """The labels may also come as a list of their own. Rows without any give a batch without."""
        device = self.tokenizer._device()
        if not torch.jit.is_scripting():
            rows = as_rows(rows)
            batch = self._labelled(*self._split(rows, labels), pairs, device)
            return with_kept(deliver(batch, device), rows, self.keep, device)
        batch = self._collate(rows, pairs, device)
        if labels is not None:
            indices = [self._index(label, row) for row, label in enumerate(labels)]
            _check_count(len(rows), len(labels))
            batch["labels"] = torch.tensor(indices, dtype=torch.int64)
        return deliver(batch, device)

    def _collate(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> dict[str, Tensor]:
        first, second = self._read(rows, pairs, device)
        return self.tokenizer._batch_of(first, second, self._request())

    def _index(self, label: str, row: int) -> int:
        if not torch.jit.is_scripting():  # noqa: SIM102
            if not isinstance(label, str):
                return self._index_of_value(label, row)
        if label not in self._by_name:
            names = ", ".join(list(self._by_name.keys())[:20])
            raise ValueError(f"Row {row} has the label '{label}', which is not one of the classes: {names}.")
        return self._by_name[label]

    def _index_of_value(self, label: Any, row: int) -> int:
        """A number is a class's name where the names are numbers, and else its index."""
        label = label.item() if isinstance(label, Tensor | np.generic) and label.ndim == 0 else label
        if isinstance(label, Hashable) and label in self._indices:
            return self._indices[label]
        is_index = isinstance(label, int) and isinstance(self.classes[0], str) and 0 <= label < len(self.classes)
        if is_index or (isinstance(label, int) and label == self.ignore_index):
            return operator.index(label)
        raise ValueError(f"Row {row} has the label {label!r:.60}, which is not one of {self.classes!r:.200}.")

    def _split(self, rows: Any, labels: Any) -> tuple[Any, Any]:
        """The texts, and their labels if there are any."""
        if labels is not None:
            _check_count(len(rows), len(labels))
            return pick_field(rows, self.field), labels
        if are_records(rows):
            return pick_field(rows, self.field), column(rows, self.label_field, "label_field")
        if isinstance(rows, Ragged) or not rows or not isinstance(rows[0], tuple):
            return rows, None
        for number, row in enumerate(rows):
            if not isinstance(row, tuple) or len(row) not in (2, 3):
                raise TypeError(f"Row {number} is neither (text, label) nor (first, second, label): {row!r:.60}")
        return [row[0] if len(row) == 2 else row[:2] for row in rows], [row[-1] for row in rows]

    def _labelled(self, texts: Any, labels: Any, pairs: Any, device: torch.device) -> dict[str, Tensor]:
        batch = self._collate(texts, pairs, device)
        if labels is not None and len(labels) > 0 and np.ndim(labels[0]) > 0:
            batch["labels"] = self._word_labels(texts, labels, pairs, device)
        elif labels is not None:
            indices = [self._index(label, row) for row, label in enumerate(labels)]
            batch["labels"] = torch.tensor(indices, dtype=torch.int64)
        return batch

    def _word_labels(self, texts: Any, labels: Any, pairs: Any, device: torch.device) -> Tensor:
        if pairs is not None or isinstance(texts, Ragged):
            raise TypeError("A list of labels goes with one list of words.")
        for row, (words, names) in enumerate(zip(texts, labels, strict=True)):
            if not isinstance(words, list) or not all(isinstance(word, str) for word in words) or np.ndim(names) != 1:
                raise TypeError(f"Row {row} must be a list of words with a list of labels, one for each word.")
            if len(words) != len(names):
                raise ValueError(f"Row {row} has {len(words)} words but {len(names)} labels.")
        tokenizer, request, text = self.tokenizer, self._request(), read_text(texts, device)
        indices = [self._index(label, row) for row, names in enumerate(labels) for label in names]
        tokens = tokenizer._align(text)
        assert text.groups is not None
        words = tokens.words + text.groups[owners(tokens.offsets, len(tokens.words))]
        of_token = torch.tensor(indices, dtype=torch.int64, device=words.device)[words]
        first_only = Ragged(of_token.where(words != extend(words, 1, 0, -1)[:-1], self.ignore_index), tokens.offsets)
        template = tokenizer._template_for(request)
        return batching.lay_out(first_only, None, template, self.ignore_index, request, torch.int64)


def _check_count(rows: int, labels: int) -> None:
    if rows != labels:
        raise ValueError(f"There are {rows} rows but {labels} labels.")
