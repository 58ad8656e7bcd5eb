"""Tidy messages in the form that one template wants. That is found by rendering small conversations."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from tokenpipe.chat.messages import CONTENT, Conversation, Message, is_usual, origin_of, traced_conversation
from tokenpipe.chat.origins import runs_of
from tokenpipe.chat.template import ChatTemplate, Rendered, variables_of
from tokenpipe.chat.tidy import is_answer
from tokenpipe.chat.values import as_declared
from tokenpipe.core.forks import cached_property

_SYSTEM, _QUESTION, _ANSWER = ({"role": role, "content": "Hello"} for role in ("system", "user", "assistant"))
_CALL = {"type": "function", "function": {"name": "probe", "arguments": {"probe_key": "probe_value"}}}
_PARAMETERS = {"type": "object", "properties": {}, "required": []}
_TOOL = {"type": "function", "function": {"name": "probe", "description": "x", "parameters": _PARAMETERS}}


class CallForm(NamedTuple):
    is_flat: bool = False  # the name and the arguments stand in the call itself
    needs_ids: bool = False
    has_null_content: bool = False  # DeepSeek R1 knows a call by that
    has_json_text: bool = False


class Forms:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template

    def conversation(self, messages: list[Message], tools: list[Any] | None) -> Conversation:
        if all(map(is_usual, messages)) and not self._roles_with_parts:
            return traced_conversation(messages, tools)
        for number, message in enumerate(messages):
            if not isinstance(message["content"], str):
                self._check_content(message, number)
        messages = [self._with_json_answer(each) if _has_data(each) else each for each in messages]
        if any("tool_calls" in message for message in messages):
            messages = _with_calls(messages, self._call_form, tools)
        return traced_conversation(_in_parts(messages, self._roles_with_parts), tools)

    @cached_property
    def _roles_with_parts(self) -> tuple[str, ...]:
        """The templates of models that see images may take a content only as a list of parts."""

        def writes_all(messages: list[Message], roles: tuple[str, ...]) -> bool:
            rendered = self._try(messages, roles)
            origins = runs_of(rendered.shadow).origins if rendered and "'text': " not in rendered.text else []
            return all(origin_of(number, CONTENT) in origins for number in range(len(messages)))

        choices: list[tuple[str, ...]] = [(), ("user", "tool", "assistant"), ("user", "tool"), ("assistant",)]
        roles = next((roles for roles in choices if writes_all([_QUESTION, _ANSWER], roles)), ())
        more = [roles, (*roles, "system")] if roles else []
        return next((roles for roles in more if writes_all([_SYSTEM, _QUESTION], roles)), roles)

    @cached_property
    def _call_form(self) -> CallForm:
        """The first in which the arguments are written, and neither as Python prints a dict nor as JSON in JSON."""
        messages: list[Message] = [_QUESTION, _ANSWER | {"content": "", "tool_calls": [_CALL]}]
        tools = [_TOOL] if "tools" in variables_of(self._template.source) else None
        for form in (CallForm(*flags) for flags in product([False, True], repeat=len(CallForm._fields))):
            rendered = self._try(_with_calls(messages, form, None), self._roles_with_parts, tools)
            text = rendered.text if rendered else ""
            if "probe_value" in text and "{'probe_key': " not in text and '\\"probe_key' not in text:
                return form
        return CallForm()

    def _with_json_answer(self, message: Message) -> Message:
        """A tool's data becomes JSON text where the template would drop it, or fail."""
        call = _ANSWER | {"content": "", "tool_calls": [_CALL]}
        answers = ({"role": message["role"], "name": "probe", "content": each} for each in (message["content"], ""))
        having, lacking = (
            self._try(_with_calls([_QUESTION, call, each], self._call_form, None), self._roles_with_parts)
            for each in answers
        )
        if having and (not lacking or having.text != lacking.text):
            return message
        return message | {"content": json.dumps(message["content"], ensure_ascii=False)}

    def _check_content(self, message: Message, number: int) -> None:
        """A template handles a part if that changes the text, and is not printed as a dict."""
        content, role = message["content"], message["role"]
        is_list, text = isinstance(content, list | tuple), {"type": "text", "text": "x"}
        for part in content if is_list else [content]:
            kind = part.get("type") if isinstance(part, dict) else None
            if kind == "text" and "text" in part:
                continue
            if role in ("tool", "ipython") and not _is_media(part):  # its answer may be any data
                continue
            contents = ([text, part], [text]) if is_list else (part, "")
            before, after = ([], [_QUESTION]) if role == "system" else ([_QUESTION] * (role != "user"), [])
            having, lacking = (
                self._try([*before, {"role": role, "content": each}, *after], self._roles_with_parts)
                for each in contents
            )
            key = next(iter(part), "") if isinstance(part, dict) else "type"
            printed = f"{key!r}: ", f'"{key}": '
            if not (having and lacking and having.text != lacking.text) or any(
                having.text.count(each) > lacking.text.count(each) for each in printed
            ):
                raise ValueError(
                    f"the content of message {number} has {part!r:.60}, which is not text, and the chat template "
                    "does not handle it. Remove it, or write it as a string"
                )

    def _try(self, messages: list[Message], roles: Sequence[str], tools: Any = None) -> Rendered | None:
        with suppress(ValueError):
            return self._template.render(traced_conversation(_in_parts(messages, roles), tools))
        return None


@lru_cache(64)
def forms_of(source: str, tokens: tuple[tuple[str, str], ...]) -> Forms:
    return Forms(ChatTemplate(source, dict(tokens), {}))


def _is_media(part: Any) -> bool:
    kind = part.get("type") if isinstance(part, dict) else None
    return isinstance(kind, str) and any(name in kind for name in ("image", "audio", "video"))


def _has_data(message: Message) -> bool:
    if isinstance(content := message["content"], str) or message["role"] not in ("tool", "ipython"):
        return False
    return not any(map(_is_media, content if isinstance(content, list | tuple) else [content]))


def _in_parts(messages: list[Message], roles: Sequence[str]) -> list[Message]:
    return [
        each | {"content": [{"type": "text", "text": each["content"]}]}
        if each["role"] in roles and isinstance(each["content"], str)
        else each
        for each in messages
    ]


def _with_calls(messages: list[Message], form: CallForm, tools: list[Any] | None) -> list[Message]:
    """Where ids are needed and missing, the calls are numbered, and the tools answer them in order."""
    functions = (tool.get("function", tool) for tool in tools or [])
    schemas = {str(each.get("name")): each.get("parameters") for each in functions if isinstance(each, dict)}
    result, count = [], 0
    unanswered: list[Any] = []
    for message in messages:
        if "tool_calls" in message:
            calls = [_call(call, form, number, schemas) for number, call in enumerate(message["tool_calls"], count)]
            count, unanswered = count + len(calls), [call.get("id") for call in calls]
            is_null = form.has_null_content and is_answer(message) and not message["content"]
            message = message | {"tool_calls": calls, "content": None if is_null else message["content"]}
        elif form.needs_ids and message["role"] == "tool" and unanswered:
            message = {"tool_call_id": unanswered.pop(0)} | message
        result.append(message)
    return result


def _call(call: dict[str, Any], form: CallForm, number: int, schemas: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(function := call.get("function"), dict):
        return call
    arguments = as_declared(function["arguments"], schemas.get(str(function.get("name"))))
    function = function | {"arguments": json.dumps(arguments, ensure_ascii=False) if form.has_json_text else arguments}
    if form.needs_ids:
        call = {"id": f"call{number:05}"} | call  # Mistral's have nine letters and digits
    return call | (function if form.is_flat else {"function": function})
