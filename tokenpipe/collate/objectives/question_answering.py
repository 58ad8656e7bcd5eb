"""Find the answer to a question in a context, which may take several windows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.collate.collator import Collator, check_tokenizer, refuse_ignore_index
from tokenpipe.collate.row_labels import as_value
from tokenpipe.core.checks import check_flag, check_integer
from tokenpipe.core.errors import for_each_row, row_error
from tokenpipe.core.indexing import first_set, max_into, min_into, row_indices
from tokenpipe.inputs.columns import Columns, matching_names
from tokenpipe.layout.batch import PerToken, Rows, sequence_ids
from tokenpipe.layout.options import Overrides
from tokenpipe.tokenizers.base import Tokenizer

START, END, ANSWERED = 1, 2, 4  # bits that mark an answer's first and last token, and all tokens of its context
NO_ANSWER = 0, 0


class QuestionAnswering(Collator):
    """Collates SQuAD's rows. `start_positions` and `end_positions` are the first and last token of the first answer.

    Where a window lacks the whole answer, or there is none, both are its first token. Only the context is cut.
    Without `overlap`, a row whose answer `max_length` cuts off is refused.
    Rows without `answers`, and (question, context) tuples, give a batch without positions.

    >>> import tokenpipe as tp
    >>> tok = tp.WordTokenizer.fit(["who a b c d"], template="$A $B")
    >>> row = {"question": "who", "context": "a b c d", "answers": {"text": ["c d"], "answer_start": [4]}}
    >>> batch = QuestionAnswering(tok, max_length=4, overlap=1)([row])
    >>> tok.decode_batch(batch["input_ids"], skip_special_tokens=True), batch["row_index"].tolist()
    (['who a b c', 'who c d'], [0, 0])
    >>> batch["start_positions"].tolist(), batch["end_positions"].tolist()
    ([0, 1], [0, 2])
    """

    packs = False
    needs_pairs = True

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        max_length: int | None = None,
        overlap: int | None = None,
        field: tuple[str, str] = ("question", "context"),
        label_field: str = "answers",
        return_offsets: bool = False,
        **options: Any,
    ) -> None:
        refuse_ignore_index("QuestionAnswering", options)
        if not isinstance(field, tuple | list) or len(field) != 2:
            raise TypeError(f"field= names the question and the context, not {field!r:.60}.")
        if options.get("truncation") in (None, True):
            options["truncation"] = "only_second"
        super().__init__(
            check_tokenizer(self, tokenizer), max_length=max_length, overlap=overlap, field=field, **options
        )
        self.label_field, self.return_offsets = label_field, check_flag("return_offsets", return_offsets)

    def overrides(self) -> Overrides:
        return self.own_overrides(True)

    def examples(self, columns: Columns) -> dict[str, Rows]:
        questions, contexts = columns.texts(self.text_field(columns), True)
        assert contexts is not None
        rows = self.read_field(columns, questions, contexts)
        if len(rows.per_token) == 0 or rows.per_token[0].key != "offset_mapping":
            raise TypeError("The question and the context must be strings, not ids.")
        if self.label_field in columns or matching_names(columns.names, self.label_field):
            spans = for_each_row(_answer_span, columns.field(self.label_field, "label_field"), contexts.tolist())
            rows.per_token.append(_marks(rows, spans))
        return self.objective(rows)

    def objective(self, rows: Rows) -> dict[str, Rows]:
        if rows.second is None and len(rows.first) > 0:
            raise TypeError("Each row must be a pair: pass the contexts as a second list.")
        # The offsets are the way back to the text, which also has to tell the context from the question.
        per_token = rows.per_token + [sequence_ids(rows)] if self.return_offsets else rows.per_token[2:]  # noqa: RUF005
        return {"input_ids": Rows(rows.first, rows.second, rows.layout, per_token, rows.per_row, None)}

    def finish(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        if not torch.jit.is_scripting():  # noqa: SIM102
            if "answer marks" in batch:
                return _with_positions(batch)
        return batch


def _answer_span(answers: Any, context: Any) -> tuple[int, int]:
    """The first answer's characters, without the spaces around it."""
    answers = as_value(answers)
    if isinstance(answers, Mapping) and {"text", "answer_start"} <= answers.keys():
        texts, starts = answers["text"], answers["answer_start"]
        if isinstance(texts, str):
            texts, starts = [texts], [starts]
        if len(texts) != len(starts):
            raise ValueError(f"its answers have {len(texts)} of text but {len(starts)} of answer_start")
    elif isinstance(answers, list | tuple | np.ndarray) and all(isinstance(each, Mapping) for each in answers):
        return _answer_span(answers[0], context) if len(answers) else NO_ANSWER
    else:
        raise TypeError(f'its answers must be as {{"text": [...], "answer_start": [...]}}, not {answers!r:.60}')
    if len(texts) == 0:
        return NO_ANSWER
    text, start = texts[0], check_integer("answer_start", starts[0])
    if not isinstance(text, str) or not isinstance(context, str):
        raise TypeError("its context and the text of its answer must be strings")
    if text and (start < 0 or not context.startswith(text, start)):
        found = context[max(start, 0) :][: len(text)]
        raise ValueError(f"its answer is {text!r:.60}, but at answer_start={start} its context has {found!r:.60}")
    return (start + len(text) - len(text.lstrip()), start + len(text.rstrip())) if text.strip() else NO_ANSWER


def _marks(rows: Rows, answers: list[tuple[int, int]]) -> PerToken:
    """Found in the whole context, since a window may hold only some tokens of one character."""
    assert rows.second is not None
    spans, before, count = rows.per_token[0].values, len(rows.first.values), len(answers)
    numbers = row_indices(rows.second.offsets, len(spans) - before)
    starts, ends = spans.new_tensor(answers).unbind(1)
    inside = ((spans[before:, 1] > starts[numbers]) & (spans[before:, 0] < ends[numbers])).nonzero()[:, 0]
    firsts, lasts = min_into(inside, numbers[inside], count, len(spans)), max_into(inside, numbers[inside], count, -1)
    if (lost := (lasts < 0) & (starts < ends)).any():
        raise row_error(first_set(lost), ": the tokenizer drops all characters of its answer.")
    marks = torch.cat([spans.new_zeros([before]), (lasts >= 0)[numbers] * ANSWERED])
    marks[before + firsts[lasts >= 0]] += START
    marks[before + lasts[lasts >= 0]] += END
    return PerToken("answer marks", marks, 0)


def _with_positions(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    marks = batch.pop("answer marks")
    found = [(marks & bit) > 0 for bit in (START, END)]
    is_whole = found[0].any(1) & found[1].any(1)
    if "row_index" not in batch and (is_lost := (marks >= ANSWERED).any(1) & ~is_whole).any():
        raise row_error(
            first_set(is_lost),
            " has an answer that max_length cuts off, so a model would learn that it has none. To make windows of a "
            "long context, pass overlap=, such as 128.",
        )
    for key, mask in zip(["start_positions", "end_positions"], found, strict=True):
        batch[key] = (torch.where(is_whole[:, None], mask, batch["attention_mask"]).cumsum(1) == 0).sum(1)
    return batch
