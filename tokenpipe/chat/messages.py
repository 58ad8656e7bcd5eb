"""A conversation as a template gets it: plain lists and dicts, whose strings and numbers know their origin."""

from typing import Any, NamedTuple

from tokenpipe.chat.origins import FIRST_ORIGIN, LAST_ORIGIN, from_data, number_from_data

# Origins are numbered by message and by its part. The first three are for what belongs to no message, such as tools.
CONTENT, TOOL_CALLS, OTHER = PARTS = range(3)
MOST_MESSAGES = (LAST_ORIGIN - FIRST_ORIGIN) // len(PARTS) - 2
_PART_OF = {"content": CONTENT, "tool_calls": TOOL_CALLS}
USUAL_ROLES = ("user", "assistant", "system")
ASSISTANT_ROLES = ("assistant", "model", "chatbot")
REASONING = ("reasoning_content", "thinking", "reasoning")

Message = dict[str, Any]


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None


def is_usual(message: Any) -> bool:
    """Whether it is only a usual role and a text. Most are, and each step takes those quickly."""
    if type(message) is not dict or len(message) != 2:
        return False
    return type(message.get("content")) is type(role := message.get("role")) is str and role in USUAL_ROLES


def origin_of(message: int, part: int) -> int:
    return (message + 1) * len(PARTS) + part


def message_of(origin: int) -> int:
    return origin // len(PARTS) - 1


def traced_conversation(messages: list[Message], tools: list[Any] | None) -> Conversation:
    if not 0 < len(messages) <= MOST_MESSAGES:
        raise ValueError(f"a conversation has from 1 to {MOST_MESSAGES:,} messages, not {len(messages):,}")
    return Conversation([traced_message(each, number) for number, each in enumerate(messages)], traced_data(tools))


def traced_message(given: Message, number: int) -> Message:
    """As in transformers, reasoning goes by each of its usual names."""
    first = origin_of(number, 0)
    if is_usual(given):
        return given | {"content": from_data(given["content"], first + CONTENT)}
    message = {key: _field(key, value, first + _PART_OF.get(key, OTHER)) for key, value in given.items()}
    message.pop("weight", None)
    if "tool_responses" in message:  # Gemma's tools may answer inside the assistant's message
        message["tool_responses"] = traced_data(given["tool_responses"])
    if names := [name for name in REASONING if name in message]:
        return {"thinking": message[names[0]], **message, "reasoning_content": message[names[0]]}
    return message


def traced_data(value: Any, origin: int = 0, has_structure: bool = True) -> Any:
    """A copy of a `plain` value."""
    if isinstance(value, str):
        return from_data(value, origin)
    if isinstance(value, list | tuple):
        return type(value)(traced_data(item, origin, has_structure) for item in value)
    if isinstance(value, dict):
        return {traced_data(key, origin): _field(key, item, origin, has_structure) for key, item in value.items()}
    return number_from_data(value, origin) if type(value) in (int, float) else value


def _field(key: Any, value: Any, origin: int, has_structure: bool = True) -> Any:
    """A role or a type is structure, which a template may spell a marker with, as in `"<|" + role + "|>"`."""
    if (key == "role" or key == "type") and has_structure and isinstance(value, str) and value.isidentifier():
        return str.__str__(value)
    return traced_data(value, origin, has_structure and key != "arguments")
