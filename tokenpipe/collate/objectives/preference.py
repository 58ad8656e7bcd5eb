"""Pairs of a better and a worse completion, for DPO and its kin."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tokenpipe.chat.messages import is_conversation, read_conversation, read_tools
from tokenpipe.collate.collator import check_tokenizer
from tokenpipe.collate.conversations import ReadsConversations
from tokenpipe.collate.objectives.causal_lm import CausalLM
from tokenpipe.core.errors import for_each_row
from tokenpipe.inputs.columns import Columns
from tokenpipe.layout.batch import Rows
from tokenpipe.layout.joining import concatenated
from tokenpipe.tokenizers.base import Tokenizer


class Dialogues(NamedTuple):
    """Each is a whole conversation, whose completion starts at message number `prompt_size`."""

    chosen: list[Any]
    rejected: list[Any]
    prompt_size: int


class Preference(ReadsConversations, CausalLM):
    """Rows are dicts of `prompt`, `chosen` and `rejected`, as strings or as messages.

    The batch has all chosen rows, and then all rejected ones. `labels` are on the completions, unshifted.
    A field that is kept comes twice, so that it lines up with the batch.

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
        sides, prompts = [columns["chosen"], columns["rejected"]], columns.optional("prompt")
        if all(isinstance(each, str) for each in [*sides[0], *sides[1]]) and not any(map(is_conversation, prompts)):
            parts = [self.objective(self.read(columns["prompt"], side))["input_ids"] for side in sides]
        else:
            tools = for_each_row(read_tools, columns.optional("tools"))
            dialogues = for_each_row(_dialogues, prompts, *sides)
            sizes = [each.prompt_size for each in dialogues]
            both = [for_each_row(read_conversation, [each[side] for each in dialogues], tools) for side in (0, 1)]
            parts = [self._read_conversations(conversations, sizes) for conversations in both]
        sources = torch.arange(len(columns), device="cpu").repeat(2)
        return {"input_ids": concatenated(parts)._replace(per_row={"row_index": sources})}

    def finish(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        del batch["row_index"]
        return batch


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
