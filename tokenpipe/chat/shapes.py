"""A data set's row in any usual shape as a `Dialogue`: messages, ShareGPT, Alpaca, and prompt with completion."""

import re
import reprlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tokenpipe.chat.messages import Message
from tokenpipe.chat.tidy import is_answer, is_message, is_sharegpt, steering_error, tidy_messages, tidy_tools
from tokenpipe.chat.values import LISTS, fields_of, given_fields, parsed, plain

_LISTS_OF_MESSAGES = ("messages", "conversations", "conversation")
_INSTRUCTIONS = ("instruction", "question", "input")
_FOR_TEMPLATES = ("system", "history", "tools", "chat_template_kwargs")
_PARTS = ("prompt", "completion", "chosen", "rejected")
_NOT_READ = {"context": "input", "system_prompt": "system"}  # with the name that is read
_SYSTEM_ROLES = ("system", "developer")
# Narrower than for a message, since a row has many columns that only describe it.
_STEERING = re.compile(
    r"((sample|example|loss|turn|message)_)?weights?|((loss|label|train|turn)_)?masks?|masked|loss_scale|"
    r"train|trainable|train_on_\w+|roles_to_train"
)
_LAST_WORD = re.compile(r"[^\W\u0e00-\U0010ffff]*\Z")  # of the scripts that put spaces between words


class Dialogue(NamedTuple):
    """A row in its tidy form, which suits no template in particular."""

    messages: list[Message]
    tools: list[Any] | None
    variables: dict[str, Any]
    first: int = 0  # the messages before this one are the prompt

    def answers(self) -> list[int]:
        """The numbers of the assistant's messages that are learnt."""
        numbered = enumerate(self.messages[self.first :], self.first)
        return [number for number, message in numbered if is_answer(message) and "weight" not in message]

    def turn_starts(self, end: int) -> list[int]:
        """The places before message `end` at which older turns can be dropped."""
        return [at for at in range(self._system_size() + 1, end) if self.messages[at]["role"].lower() == "user"]

    def from_turn(self, start: int) -> "Dialogue":
        size = self._system_size()
        messages = self.messages[:size] + self.messages[start:]
        return self._replace(messages=messages, first=max(self.first - (start - size), 0))

    def question_size(self) -> int:
        """The characters of the first message after the system's."""
        content = self.messages[self._system_size()]["content"]
        return len(content) if isinstance(content, str) else 0

    def from_character(self, start: int) -> "Dialogue":
        at, messages = self._system_size(), self.messages.copy()
        messages[at] = messages[at] | {"content": messages[at]["content"][start:]}
        return self._replace(messages=messages)

    def _system_size(self) -> int:
        return next((at for at, each in enumerate(self.messages) if each["role"].lower() not in _SYSTEM_ROLES), 0)


def is_conversation(value: Any) -> bool:
    """As opposed to a text, a list of words, or a list of conversations."""
    return isinstance(value, LISTS) and len(value) > 0 and isinstance(fields_of(value[0]), Mapping)


def is_row(value: Any) -> bool:
    """Whether it is a dict that holds a conversation, or a pair of them."""
    names = (*_LISTS_OF_MESSAGES, *_INSTRUCTIONS, "prompt", "chosen")
    return isinstance(value, Mapping) and not is_message(value) and not _lowered(value).keys().isdisjoint(names)


def is_whole_row(row: Mapping[str, Any]) -> bool:
    """Whether it has an answer too, so that it is no row of plain text that only shares a field's name."""
    fields = _lowered(row)
    has_answer = not fields.keys().isdisjoint(("output", "completion", "chosen"))
    return str(_listed(fields)).startswith("[") or (is_row(row) and has_answer)  # a list, or one as JSON


def needs_template(row: Mapping[str, Any]) -> bool:
    """Whether it has parts that only a chat template can join."""
    return not _lowered(row).keys().isdisjoint((*_LISTS_OF_MESSAGES, *_INSTRUCTIONS, *_FOR_TEMPLATES))


def read_dialogue(row: Any, field: str | None = None, kept: Collection[str] = (), learns: bool = False) -> Dialogue:
    """`field` holds the messages. `kept` are fields that the caller has a use for.

    With `learns`, a prompt alone is refused.
    """
    if type(row) is list or not isinstance(row, Mapping):  # the first is quicker to ask
        return Dialogue(tidy_messages(row), None, {})
    fields = _fields(row, kept)
    listed = _listed(fields) if field is None else row.get(field, fields.get(field.strip().lower()))
    if listed is not None:
        return _dialogue(fields, parsed(listed, "the messages"))
    if field is not None or not (prompt := _prompt(fields)):
        raise ValueError(
            f"it has no field {field or 'messages'!r}, only {list(given_fields(row))}. Name the messages with field=. "
            "With transformers' Trainer, set remove_unused_columns=False"
        )
    if "completion" in fields:
        return _dialogue(fields, prompt + _messages(fields["completion"], "assistant"), len(prompt))
    if learns and "output" not in fields:
        raise ValueError(f'it has nothing to learn, since it has no "output" or "completion", only {list(fields)}')
    return _dialogue(fields, prompt + _messages(fields.get("output", []), "assistant"))


