"""Messages and tools in their usual shapes, brought to one.

A tidy message has a `role` and a `content`, which is a string if it is all text. Its `tool_calls` are in OpenAI's form,
but with a dict of `arguments`. It has `"weight": 0` if it is only context, and otherwise no weight.
"""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from tokenpipe.chat.messages import ASSISTANT_ROLES, REASONING, USUAL_ROLES, Message, is_usual
from tokenpipe.chat.values import LISTS, fields_of, given_fields, parsed, plain
from tokenpipe.core.extras import require

_SHAREGPT_ROLES = {
    **{role: role for role in (*USUAL_ROLES, "tool", "function_call")},
    **dict.fromkeys(["gpt", "chatgpt", "bing", "bard", *ASSISTANT_ROLES], "assistant"),
    **dict.fromkeys(["observation", "function", "function_response"], "tool"),
    "human": "user",
}
_CONTEXT_IF = {"weight": 0, "train": 0, "loss_mask": 0, "masked": 1}
_STEERING = re.compile(
    r"(?<![a-z])(weight(s|ed)?|loss(es)?|(un)?mask(s|ed)?|train(ed|ing|able)?|learn(t|ed|able)?|ignored?|skip|"
    r"supervised?|excluded?)(?![a-z])"
)
_IN_PLACE_OF_CONTENT = ("tool_calls", "tool_responses", "function_calls", *REASONING)
_LIKE_CONTENT = ("text", "value", "message", "output", "result", "response")
_KEYS_OF_TEXT = {"type", "text", "cache_control", "annotations", "_meta"}
_TEXT_TYPES = ("text", "input_text", "output_text")


def is_message(value: Any) -> bool:
    return isinstance(fields := fields_of(value), Mapping) and ("role" in fields or "from" in fields)


def is_answer(message: Message) -> bool:
    return message["role"].lower() in ASSISTANT_ROLES


def is_sharegpt(messages: Any) -> bool:
    """Some files have its roles under the key "role". OpenAI's first form of tool calls has the same need."""
    return any(
        each.get("role") in (None, "human", "gpt", "function_call") or each.get("function_call") is not None
        for each in messages
        if isinstance(each, Mapping)
    )


def tidy_messages(messages: Any) -> list[Message]:
    if not isinstance(messages, LISTS):
        raise TypeError(f'a conversation is a list such as [{{"role": "user", "content": "Hi"}}], not {messages!r:.60}')
    if all(map(is_usual, messages)):
        return list(messages)
    renames = is_sharegpt(messages)
    return [_message(message, f"message {number}", renames) for number, message in enumerate(messages)]


def tidy_tools(tools: Any, wraps: bool = False) -> list[Any] | None:
    """From JSON schemas, functions, or JSON text. With `wraps`, the schema of a bare function gets OpenAI's form."""
    if (tools := parsed(tools, "the tools")) is None:
        return None
    if not isinstance(tools, LISTS):
        raise TypeError(f"the tools must be a list, not {tools!r:.60}")
    schemas = [_schema(parsed(tool, "the tools")) for tool in tools]
    return [{"type": "function", "function": each} if wraps and "name" in each else each for each in schemas]


def steering_error(owner: str, key: str) -> ValueError:
    return ValueError(
        f"{owner} has the key {key!r}, which looks as if it steers training, but is not known. Remove it. "
        'To make a message only context, give it "weight": 0'
    )


def _message(given: Any, name: str, renames: bool) -> Message:
    if is_usual(given):
        return given
    fields = given_fields(fields_of(given)) if is_message(given) else {}
    role = fields.get("role", fields.get("from"))
    if not isinstance(role, str):
        raise TypeError(f'{name} must be a dict with a "role" and a "content", not {given!r:.80}')
    if "role" not in fields:
        if role.lower() not in _SHAREGPT_ROLES:
            raise ValueError(f'{name} is "from" {role!r:.40}, which is none of {list(_SHAREGPT_ROLES)}')
        del fields["from"]
        if "value" in fields:
            fields["content"] = fields.pop("value")
    fields["role"] = _SHAREGPT_ROLES.get(role.lower(), role) if renames else role
    if fields["role"] == "function_call":
        fields |= {"role": "assistant", "tool_calls": fields.pop("content", None)}
    calls, older = (_calls(fields.pop(key, None), name) for key in ("tool_calls", "function_call"))
    calls = calls or older
    is_context = _take_weight(fields, name)
    message = {
        key: _content(value, fields, name) if key == "content" else plain(value) for key, value in fields.items()
    }
    message |= ({"tool_calls": calls} if calls else {}) | ({"weight": 0} if is_context else {})
    speaks = message["role"] == "user" or is_answer(message)
    is_misnamed = not message.keys().isdisjoint(_LIKE_CONTENT)
    if (speaks or is_misnamed) and message.keys().isdisjoint(("content", *_IN_PLACE_OF_CONTENT)):
        raise ValueError(f'{name} has no "content" and no tool call: {given!r:.80}')
    message.setdefault("content", "")
    return message


