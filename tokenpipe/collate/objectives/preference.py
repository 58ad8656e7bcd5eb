"""Pairs of a better and a worse completion, for DPO and its kin."""

import json
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tokenpipe.chat.shapes import Dialogue, needs_template, read_preference
from tokenpipe.chat.values import given_fields, plain
from tokenpipe.collate.collator import check_tokenizer
from tokenpipe.collate.conversations import ReadsConversations, learnt_answers, records
from tokenpipe.collate.objectives.causal_lm import CausalLM
from tokenpipe.collate.objectives.chat import quoting_row
from tokenpipe.core.errors import for_each_row, row_error
from tokenpipe.core.extras import require
from tokenpipe.inputs.columns import Columns, is_table
from tokenpipe.layout.batch import Rows, assembled
from tokenpipe.layout.joining import concatenated
from tokenpipe.tokenizers.base import Tokenizer

_FROM_TRL = "chosen_ids"  # DPOTrainer adds this column to every data set
_WHOLE_ROW = "tokenpipe_row"


class Preference(ReadsConversations, CausalLM):
    """Rows are dicts of `prompt`, `chosen` and `rejected`, as strings or as messages; or ShareGPT's or Alpaca's.

    The batch has all chosen rows, and then all rejected ones. `labels` are on the completions, unshifted.
    A field that is kept comes twice, so that it lines up with the batch.
    In TRL's `DPOTrainer`, the batch has a `completion_mask` in the place of `labels`.

    >>> import tokenpipe as tp
    >>> batch = Preference(tp.WordTokenizer.fit(["a b c"]))([{"prompt": "a", "chosen": "b c", "rejected": "c"}])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[3, 4, 5, 1], [3, 5, 1, 0]], [[-100, 4, 5, 1], [-100, 5, 1, -100]])
    """

    packs = False

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        chat_template: str | None = None,
        variables: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if options.get("field") is not None:
            raise TypeError('Preference takes no field=: its rows have "prompt", "chosen" and "rejected".')
        super().__init__(check_tokenizer(self, tokenizer), chat_template, variables, **options)

    def examples(self, columns: Columns) -> dict[str, Rows]:
        columns["chosen"], columns["rejected"]  # each row must have them
        pairs = for_each_row(self._pair, records(columns))
        sides = [[pair[side] for pair in pairs] for side in (0, 1)]
        are_dialogues = [isinstance(each, Dialogue) for each in sides[0]]
        if not any(are_dialogues):
            texts = [([prompt for prompt, _ in side], [completion for _, completion in side]) for side in sides]
            parts = [self.objective(self.read(*side))["input_ids"] for side in texts]
            for part in parts if self.layout().options.truncation == "error" else []:
                assembled(part)  # while the number of a row that is too long is known
        elif all(are_dialogues):
            parts = self._read_dialogues(sides)
        else:
            problem = ": it has only strings, but another row has messages. Give all rows one form."
            raise row_error(are_dialogues.index(False), problem, TypeError)
        sources = torch.arange(len(columns), device="cpu").repeat(2)
        return {"input_ids": concatenated(parts)._replace(per_row={"row_index": sources})}

    def collate(self, columns: Columns) -> dict[str, Tensor]:
        with quoting_row(columns):
            batch = super().collate(columns)
        if _FROM_TRL in columns:  # it passes labels of its own to the model
            batch["completion_mask"] = (batch.pop("labels") != self.ignore_index).long()
            for name in filter(columns.__contains__, ["ref_chosen_logps", "ref_rejected_logps"]):
                batch[name] = torch.tensor(columns[name], device=batch["input_ids"].device)
        return batch

    def to_datasets(self, rows: Iterable[Any]) -> Any:
        """Rows of any shape as a `datasets.Dataset` for TRL's `DPOTrainer`. All are checked first.

        That trainer rewrites the columns that it knows, so those hold placeholders, and the row is kept as JSON.
        """
        rows = records(Columns(rows)) if is_table(rows) else list(rows) if iter(rows) is rows else rows
        placeholders = ["."] * len(self.lengths(rows))
        texts = [json.dumps(given_fields(row), default=partial(plain, keeps_nulls=True)) for row in rows]
        columns = dict.fromkeys(["prompt", "chosen", "rejected"], placeholders) | {_WHOLE_ROW: texts}
        return require("datasets", "hf").Dataset.from_dict(columns)

    def _pair(self, row: Any) -> tuple[Any, Any]:
        if _WHOLE_ROW in row:
            row = json.loads(row[_WHOLE_ROW])
        elif _FROM_TRL in row and isinstance(row["chosen"], str) and isinstance(row.get("prompt"), str):
            if needs_template(row):
                raise ValueError("DPOTrainer has misread its shape. Give it train_dataset=collator.to_datasets(rows)")
            eos = self.tokenizer.eos_token or ""  # it has added that as text
            row = {**row, **{side: row[side].removesuffix(eos) for side in ("chosen", "rejected")}}
        if self.chat_template is not None or self.variables:  # so strings go through the template too
            row = {"chat_template_kwargs": None, **row}
        pair = read_preference(row, self.keep)
        for side in pair:
            if isinstance(side, Dialogue):
                learnt_answers(side)
        return pair
