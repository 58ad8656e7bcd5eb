"""What the collators share whose rows bring a label."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from tokenpipe.collate.collator import Collator, for_each_window
from tokenpipe.core.errors import for_each_row
from tokenpipe.inputs.columns import Columns
from tokenpipe.inputs.kinds import TEXTS, WORDS
from tokenpipe.inputs.lists import parse_list
from tokenpipe.inputs.words import refuse_labels_as_words
from tokenpipe.layout.batch import Rows
from tokenpipe.tokenizers.base import Tokenizer

LabelField = str | Sequence[str]


class Supervised(Collator):
    """A subclass adds the four methods that raise here, and a `forward` with the type of the labels in TorchScript."""

    __jit_ignored_attributes__: ClassVar[list[str]] = [*Collator.__jit_ignored_attributes__, "label_field"]
    __jit_unused_properties__: ClassVar[list[str]] = ["label_names"]
    makes_bags = takes_ngrams = scripts = True
    matrices = staticmethod(Collator.matrices)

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

    def examples(self, columns: Columns) -> dict[str, Rows]:
        if (labels := self._token_labels(columns)) is None:
            return super().examples(columns)
        texts = self._single_texts(columns)
        if len(texts) != len(labels):
            raise ValueError(f"There are {len(texts)} rows but {len(labels)} labels.")
        return {"input_ids": self._with_token_labels(columns, texts, for_each_row(as_value, labels))}

    def per_row(self, columns: Columns) -> dict[str, Tensor]:
        labels = self._labels_of(columns)
        return {} if labels is None or self._are_for_tokens(labels, columns) else {"labels": self._targets(labels)}

    def _in_one_step(self, columns: Columns) -> dict[str, Tensor] | None:
        return super()._in_one_step(columns) if self._token_labels(columns) is None else None

    def _token_labels(self, columns: Columns) -> list[Any] | None:
        labels = self._labels_of(columns)
        return labels if labels is not None and self._are_for_tokens(labels, columns) else None

    def _single_texts(self, columns: Columns) -> list[Any]:
        texts, pairs = columns.texts(self.text_field(columns))
        if pairs is not None or texts.kind not in (TEXTS, WORDS):
            raise TypeError(
                "Labels for words, characters or spans go with one text or one list of words, not with a pair or ids. "
                "For several classes of one row, pass multi_label=True to Classification."
            )
        return texts.tolist()

    def _are_for_tokens(self, labels: list[Any], columns: Columns) -> bool:
        """Whether they label parts of their rows, and not each row as a whole."""
        raise NotImplementedError

    def _with_token_labels(self, columns: Columns, texts: list[Any], labels: list[Any]) -> Rows:
        raise NotImplementedError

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


def as_value(label: Any) -> Any:
    """A table holds a list as text."""
    return label if not isinstance(label, str) or (parsed := parse_list(label)) is None else parsed


def is_list(label: Any) -> bool:
    return isinstance(label, list | tuple) or getattr(label, "ndim", 0) > 0


def split_cell(text: str) -> list[str]:
    """The values in one cell of a table: `a, b`, `a;b`, `a|b`, or a list as Python, JSON or NumPy writes it."""
    text = text.strip()
    with suppress(ValueError):  # the caller refuses what is left of a shortened list
        # A bare number keeps its spelling, since a class may be named "1.10".
        if re.search("['\"(]", text[1:]) and isinstance(items := parse_list(text), list):
            return list(map(str, items))
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip().removesuffix(",")
    return [part.strip() for part in re.split(r"[,;|]", text)] if text else []


def split_numbers(text: str) -> list[str]:
    """`split_cell`, where spaces separate too. An empty place stays, so that it is reported."""
    return [word for part in split_cell(text) for word in part.split() or [""]]