def read_preference(row: Mapping[str, Any], kept: Collection[str] = ()) -> tuple[Any, Any]:
    """The chosen and the rejected side, as two `Dialogue`s, or as two pairs of a prompt and a completion in text."""
    fields = _fields(row, kept)
    chosen, rejected, prompt = fields.get("chosen"), fields.get("rejected"), fields.get("prompt")
    if isinstance(chosen, str) and isinstance(rejected, str) and isinstance(prompt, str | None):
        if prompt is None and not needs_template(row):
            size = _shared_start(chosen, rejected)
            return (chosen[:size], chosen[size:]), (chosen[:size], rejected[size:])
        if prompt is not None and _lowered(row).keys().isdisjoint(_FOR_TEMPLATES):
            return (prompt, chosen), (prompt, rejected)
    listed = _listed(fields) if prompt is None else None
    opening = _prompt(fields) if listed is None else list(parsed(listed, "the messages"))
    given = [_messages(side, "assistant") for side in (chosen, rejected)]
    if not all(given):
        raise ValueError('its "chosen" or its "rejected" has no message')
    start, *sides = (tidy_messages(each) for each in (opening, *given))
    for side in sides if listed is not None else []:  # the messages may end with one of the answers
        if len(start) > len(side) and start[-len(side) :] == side:
            opening, start = opening[: -len(side)], start[: -len(side)]
    # Many data sets repeat the prompt, or its end, at the start of both sides, or have it only there.
    shared = _shared_size(sides[0][:-1], sides[1][:-1])
    is_repeated = not is_answer(sides[0][0]) and isinstance(prompt, str | None) and (listed is None or start in sides)
    again = next((n for n in range(min(shared, len(start)), 0, -1) if start[-n:] == sides[0][:n]), 0)
    if again and not isinstance(prompt, str):
        opening, size = opening[:-again], len(start)
    elif shared and (not start or is_repeated):
        opening, size = [], shared
    elif start and not is_repeated:
        size = len(start)
    else:
        raise ValueError(
            'it has no "prompt" that fits both sides, and "chosen" and "rejected" do not start with the same messages'
        )
    return _dialogue(fields, opening + given[0], size), _dialogue(fields, opening + given[1], size)


def refuse_steering(name: Any, value: Any) -> None:
    """For a field of a row. A `label` that is false marks a bad answer, as for KTO."""
    key = str(name).strip().lower()
    if key in ("label", "kto_tag") and plain(value) is False:
        raise ValueError(f'its "{key}" is false, which marks an answer that should not be learnt. Leave out such rows')
    if value is not None and _STEERING.fullmatch(key) and plain(value) != (0 if key in ("mask", "masked") else 1):
        raise steering_error("it", name)


def refuse_template_parts(name: Any, value: Any) -> None:
    """For a field beside a prompt and a completion that are joined as plain text."""
    is_part = str(name).strip().lower() in ("system", "history", "tools")
    if is_part and given_fields({name: value}) and str(plain(value)).strip() not in ("", "[]", "()"):
        raise ValueError(
            f"its {name!r} would be left out, since only a chat template can join it to the prompt. Use tp.Chat. "
            'To leave it out, pass field=("prompt", "completion")'
        )


def start_of(row: Any) -> str:
    """Enough of any row to find it in its file. Many rows share their system message, so that is passed over."""
    if isinstance(row, Mapping):
        fields, names = given_fields(_lowered(row)), (*_LISTS_OF_MESSAGES, *_INSTRUCTIONS, *_PARTS)
        row = next((fields[name] for name in names if name in fields), row)
    for message in row if isinstance(row, LISTS) else []:
        if isinstance(message, Mapping) and (message.get("role") or message.get("from")) not in _SYSTEM_ROLES:
            row = message.get("content", message.get("value", message))
            break
    return repr(row[:100]) if isinstance(row, str) else reprlib.repr(row)


def _lowered(row: Mapping[Any, Any]) -> dict[str, Any]:
    """A table's header may be in capitals. The exact name comes first."""
    return {str(key).strip().lower(): value for key, value in row.items()} | dict(row)


def _fields(row: Mapping[str, Any], kept: Collection[str]) -> dict[str, Any]:
    for name, value in given_fields(row).items():
        if name not in kept:
            refuse_steering(name, value)
    fields = given_fields(_lowered(row))
    return fields | _decoded_parts(fields)


