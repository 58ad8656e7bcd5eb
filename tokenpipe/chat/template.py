"""A chat template with its variables, ready to render conversations."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from jinja2 import Template, TemplateError

from tokenpipe.chat.messages import REASONING, Conversation, traced_data
from tokenpipe.chat.origins import joined_shadow, summed
from tokenpipe.chat.sandbox import GENERATED, sandbox
from tokenpipe.chat.values import plain

Span = tuple[int, int]  # in characters

_TAG = "tokenpipecontinuesfromhere "
_TRACED_CLASS = re.compile(r"(?:tokenpipe[\w.]*\.)?Traced(Text|Int|Float)")
_FAILURES = (TemplateError, TypeError, ValueError, AttributeError, LookupError, ArithmeticError, RecursionError)


class Rendered(NamedTuple):
    text: str
    shadow: str  # see `origins`
    generated: list[Span] | None  # the {% generation %} blocks, if there are any and all their places are known


class ChatTemplate:
    """`tokens` are such as `eos_token`. Of the `variables`, lists and dicts are data, as messages are."""

    def __init__(self, source: str, tokens: Mapping[str, Any], variables: Mapping[str, Any]) -> None:
        self.source, self.eos = source, variables.get("eos_token", tokens.get("eos_token"))
        self._template, self._reads = _compiled(source)
        given = {
            name: value if type(value) in (str, int, float) else traced_data(plain(value, keeps_nulls=True))
            for name, value in variables.items()
        }
        self.variables = {**sandbox().globals, "documents": None, **tokens, **given}

    def render(self, conversation: Conversation, add_generation_prompt: bool = False) -> Rendered:
        messages, tools = conversation
        if tools and "tools" not in self._reads:
            raise ValueError("the chat template does not use tools. Pass a chat_template= that does, or leave them out")
        try:
            return self._render(messages, tools, add_generation_prompt)
        except _FAILURES as error:
            problem = _TRACED_CLASS.sub(lambda found: found[1].lower().replace("text", "str"), str(error))
            raise ValueError(f"the chat template cannot render it: {problem}") from error

    def _render(self, messages: list[Any], tools: Any, add_generation_prompt: bool) -> Rendered:
        blocks: list[str] = []
        given = {
            "messages": messages,
            "tools": tools,
            "add_generation_prompt": add_generation_prompt,
            GENERATED: blocks,
        }
        context = self._template.new_context(self.variables | given, shared=True)
        parts = list(self._template.root_render_func(context))
        return Rendered("".join(parts), joined_shadow(parts), _spans(blocks, parts) if blocks else None)


def left_open(template: ChatTemplate, conversation: Conversation, field: bool | str) -> Rendered:
    """The text up to the end of the last message's content, or of its `field`, so that a model goes on with it."""
    field = "content" if field is True else field
    *earlier, last = conversation.messages
    if field not in last:
        raise ValueError(f"its last message has no {field!r} to continue")
    # A tag shows where the field ends, even if it is empty or the template changes it.
    names = [name for name in REASONING if last.get(name) == last[field]] if field in REASONING else [field]
    tagged = last | {name: _tagged(last[name]) for name in names}
    text, shadow, _ = template.render(conversation._replace(messages=[*earlier, tagged]))
    end = text.rfind(_TAG.strip())
    if end < 0:
        raise ValueError(f"the chat template leaves out the {field!r} of its last message, so that cannot be continued")
    if not text.startswith(_TAG, end):  # the template trims the field
        end = len(text[:end].rstrip())
    return Rendered(text[:end], shadow[:end], None)


def variables_of(source: str) -> set[str]:
    return _compiled(source)[1]


def _tagged(value: Any) -> Any:
    if isinstance(value, str):
        return summed(value, _TAG)
    texts = [at for at, part in enumerate(value) if "text" in part] if isinstance(value, list | tuple) else []
    if not texts:
        raise ValueError("its last message has no text to continue")
    return [part | {"text": summed(part["text"], _TAG)} if at == texts[-1] else part for at, part in enumerate(value)]


@lru_cache(64)
def _compiled(source: str) -> tuple[Template, set[str]]:
    try:
        return sandbox().compiled(source)
    except (TemplateError, SyntaxError, RecursionError) as error:
        raise ValueError(
            f"The chat template is not valid Jinja: {error} (line {getattr(error, 'lineno', 1)})."
        ) from None


def _spans(blocks: list[str], parts: list[str]) -> list[Span] | None:
    """A block inside a macro or a {% set %} is no part of its own."""
    wanted, starts = set(map(id, blocks)), accumulate(map(len, parts), initial=0)
    spans = [(start, start + len(part)) for part, start in zip(parts, starts, strict=False) if id(part) in wanted]
    return [(start, end) for start, end in spans if start < end] if len(spans) == len(blocks) else None
