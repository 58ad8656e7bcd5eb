"""How `Chat` and `Preference` read conversations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from torch import Tensor

from tokenpipe.chat.shapes import Dialogue
from tokenpipe.chat.tidy import is_answer
from tokenpipe.collate.next_token import check_learnt
from tokenpipe.core.errors import row_error
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.choice import choose_engine
from tokenpipe.inputs.columns import Columns, is_table
from tokenpipe.layout.batch import Rows, assembled, plain_rows
from tokenpipe.tokenizers.encoders.chats import ChatEncoder

_ROWS_AT_ONCE = 256


class ReadsConversations:
    """Goes before a `Collator`. `variables` are for the chat template."""

    scripts = makes_windows = False

    def __init__(
        self, tokenizer: Any, chat_template: str | None, variables: Mapping[str, Any] | None, **options: Any
    ) -> None:
        super().__init__(tokenizer, **options)  # type: ignore[call-arg]
        self.chat_template, self.variables = chat_template, dict(variables or {})
        self._chats: tuple[Any, ChatEncoder] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_chats": None}  # type: ignore[operator]

    def lengths(self: Any, rows: Iterable[Any]) -> list[int]:
        """What each row of a data set takes of a `TokenBudgetSampler`'s `max_tokens`.

        This also finds a row that would be refused. The error names its index, or its file and line.
        """
        if hasattr(rows, "readers"):  # the files that match a pattern
            return [length for reader in rows.readers for length in self.lengths(reader)]
        remaining = iter(records(Columns(rows)) if is_table(rows) and not hasattr(rows, "features") else rows)
        lengths: list[int] = []
        while block := list(islice(remaining, _ROWS_AT_ONCE)):
            try:
                sizes = assembled(self.examples(Columns(block))["input_ids"]).first.lengths()
            except (TypeError, ValueError) as error:
                if (row := vars(error).get("row")) is None:
                    raise
                row, problem = len(lengths) + row, vars(error)["problem"]
                if hasattr(rows, "locate"):
                    raise type(error)(rows.locate(row) + problem) from None
                raise row_error(row, problem, type(error)) from None
            sides = sizes.view(-1, len(block))  # a pair has two, at one width
            lengths += (sides.amax(0) * len(sides)).tolist()
        return lengths

    def laid_out(self, examples: dict[str, Rows]) -> dict[str, Tensor]:
        with renumbered(examples["input_ids"].per_row.get("row_index")):
            return super().laid_out(examples)  # type: ignore[misc]

    def finish(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        batch.pop("row_index", None)
        return batch

    def _chat_encoder(self: Any) -> ChatEncoder:
        """It is kept, for what it has learnt of the template."""
        settings = self.tokenizer.row_encoder, self.chat_template, dict(self.variables)
        if self._chats is None or self._chats[0] != settings:
            self._chats = settings, ChatEncoder(*settings)
        return self._chats[1]

    def _read_dialogues(self: Any, sides: Sequence[Sequence[Dialogue]], learns_all: bool = False) -> list[Rows]:
        """The rows of each side."""
        chats, layout, parts = self._chat_encoder(), self.layout(), []
        ends = (len(each.messages) if learns_all else each.first or each.answers()[-1] for each in sides[0])
        for dialogues in chats.latest_turns(sides, ends, layout.options, chats.render):
            ids, is_learnt = chats.labelled(dialogues, learns_all, self.samples())
            labels = Ragged(ids.values.masked_fill(~is_learnt, self.ignore_index), ids.offsets)
            check_learnt(labels, layout.options, self.ignore_index, False)
            rows = self.labelled(plain_rows(ids, None, layout), {"labels": labels}, choose_engine().adopt(ids), True)
            if layout.options.truncation == "error":  # while the number of a row that is too long is known
                assembled(rows)
            parts.append(rows)
        return parts


def learnt_answers(dialogue: Dialogue) -> list[int]:
    if answers := dialogue.answers():
        return answers
    if any(map(is_answer, dialogue.messages)):
        raise ValueError("it has nothing to learn, since each of its answers is only context, or is part of the prompt")
    roles = [message["role"] for message in dialogue.messages]
    raise ValueError(f'it has nothing to learn, since no message has the role "assistant": {roles!r:.80}')


def records(columns: Columns) -> list[Any]:
    """The rows, as dicts if they came as a table."""
    if columns.table is None:
        return columns.rows
    values = zip(*(columns[name] for name in columns.names), strict=True)
    return [dict(zip(columns.names, row, strict=True)) for row in values]


@contextmanager
def renumbered(sources: Tensor | None) -> Iterator[None]:
    """Where a row makes several, an error names the row that the caller gave."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if sources is None or (row := vars(error).get("row")) is None:
            raise
        raise row_error(int(sources[row]), vars(error)["problem"], type(error)) from error.__cause__
