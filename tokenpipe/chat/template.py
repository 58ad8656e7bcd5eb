"""A chat template with its variables, ready to render conversations."""

import warnings
from collections.abc import Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from jinja2 import Template, TemplateError

from tokenpipe.chat.messages import CONTENT, Conversation, origin_of, traced_data
from tokenpipe.chat.origins import joined_shadow, runs_of
from tokenpipe.chat.sandbox import GENERATED, sandbox

Span = tuple[int, int]  # in characters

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
        if unused := [name for name in variables if name not in self._reads and variables[name] is not None]:
            warnings.warn(f"The chat template has no variable {unused[0]!r}, so that has no effect.", stacklevel=4)
        given = {name: value if type(value) is str else traced_data(value) for name, value in variables.items()}
        self._variables = {**sandbox().globals, "documents": None, **tokens, **given}

    def render(self, conversation: Conversation, add_generation_prompt: bool = False) -> Rendered:
        messages, tools = conversation
        if tools and "tools" not in self._reads:
            warnings.warn("The chat template does not use tools, so they are left out.", stacklevel=2)
        try:
            try:
                return self._render(messages, tools, add_generation_prompt)
            except _FAILURES:
                if all("content" in message for message in messages):
                    raise
                # DeepSeek's templates know a tool call by its content being None.
                return self._render([{"content": None} | each for each in messages], tools, add_generation_prompt)
        except _FAILURES as error:
            raise ValueError(f"the chat template cannot render it: {error}") from error

    def _render(self, messages: list[Any], tools: Any, add_generation_prompt: bool) -> Rendered:
        blocks: list[str] = []
        given = {
            "messages": messages,
            "tools": tools,
            "add_generation_prompt": add_generation_prompt,
            GENERATED: blocks,
        }
        context = self._template.new_context(self._variables | given, shared=True)
        parts = list(self._template.root_render_func(context))
        return Rendered("".join(parts), joined_shadow(parts), _spans(blocks, parts) if blocks else None)


def left_open(rendered: Rendered, conversation: Conversation) -> Rendered:
    """Cut after the last message's content, so that a model goes on with it."""
    content = origin_of(len(conversation.messages) - 1, CONTENT)
    runs = runs_of(rendered.shadow)
    ends = [end for end, origin in zip(runs.ends, runs.origins, strict=True) if origin == content]
    if not ends:
        raise ValueError("its last message has no content in the text, so there is nothing to continue")
    return Rendered(rendered.text[: ends[-1]], rendered.shadow[: ends[-1]], None)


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
