"""A class for each text, or for each of its words."""

import operator
import re
from collections.abc import Hashable, Sequence, Set
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tokenpipe.collate.base import Collator
from tokenpipe.collate.fields import are_records, column, pick_field, with_kept
from tokenpipe.core.checks import check_count
from tokenpipe.core.indexing import extend, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.layout.batch import PerToken, to_batch
from tokenpipe.layout.options import overrides
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.device import deliver
from tokenpipe.tokenizers.rows import as_rows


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

    makes_windows = True
    __jit_ignored_attributes__: ClassVar[list[str]] = [
        *Collator.__jit_ignored_attributes__,
        "classes",
        "_indices",
        "_by_value",
    ]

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
        if len(self._by_name) < len(self.classes):
            raise ValueError(
                f'classes must not hold both a number and its string, as 3 and "3": {self.classes!r:.200}.'
            )
        self._by_value = _by_value(self.classes)
        self.label_field = label_field

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_by_value": _by_value(state["classes"])})  # which the first release lacked

    def forward(
        self, rows: list[str], pairs: list[str] | None = None, labels: list[str] | None = None
    ) -> dict[str, Tensor]:
        """The labels may also come as a list of their own. Rows without any give a batch without."""
        device = self.tokenizer.output_device()
        if not torch.jit.is_scripting():
            rows = as_rows(rows)
            batch = self._labelled(*self._split(rows, labels), pairs, device)
            return with_kept(deliver(batch, device), rows, self.keep, device)
        batch = self._collate(rows, pairs, device)
        if labels is not None:
            indices = [self._index(label, row) for row, label in enumerate(labels)]
            _check_count(len(rows), len(labels))
            batch["labels"] = _for_each_window(indices, batch)
        return deliver(batch, device)

    def _collate(self, rows: list[str], pairs: list[str] | None, device: torch.device) -> dict[str, Tensor]:
        return to_batch(self._read(rows, pairs, device))

    def _texts_of(self, rows: Any) -> Any:
        self(rows)  # refuses the second text of a pair in the place of a label
        return self._split(rows, None)[0]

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
            self._check_is_no_name(label, row)
            return operator.index(label)
        raise ValueError(f"Row {row} has the label {label!r:.60}, which is not one of {self.classes!r:.200}.")

    def _check_is_no_name(self, index: int, row: int) -> None:
        """With the classes "1" to "4", the label 3 may be the name "3" or the index of "4"."""
        named = self._by_value.get(str(index) if isinstance(index, bool) else index, index)
        if named != index:
            raise ValueError(
                f"Row {row} has the label {index!r}, which may be an index or the class {self.classes[named]!r}. "
                "For names, give labels and classes the same type: both strings, or both numbers. "
                f"For indices, pass classes={len(self.classes)}."
            )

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
        if labels is not None and len(labels) > 0 and np.ndim(labels[0]) > 0:
            return self._with_word_labels(texts, labels, pairs, device)
        batch = self._collate(texts, pairs, device)
        if labels is not None:
            indices = [self._index(label, row) for row, label in enumerate(labels)]
            batch["labels"] = _for_each_window(indices, batch)
        return batch

    def _with_word_labels(self, texts: Any, labels: Any, pairs: Any, device: torch.device) -> dict[str, Tensor]:
        if pairs is not None or isinstance(texts, Ragged):
            raise TypeError("A list of labels goes with one list of words.")
        for row, (words, names) in enumerate(zip(texts, labels, strict=True)):
            if not isinstance(words, list) or not all(isinstance(word, str) for word in words) or np.ndim(names) != 1:
                raise TypeError(f"Row {row} must be a list of words with a list of labels, one for each word.")
            if len(words) != len(names):
                raise ValueError(f"Row {row} has {len(words)} words but {len(names)} labels.")
        indices = [self._index(label, row) for row, names in enumerate(labels) for label in names]
        given = overrides(*self._overrides()[:6], return_offsets=True, overlap=self.overlap)
        rows = self.tokenizer.row_encoder.read(texts, None, given, device, False)
        word_ids = next(each.values for each in rows.per_token if each.key == "word_ids")
        row_starts = word_ids.new_tensor(list(accumulate(map(len, texts), initial=0)))
        words = word_ids + row_starts[row_indices(rows.first.offsets, len(word_ids))]
        first_only = words.new_tensor(indices)[words].where(words != extend(words, 1, 0, -1)[:-1], self.ignore_index)
        return to_batch(rows._replace(per_token=[PerToken("labels", first_only, self.ignore_index)]))


def _for_each_window(indices: list[int], batch: dict[str, Tensor]) -> Tensor:
    labels = torch.tensor(indices, dtype=torch.int64, device="cpu")
    return labels[batch["row_index"].cpu()] if "row_index" in batch else labels


def _by_value(classes: list[Any]) -> dict[Any, int]:
    """The index of each name that spells a whole number, under that number; and of "True" and "False"."""
    return {
        int(number[1]) if (number := re.fullmatch(r"([+-]?\d+)(\.0*)?", name.strip())) else name.title(): index
        for index, name in enumerate(classes)
        if isinstance(name, str)
    }


def _check_count(rows: int, labels: int) -> None:
    if rows != labels:
        raise ValueError(f"There are {rows} rows but {labels} labels.")
