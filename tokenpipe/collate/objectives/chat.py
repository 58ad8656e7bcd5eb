"""Next-token prediction on conversations."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from tokenpipe.chat.shapes import Dialogue, read_dialogue, start_of
from tokenpipe.collate.collator import Collator, check_tokenizer
from tokenpipe.collate.conversations import ReadsConversations, learnt_answers, records, renumbered
from tokenpipe.collate.kept import with_kept_tokens
from tokenpipe.core.checks import check_choice
from tokenpipe.core.errors import for_each_row
from tokenpipe.inputs.columns import Columns
from tokenpipe.layout.batch import Rows
from tokenpipe.tokenizers.base import Tokenizer


class Chat(ReadsConversations, Collator):
    """Rows are lists of messages, or dicts: with `messages`, with `prompt` and `completion`, ShareGPT's or Alpaca's.

    `labels` are the `input_ids`, unshifted. What is learnt is what a model generates in each assistant's turn, or in
    the "last" one; or else "all" tokens. "each" makes a row that ends at each turn, so that all reasoning is learnt.
    With `pack`, pass `model`. A conversation is never split between rows.

    >>> import tokenpipe as tp
    >>> tok = tp.WordTokenizer.fit(["user assistant hi hello"], specials=["<end>"])
    >>> tok.chat_template = "{% for m in messages %}{{ m.role }} {{ m.content }}<end>{% endfor %}"
    >>> batch = Chat(tok)([[{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]])
    >>> tok.decode(batch["input_ids"][0]), tok.decode(batch["labels"][batch["labels"] >= 0])
    ('user hi <end> assistant hello <end>', 'hello <end>')
    """

    causal = True

    def __init__(
        self,
        tokenizer: Tokenizer,
        train_on: str = "assistant",
        *,
        chat_template: str | None = None,
        variables: Mapping[str, Any] | None = None,
        pack: str | None = None,
        model: Any = None,
        **options: Any,
    ) -> None:
        check_choice("train_on", train_on, ["assistant", "last", "each", "all"])
        super().__init__(check_tokenizer(self, tokenizer), chat_template, variables, pack=pack, model=model, **options)
        if not isinstance(self.field, str | None):
            raise TypeError(f"field= names the one field that holds the messages, not {self.field!r:.60}.")
        if train_on == "each" and "token" in self.keep.values():
            raise ValueError('train_on="each" makes several rows of one, so keep= cannot take a value for each token.')
        self.train_on = train_on
        self._chat_encoder()  # a missing template fails here, not in a worker

    def examples(self, columns: Columns) -> dict[str, Rows]:
        if columns.pairs is not None:
            raise TypeError("Chat takes one list of conversations.")
        if "role" in columns.names or ("from" in columns.names and "value" in columns.names):
            raise ValueError("These rows are messages. Put a conversation in a list of rows: collator([messages]).")
        dialogues = for_each_row(self._dialogue, records(columns))
        if self.train_on != "each":
            (rows,) = self._read_dialogues([dialogues], self.train_on == "all")
            return {"input_ids": with_kept_tokens(rows, columns, self.keep)}
        turns = [(row, each, at) for row, each in enumerate(dialogues) for at in each.answers()]
        sources = torch.tensor([row for row, _, _ in turns], dtype=torch.int64, device="cpu")
        ended = [each._replace(messages=each.messages[: at + 1], first=at) for _, each, at in turns]
        with renumbered(sources):
            (rows,) = self._read_dialogues([ended])
        return {"input_ids": rows._replace(per_row={"row_index": sources})}

    def collate(self, columns: Columns) -> dict[str, Tensor]:
        with quoting_row(columns, self.field):
            return super().collate(columns)

    def lengths(self, rows: Iterable[Any]) -> list[int]:
        """The tokens of each row of a data set, for a `TokenBudgetSampler`. An error names its index, or its line."""
        if self.train_on == "each":
            raise ValueError('train_on="each" makes several rows of one, which has no one length. Use pack= instead.')
        return super().lengths(rows)

    def _dialogue(self, row: Any) -> Dialogue:
        dialogue = read_dialogue(row, None if self.field is None else str(self.field), self.keep, learns=True)
        if self.train_on == "all":
            return dialogue._replace(first=0)
        answers = learnt_answers(dialogue)
        return dialogue._replace(first=answers[-1]) if self.train_on == "last" else dialogue


@contextmanager
def quoting_row(columns: Columns, field: Any = None) -> Iterator[None]:
    """A row's number in a shuffled batch does not help to find it, so an error also quotes its start."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if (number := vars(error).get("row")) is not None:
            row = records(columns)[number]
            start = start_of(row.get(field, row) if isinstance(row, Mapping) else row)
            error.args = (f"{error} This row of the batch starts with {start}.",)
        raise