def _take_weight(fields: dict[str, Any], name: str) -> bool:
    """Remove the keys that say whether a message is only context, and give their answer."""
    answers = set()
    for key in fields.keys() & _CONTEXT_IF:
        if (value := plain(fields.pop(key))) not in (0, 1):
            raise ValueError(f"{name} has {key}={value!r:.40}, but a turn is learnt whole or not at all. Write 0 or 1")
        answers.add(value == _CONTEXT_IF[key])
    if len(answers) > 1:
        raise ValueError(f"{name} has one key that says to learn it, and one that says not to. Keep one")
    _refuse_steering(fields, name)
    return True in answers


def _refuse_steering(fields: Mapping[Any, Any], name: str) -> None:
    for key, value in fields.items():
        words = re.sub("(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()
        if _STEERING.search(words) or (words == "label" and plain(value) in (0, -100)):
            raise steering_error(name, key)


def _content(given: Any, message: Message, name: str) -> Any:
    """What is not all text stays as it is, for a template that can write it."""
    is_tool = message["role"] in ("tool", "ipython")  # whose answer may be any data
    given = fields_of(given)
    if not isinstance(given, (Mapping, *LISTS)):
        return plain(given, True) if is_tool else str(plain(given, True))
    content = plain(given)
    parts = [content] if isinstance(content, dict) else content
    texts = [_text_of(part, is_tool) for part in parts]
    for part in parts:
        if isinstance(part, dict) and not is_tool:
            _refuse_steering(part, f"a part of {name}")
    if None in texts or (is_tool and not texts):
        return content
    return "".join(str(plain(text, True)) for text in texts)


def _text_of(part: Any, needs_type: bool) -> Any:
    if not isinstance(part, dict):
        return part if isinstance(part, str) and not needs_type else None
    is_text = part.get("type") in _TEXT_TYPES or (part.keys() == {"text"} and not needs_type)
    is_record = needs_type and not part.keys() <= _KEYS_OF_TEXT  # such as a search's hit, with its score
    return part.get("text") if is_text and not is_record else None


def _calls(given: Any, name: str) -> list[Any]:
    given = parsed(given, f"the tool calls of {name}")
    calls = []
    for each in [] if given is None else given if isinstance(given, LISTS) else [given]:
        call = fields_of(parsed(each, f"the tool calls of {name}"))
        if not isinstance(call, Mapping):
            raise TypeError(f'a tool call of {name} must be a dict with "name" and "arguments", not {each!r:.60}')
        call = given_fields(call)
        if "function" not in call and "name" in call:
            outer = {key: call.pop(key) for key in ("type", "id") if key in call}
            call = outer | {"function": call}
        if not isinstance(function := fields_of(call.get("function")), Mapping):  # a form of one model's own
            calls.append(plain(call, True))
            continue
        function = given_fields(function)
        arguments = function.pop("parameters", None) if "arguments" not in function else function["arguments"]
        arguments = plain(parsed(arguments, f"the arguments in {name}"), True)
        if not isinstance(arguments, dict | None):
            raise TypeError(f"the arguments in {name} must be a dict or a JSON object, not {arguments!r:.60}")
        call = plain(call | {"type": call.get("type", "function"), "function": function | {"arguments": 0}}, True)
        call["function"]["arguments"] = arguments or {}
        calls.append(call)
    return calls


def _schema(tool: Any) -> Any:
    if inspect.isroutine(tool):
        return plain(require("transformers.utils", "hf").get_json_schema(tool), keeps_nulls=True)
    if not isinstance(fields_of(tool), Mapping):
        raise TypeError(f"a tool must be a JSON schema or a function, not {tool!r:.60}")
    schema = plain(tool)
    function = schema.get("function", schema)
    if isinstance(function, dict) and "parameters" in function:
        function["parameters"] = plain(parsed(function["parameters"], "a tool's parameters"), keeps_nulls=True)
    return schema
