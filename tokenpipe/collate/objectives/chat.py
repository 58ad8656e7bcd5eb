"""Next-token prediction on conversations."""

from collections.abc import Mapping
from typing import Any

from tokenpipe.chat.messages import Conversation, read_conversation, read_tools
from tokenpipe.chat.turns import ASSISTANT_ROLES
from tokenpipe.collate.collator import Collator, check_tokenizer
from tokenpipe.collate.conversations import ReadsConversations
from tokenpipe.collate.kept import with_kept_tokens
from tokenpipe.core.checks import check_choice
from tokenpipe.core.errors import for_each_row
from tokenpipe.inputs.columns import Columns, matching_names
from tokenpipe.layout.batch import Rows
from tokenpipe.tokenizers.base import Tokenizer


class Chat(ReadsConversations, Collator):
    """Rows are lists of messages, or dicts with `messages` and `tools`. `labels` are the `input_ids`, unshifted.

    What is learnt is what a model generates in each assistant's turn, or in the "last" one; or else "all" tokens.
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
        check_choice("train_on", train_on, ["assistant", "last", "all"])
        super().__init__(check_tokenizer(self, tokenizer), chat_template, variables, pack=pack, model=model, **options)
        if not isinstance(self.field, str | None):
            raise TypeError(f"field= names the one field that holds the messages, not {self.field!r:.60}.")
        self.train_on = train_on
        self._chat_encoder()  # a missing template fails here, not in a worker

    def examples(self, columns: Columns) -> dict[str, Rows]:
        if columns.pairs is not None:
            raise TypeError("Chat takes one list of conversations.")
        if "role" in columns.names:
            raise ValueError("These rows are messages. Put a conversation in a list of rows: collator([messages]).")
        rows = columns.field(str(self.field or "messages"), "field") if columns.table is not None else columns.rows
        conversations = for_each_row(self._conversation, rows, columns.optional("tools"))
        firsts = None if self.train_on == "all" else for_each_row(self._first_learnt, conversations)
        return {"input_ids": with_kept_tokens(self._read_conversations(conversations, firsts), columns, self.keep)}

    def _conversation(self, row: Any, tools: Any) -> Conversation:
        """A list of messages may stand among dicts, as in a `Mixture`."""
        if type(row) is not list and isinstance(row, Mapping):
            if not (found := matching_names(row, field := str(self.field or "messages"))):
                raise ValueError(
                    f"it has no field {field!r}, only {list(row)}. Name the messages with field=. "
                    "With transformers' Trainer, set remove_unused_columns=False"
                )
            row = row[found[0]]
        return read_conversation(row, read_tools(tools))

    def _first_learnt(self, conversation: Conversation) -> int:
        roles = [message["role"] for message in conversation.messages]
        answers = [number for number, role in enumerate(roles) if role.lower() in ASSISTANT_ROLES]
        if not answers:
            raise ValueError(f'it has nothing to learn, since no message has the role "assistant": {roles!r:.80}')
        return answers[-1] if self.train_on == "last" else 0
