"""How `Chat` and `Preference` read conversations."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokenpipe.chat.messages import Conversation
from tokenpipe.collate.next_token import check_learnt
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.choice import choose_engine
from tokenpipe.layout.batch import Rows, plain_rows
from tokenpipe.tokenizers.encoders.chats import ChatEncoder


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

    def _chat_encoder(self: Any) -> ChatEncoder:
        """It is kept, for what it has learnt of the template."""
        settings = self.tokenizer.row_encoder, self.chat_template, dict(self.variables)
        if self._chats is None or self._chats[0] != settings:
            self._chats = settings, ChatEncoder(*settings)
        return self._chats[1]

    def _read_conversations(self: Any, conversations: Sequence[Conversation], firsts: Sequence[int] | None) -> Rows:
        """Of each, the assistant's turns are learnt from its message number `firsts` on. Without those, all is."""
        ids, is_learnt = self._chat_encoder().labelled(conversations, firsts)
        labels, layout = Ragged(ids.values.masked_fill(~is_learnt, self.ignore_index), ids.offsets), self.layout()
        check_learnt(labels, layout.options, self.ignore_index, False)
        return self.labelled(plain_rows(ids, None, layout), {"labels": labels}, choose_engine().adopt(ids), True)
