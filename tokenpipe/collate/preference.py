"""Pairs of a better and a worse completion, for DPO and its kin."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tokenpipe.chat.messages import is_conversation, read_conversation, read_tools
from tokenpipe.collate.chat import Conversational
from tokenpipe.collate.fields import column, with_kept
from tokenpipe.collate.next_token import Documents
from tokenpipe.core.ragged import Ragged
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.chats import for_each_row
from tokenpipe.tokenizers.device import CPU, deliver
from tokenpipe.tokenizers.rows import as_rows


class Dialogues(NamedTuple):
    """Each is a whole conversation, whose completion starts at message number `prompt_size`."""

    chosen: list[Any]
    rejected: list[Any]
    prompt_size: int


class Preference(Conversational):
    """Rows are dicts of `prompt`, `chosen` and `rejected`, as strings or as messages.

    The batch has all chosen rows, and then all rejected ones. `labels` are on the completions, unshifted.

    >>> import tokenpipe as tp
    >>> batch = Preference(tp.WordTokenizer.fit(["a b c"]))([{"prompt": "a", "chosen": "b c", "rejected": "c"}])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[3, 4, 5, 1], [3, 5, 1, 0]], [[-100, 4, 5, 1], [-100, 5, 1, -100]])
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        chat_template: str | None = None,
        variables: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if options.get("pack") is not None:
            raise TypeError("Preference takes no pack=: row i and row i + n of its batch are a pair.")
        if options.get("field") is not None:
            raise TypeError('Preference takes no field=: its rows have "prompt", "chosen" and "rejected".')
        super().__init__(tokenizer, chat_template, variables, **options)

    def forward(self, rows: Any) -> dict[str, Tensor]:  # type: ignore[override]
        """A field that is kept comes twice, so that it lines up with the batch."""
        rows, device = list(as_rows(rows)), self.tokenizer.output_device()
        sides = [column(rows, name, None) for name in ("chosen", "rejected")]
        has_messages = any(not isinstance(each, str) for each in [*sides[0], *sides[1]]) or any(
            is_conversation(row.get("prompt")) for row in rows
        )
        if has_messages:
            tools = for_each_row(lambda row: read_tools(row.get("tools")), rows)
            dialogues = for_each_row(_dialogues, [row.get("prompt") for row in rows], *sides)
            sizes = [each.prompt_size for each in dialogues]
            conversations = [
                for_each_row(read_conversation, [each[side] for each in dialogues], tools) for side in (0, 1)
            ]
            chosen, rejected = (self._of_conversations(side, sizes) for side in conversations)
        else:
            chosen, rejected = (self._documents(column(rows, "prompt", None), side, CPU) for side in sides)
        both = Documents(
            _joined(chosen.inputs, rejected.inputs), _joined(chosen.answers, rejected.answers), chosen.layout
        )
        return with_kept(deliver(self._batch(both), device), rows * 2, self.keep, device)


def _dialogues(prompt: Any, chosen: Any, rejected: Any) -> Dialogues:
    """Many datasets repeat the prompt at the start of both completions, or have it only there."""
    if isinstance(prompt, str) and isinstance(chosen, str) and isinstance(rejected, str):
        raise TypeError("it has only strings, but another row has messages. Give all rows one form")
    sides = [_messages(side, "assistant") for side in (chosen, rejected)]
    shared = 0
    while shared < min(map(len, sides)) - 1 and sides[0][shared] == sides[1][shared]:
        shared += 1
    opening = [] if prompt is None else _messages(prompt, "user")
    if opening and not isinstance(prompt, str) and all(side[: len(opening)] == opening for side in sides):
        return Dialogues(sides[0], sides[1], len(opening))
    if shared and (not opening or (isinstance(prompt, str) and sides[0][0].get("role") != "assistant")):
        return Dialogues(sides[0], sides[1], shared)
    if not opening:
        raise ValueError('it has no "prompt", and "chosen" and "rejected" do not start with the same messages')
    return Dialogues(opening + sides[0], opening + sides[1], len(opening))


def _messages(value: Any, role: str) -> list[Any]:
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    if not isinstance(value, Mapping) and not is_conversation(value):
        raise TypeError(f"expected a string or a list of messages, not {value!r:.60}")
    return [value] if isinstance(value, Mapping) else list(value)


def _joined(first: Ragged, second: Ragged) -> Ragged:
    values = torch.cat([first.values.long(), second.values.long()])
    return Ragged(values, torch.cat([first.offsets, second.offsets[1:] + first.offsets[-1]]))
