"""Next-token prediction on conversations."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from tokenpipe.chat.messages import Conversation, read_conversation, read_tools
from tokenpipe.chat.turns import ASSISTANT_ROLES
from tokenpipe.collate.causal_lm import CausalLM
from tokenpipe.collate.labelled import labelled_documents
from tokenpipe.collate.next_token import Documents
from tokenpipe.core.checks import check_choice
from tokenpipe.core.ragged import Ragged
from tokenpipe.layout.layout import Layout
from tokenpipe.layout.template import Template, around
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.chats import ChatEncoder, for_each_row


class Conversational(CausalLM):
    """What the collators share that render a chat template. `variables` are for that template."""

    def __init__(
        self, tokenizer: Tokenizer, chat_template: str | None, variables: Mapping[str, Any] | None, **options: Any
    ) -> None:
        super().__init__(tokenizer, **options)
        self.chat_template, self.variables = chat_template, dict(variables or {})
        self._chats: tuple[Any, ChatEncoder] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_chats": None}

    def __prepare_scriptable__(self) -> NoReturn:
        raise TypeError(f"{type(self).__name__} renders Jinja templates, which only Python can. Export its tokenizer.")

    def _texts_of(self, rows: Any) -> NoReturn:
        self.__prepare_scriptable__()

    def _needs_pairs(self) -> NoReturn:
        self.__prepare_scriptable__()

    @staticmethod
    def _templates(layout: Layout) -> None:
        return None

    def _chat_encoder(self) -> ChatEncoder:
        """It is kept, for what it has learnt of the template."""
        settings = self.tokenizer.row_encoder, self.chat_template, dict(self.variables)
        if self._chats is None or self._chats[0] != settings:
            self._chats = settings, ChatEncoder(*settings)
        return self._chats[1]

    def _of_conversations(self, conversations: Sequence[Conversation], firsts: Sequence[int] | None) -> Documents:
        ids, is_learnt = self._chat_encoder().labelled(conversations, firsts)
        labels = Ragged(ids.values.masked_fill(~is_learnt, self.ignore_index), ids.offsets)
        return labelled_documents(ids, labels, self._layout(), self.ignore_index)


class Chat(Conversational):
    """Rows are lists of messages, or dicts with `messages` and `tools`. `labels` are the `input_ids`, unshifted.

    What is learnt is what a model generates in each assistant's turn, or in the "last" one; or else "all" tokens.
    A packed batch has a mask that keeps its conversations apart in `model(**batch)`.

    >>> import tokenpipe as tp
    >>> tok = tp.WordTokenizer.fit(["user assistant hi hello"], specials=["<end>"])
    >>> tok.chat_template = "{% for m in messages %}{{ m.role }} {{ m.content }}<end>{% endfor %}"
    >>> batch = Chat(tok)([[{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]])
    >>> tok.decode(batch["input_ids"][0]), tok.decode(batch["labels"][batch["labels"] >= 0])
    ('user hi <end> assistant hello <end>', 'hello <end>')
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        train_on: str = "assistant",
        *,
        chat_template: str | None = None,
        variables: Mapping[str, Any] | None = None,
        pack: str | None = None,
        return_attention_mask: bool | str | None = None,
        **options: Any,
    ) -> None:
        check_choice("train_on", train_on, ["assistant", "last", "all"])
        form = "additive" if pack is not None and return_attention_mask is None else return_attention_mask
        super().__init__(tokenizer, chat_template, variables, pack=pack, return_attention_mask=form, **options)
        if not isinstance(self.field, str | None):
            raise TypeError(f"field= names the one field that holds the messages, not {self.field!r:.60}.")
        self.train_on = train_on
        self._chat_encoder()  # a missing template fails here, not in a worker

    def _template(self, layout: Layout, paired: bool) -> Template:
        return around([], [], paired, False)

    def _documents(self, rows: list[Any], pairs: Any, device: torch.device) -> Documents:
        if pairs is not None:
            raise TypeError("Chat takes one list of conversations.")
        conversations = for_each_row(self._conversation, rows)
        firsts = None if self.train_on == "all" else for_each_row(self._first_learnt, conversations)
        return self._of_conversations(conversations, firsts)

    def _packed(self, documents: Documents) -> dict[str, Tensor]:
        batch = super()._packed(documents)
        if ((batch["position_ids"] == 0) & batch["attention_mask"]).sum() > (documents.inputs.lengths() > 0).sum():
            warnings.warn(
                "A conversation is split between rows, so its later part is learnt without the earlier. With "
                'pack="best_fit" that happens only to those over max_length, and truncation="right" cuts those.',
                stacklevel=2,
            )
        return batch

    def _conversation(self, row: Any) -> Conversation:
        if type(row) is list or not isinstance(row, Mapping):
            return read_conversation(row, None)
        field = self.field or "messages"
        if field not in row:
            hint = "Put a conversation in a list of rows" if "role" in row else "Name the messages with field="
            raise ValueError(
                f"it has no field {field!r}, only {list(row)}. {hint}. "
                "With transformers' Trainer, set remove_unused_columns=False"
            )
        return read_conversation(row[field], read_tools(row.get("tools")))

    def _first_learnt(self, conversation: Conversation) -> int:
        roles = [message["role"] for message in conversation.messages]
        answers = [number for number, role in enumerate(roles) if role.lower() in ASSISTANT_ROLES]
        if not answers:
            raise ValueError(f'it has nothing to learn, since no message has the role "assistant": {roles!r:.80}')
        return answers[-1] if self.train_on == "last" else 0
