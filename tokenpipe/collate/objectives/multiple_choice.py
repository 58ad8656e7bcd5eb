"""Choose one of several answers to a question."""

from typing import Any

import torch
from torch import Tensor

from tokenpipe.collate.collator import Collator, check_tokenizer, refuse_ignore_index
from tokenpipe.core.errors import row_error
from tokenpipe.inputs.columns import Columns
from tokenpipe.inputs.groups import flattened
from tokenpipe.layout.batch import Rows
from tokenpipe.tokenizers.base import Tokenizer


class MultipleChoice(Collator):
    """Collates (question, choices, label), as tuples or dicts. The label is the index of the right choice.

    Each choice makes a pair with its question, and the batch has the shape rows x choices x length.

    >>> import tokenpipe as tp
    >>> batch = MultipleChoice(tp.WordTokenizer.fit(["a b c"]))([("a", ["b", "c c"], 1)])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[[3, 4, 0], [3, 5, 5]]], [1])
    """

    packs = makes_windows = False
    takes_ngrams = True

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        field: tuple[str, str] = ("question", "choices"),
        label_field: str = "label",
        **options: Any,
    ) -> None:
        refuse_ignore_index("MultipleChoice", options)
        super().__init__(check_tokenizer(self, tokenizer), field=field, **options)
        self.label_field = label_field

    def examples(self, columns: Columns) -> dict[str, Rows]:
        if not columns.names and columns.pairs is None and all(_is_labelled(row) for row in columns.rows):
            columns.rows = list(map(tuple, columns.rows))  # JSON has only lists
            columns.take_labels()
        questions, choices = (side.tolist() for side in columns.texts(self.field, True) if side is not None)
        answers, count = flattened(choices, "choices")
        rows = self.read([question for question in questions for _ in range(count)], answers)
        rows.per_row["shape"] = torch.tensor([len(questions), count])
        labels = columns.labels if not columns.names else columns.field(self.label_field, "label_field")
        if labels is not None:
            indices = [_index(label, count, row) for row, label in enumerate(labels)]
            rows.per_row["labels"] = torch.tensor(indices, dtype=torch.int64)
        return {"input_ids": rows}

    def finish(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        shape, per_row = batch.pop("shape").tolist(), ["labels", *self.keep]
        return {key: value if key in per_row else value.unflatten(0, shape) for key, value in batch.items()}


def _is_labelled(row: Any) -> bool:
    return isinstance(row, tuple | list) and len(row) == 3


def _index(label: Any, count: int, row: int) -> int:
    text = str(label.item() if isinstance(label, Tensor) else label).strip().removesuffix(".0")
    if not text.isdecimal() or int(text) >= count:
        raise row_error(
            row, f" has the label {label!r:.60}, which is not the index of a choice, from 0 to {count - 1}."
        )
    return int(text)