def _decoded_parts(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A table may hold the prompt and its answers as JSON. If only some are, that is text for the model."""
    parts = {name: fields[name] for name in _PARTS if name in fields}
    decoded = {name: found for name, text in parts.items() if (found := _json_messages(text))}
    prompt = parts.get("prompt")
    if isinstance(prompt, str) and any(each.get("content") == prompt for each in decoded.get("chosen", [])):
        del parts["prompt"]  # it is only repeated
    is_asked_in_text = "prompt" not in fields and not fields.keys().isdisjoint(_INSTRUCTIONS)
    return decoded if decoded.keys() == parts.keys() and not is_asked_in_text else {}


def _json_messages(text: Any) -> list[Any]:
    if isinstance(text, str) and text.lstrip().startswith("["):
        with suppress(ValueError):
            found = parsed(text, "the messages")
            return found if all(map(is_message, found)) else []
    return []


def _listed(fields: Mapping[str, Any]) -> Any:
    return next((fields[name] for name in _LISTS_OF_MESSAGES if name in fields), None)


def _prompt(fields: Mapping[str, Any]) -> list[Any]:
    """Alpaca's `input` follows its instruction on a new line, as in LLaMA-Factory."""
    is_alpaca = "output" in fields and "completion" not in fields
    prompt = None if is_alpaca and "instruction" in fields else fields.get("prompt")
    if prompt is not None and not isinstance(prompt, str):
        return _messages(prompt, "user")
    history = parsed(fields.get("history"), "the pairs of its history")
    messages = []
    for pair in [] if history is None else history:
        if is_message(pair):
            messages.append(pair)
        elif isinstance(pair, LISTS) and len(pair) == 2:
            messages += [{"role": "user", "content": pair[0]}, {"role": "assistant", "content": pair[1]}]
        else:
            raise TypeError(f'its "history" must have pairs of a question and an answer, not {pair!r:.60}')
    texts = [plain(fields[name], True) for name in _INSTRUCTIONS if name in fields]
    if any(isinstance(text, list | tuple | dict) for text in texts):
        raise TypeError(f"its instruction and its input must be strings, not {texts!r:.80}")
    text = "\n".join(filter(str.strip, map(str, texts)))
    if prompt is not None:  # it may be the instruction, or may have been made of all the other fields
        more = str(fields.get("input", "")) if is_alpaca else ""
        text = prompt if more.strip() in prompt else f"{prompt}\n{more}"
        if messages and all(str(each["content"]).strip() in prompt for each in tidy_messages(messages)):
            messages = []
    elif not texts:
        return []
    for name, usual in _NOT_READ.items() if prompt is None else []:
        if isinstance(lost := fields.get(name), str) and lost.strip() not in f"{text}{fields.get('system', '')}":
            raise ValueError(f"its {name!r} would be left out. Rename that field to {usual!r}, or remove it")
    return [*messages, {"role": "user", "content": text}]


def _messages(value: Any, role: str) -> list[Any]:
    if value is None:
        raise TypeError("expected a string or a list of messages, not None")
    if isinstance(value, LISTS) and all(map(is_message, value)):
        return list(value)
    if isinstance(value, LISTS) and not is_conversation(value):
        raise TypeError(f"expected a string or a list of messages, not {value!r:.60}")
    return [value if is_message(value) else {"role": role, "content": value}]


def _dialogue(fields: Mapping[str, Any], given: Any, first: int = 0) -> Dialogue:
    """With the row's system message, if the messages have none of their own, and its tools and variables."""
    messages = tidy_messages(given)
    system = tidy_messages([{"role": "system", "content": fields["system"]}]) if "system" in fields else []
    if system and system[0]["content"] and messages and messages[0]["role"].lower() not in _SYSTEM_ROLES:
        messages, first = system + messages, first and first + 1
    variables = parsed(fields.get("chat_template_kwargs"), "its chat_template_kwargs") or {}
    if not isinstance(variables, Mapping):
        raise TypeError(f"its chat_template_kwargs must be a dict, not {variables!r:.60}")
    variables = given_fields(plain(variables))
    tools = tidy_tools(fields.get("tools", variables.get("tools")), is_sharegpt(given))
    variables.pop("tools", None)
    # Llama 3.1 would announce an empty list of tools.
    return Dialogue(messages, tools or tidy_tools(fields.get("functions"), True) or None, variables, first)


def _shared_size(first: Sequence[Any], second: Sequence[Any]) -> int:
    size = min(len(first), len(second))
    return next((at for at in range(size) if first[at] != second[at]), size)


def _shared_start(chosen: str, rejected: str) -> int:
    """It ends between two words, and before the space that belongs to the second."""
    start = chosen[: _shared_size(chosen, rejected)]
    if any(side[len(start) :][:1].isalnum() for side in (chosen, rejected)):
        start = start[: len(start) - len(_LAST_WORD.findall(start[-100:])[0])]
    if not start.strip():
        raise ValueError('it has no "prompt", and "chosen" and "rejected" do not start with the same words')
    return len(start.removesuffix(" "))
