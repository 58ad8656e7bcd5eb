"""A caller's conversation as a template gets it: plain lists and dicts, whose strings know their origin."""

import dataclasses
import inspect
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tokenpipe.chat.origins import FIRST_ORIGIN, LAST_ORIGIN, from_data
from tokenpipe.core.extras import require

# Origins are numbered by message and by its part. The first three are for what belongs to no message, such as tools.
CONTENT, TOOL_CALLS, OTHER = PARTS = range(3)
MOST_MESSAGES = (LAST_ORIGIN - FIRST_ORIGIN) // len(PARTS) - 2
_PART_OF = {"content": CONTENT, "tool_calls": TOOL_CALLS}
_USUAL_ROLES = ("user", "assistant", "system")
REASONING = ("reasoning_content", "thinking", "reasoning")

Message = dict[str, Any]


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None


def origin_of(message: int, part: int) -> int:
    return (message + 1) * len(PARTS) + part


def message_of(origin: int) -> int:
    return origin // len(PARTS) - 1


def is_conversation(value: Any) -> bool:
    """As opposed to a text, a list of words, or a list of conversations."""
    return isinstance(value, list | tuple | np.ndarray) and len(value) > 0 and isinstance(_fields(value[0]), Mapping)


def read_conversation(messages: Any, tools: list[Any] | None) -> Conversation:
    """`tools` are from `read_tools`."""
    if not isinstance(messages, list | tuple | np.ndarray):
        raise TypeError(f'a conversation is a list such as [{{"role": "user", "content": "Hi"}}], not {messages!r:.60}')
    if not 0 < len(messages) <= MOST_MESSAGES:
        raise ValueError(f"a conversation has from 1 to {MOST_MESSAGES:,} messages, not {len(messages):,}")
    return Conversation([read_message(message, number) for number, message in enumerate(messages)], tools)


def read_message(given: Any, number: int) -> Message:
    """As in transformers, a field that is None is left out, and reasoning goes by each of its usual names."""
    if (
        type(given) is dict
        and len(given) == 2
        and type(given.get("content")) is str
        and given.get("role") in _USUAL_ROLES
    ):
        return given | {"content": from_data(given["content"], origin_of(number, CONTENT))}  # most messages, quickly
    fields = _fields(given)
    if not isinstance(fields, Mapping) or not isinstance(fields.get("role"), str):
        raise TypeError(f'message {number} must be a dict with a "role" and a "content", not {given!r:.80}')
    first = origin_of(number, 0)
    message = {
        key: _field(key, value, first + _PART_OF.get(key, OTHER)) for key, value in fields.items() if value is not None
    }
    if "tool_responses" in message:  # Gemma's tools may answer inside the assistant's message
        message["tool_responses"] = traced_data(fields["tool_responses"])
    if len(message) > 2 and (names := [name for name in REASONING if name in message]):
        return {"thinking": message[names[0]], **message, "reasoning_content": message[names[0]]}
    return message


def read_tools(tools: Any) -> list[Any] | None:
    """From JSON schemas, functions, or JSON text, which is how a table holds schemas."""
    if isinstance(tools, str):
        try:
            tools = json.loads(tools or "null")
        except ValueError as error:
            raise ValueError(f"the tools are a string that is not JSON: {error}") from None
    if tools is None:
        return None
    if not isinstance(tools, list | tuple | np.ndarray):
        raise TypeError(f"the tools must be a list, not {tools!r:.60}")
    return [traced_data(_schema(tool)) for tool in tools]


def traced_data(value: Any, origin: int = 0) -> Any:
    """A copy. Any other object becomes the name of its type, so that a template can call none of its methods."""
    if isinstance(value, str):
        return from_data(value, origin)
    if value is None or type(value) in (int, float, bool):
        return value
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1):
        items = [traced_data(item, origin) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(fields := _fields(value), Mapping):
        return {traced_data(key, origin): _field(key, item, origin) for key, item in fields.items()}
    if isinstance(value, np.generic | int | float):
        return np.asarray(value).item()
    return from_data(f"<{type(value).__name__}>", origin)


def _field(key: Any, value: Any, origin: int) -> Any:
    """A role or a type is structure, which a template may spell a marker with, as in `"<|" + role + "|>"`."""
    if (key == "role" or key == "type") and isinstance(value, str) and value.isidentifier():
        return str.__str__(value)
    return traced_data(value, origin)


def _fields(value: Any) -> Any:
    """Of a dataclass or a pydantic model. Anything else stays."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.model_dump() if hasattr(value, "model_dump") else value


def _schema(tool: Any) -> Any:
    if inspect.isroutine(tool):
        return require("transformers.utils", "hf").get_json_schema(tool)
    if not isinstance(_fields(tool), Mapping):
        raise TypeError(f"a tool must be a JSON schema or a function, not {tool!r:.60}")
    return tool
