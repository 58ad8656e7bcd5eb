"""Most conversations differ only in their contents, which a template merely copies. So it runs once for all of them.

To be sure of that, it is run on stand-ins that are no strings. They can be joined and stripped, and answer questions
such as `"</think>" in content` with no. A conversation fits the outline if those answers are true of it. Anything else
that a template does with a content ends the attempt, and such conversations are rendered one by one.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple, NoReturn

from jinja2 import Template, pass_eval_context

from tokenpipe.chat.messages import CONTENT, message_of, origin_of
from tokenpipe.chat.origins import DATA, FIRST_ORIGIN, TracedText, as_text, runs_of, summed
from tokenpipe.chat.sandbox import GENERATED, SUM, Sandbox
from tokenpipe.chat.template import ChatTemplate, Rendered, Span
from tokenpipe.chat.turns import TurnFinder

_MARK = re.compile(DATA.pattern.removesuffix("+"))


class Assumptions(NamedTuple):
    """Besides these, no content is empty or has whitespace at an end."""

    absent: set[str]  # from every content
    times: dict[str, str]  # what `strftime_now` gave


_assumptions: ContextVar[Assumptions] = ContextVar("tokenpipe_assumptions")


class _NeedsTheText(BaseException):
    """Jinja's tests would take an Exception for an answer."""


class Outline:
    """A template's text for these roles, with one character in the place of each content."""

    def __init__(self, text: str, assumptions: Assumptions) -> None:
        self._assumptions, self._marks = assumptions, _MARK.findall(text)
        self._numbers = [message_of(ord(mark) - FIRST_ORIGIN) for mark in self._marks]
        self._form = "%s".join(gap.replace("%", "%%") for gap in _MARK.split(text))
        # For the start and the end of each turn: how many contents come before it, and how many other characters.
        self.turns: list[tuple[int, int, int, int]] | None = None

    def is_outdated(self) -> bool:
        return any(datetime.now().strftime(form) != time for form, time in self._assumptions.times.items())

    def fits(self, contents: list[str]) -> bool:
        absent, joined = self._assumptions.absent, "\0".join(contents)
        if self._assumptions.times and self.is_outdated():
            return False
        return (
            all(contents) and list(map(str.strip, contents)) == contents and not any(map(joined.__contains__, absent))
        )

    def filled(self, contents: list[str]) -> tuple[Rendered, list[Span]]:
        written = tuple(map(contents.__getitem__, self._numbers))
        sizes = list(map(len, written))
        before = [0, *accumulate(sizes)]
        turns = [(before[first] + start, before[last] + end) for first, start, last, end in self.turns or ()]
        return Rendered(self._form % written, self._form % tuple(map(mul, self._marks, sizes)), None), turns

    def learn(self, contents: list[str], rendered: Rendered, turns: Sequence[Span], finder: TurnFinder) -> bool:
        """Take the turns from a conversation that fits and was rendered. Says whether they hold for all that fit."""
        self._assumptions.absent.update(finder.telling_strings())
        if not self.fits(contents):
            return True  # another one may
        starts, ends, _ = runs_of(rendered.shadow)
        before = [0, *accumulate(end - start for start, end in zip(starts, ends, strict=True))]
        places = [(bisect_right(ends, at), at) for turn in turns for at in turn]
        is_inside = any(count < len(starts) and starts[count] < at for count, at in places)
        if is_inside or len(starts) != len(self._marks) or self.filled(contents)[0][:2] != rendered[:2]:
            return False
        bounds = [(count, at - before[count]) for count, at in places]
        self.turns = [(*start, *end) for start, end in zip(bounds[::2], bounds[1::2], strict=True)]
        return True


def outline_of(template: ChatTemplate, roles: Sequence[str]) -> Outline | None:
    marks = [chr(FIRST_ORIGIN + origin_of(number, CONTENT)) for number in range(len(roles))]
    messages = [{"role": role, "content": _StandIn(mark)} for role, mark in zip(roles, marks, strict=True)]
    given = {"messages": messages, "tools": None, "add_generation_prompt": False, GENERATED: []}
    previous = _assumptions.set(assumptions := Assumptions(set(), {}))
    try:
        compiled = _compiled(template.source)
        variables = template.variables | given | {"strftime_now": _now, "lipsum": None}
        text = "".join(map(_text_of, compiled.root_render_func(compiled.new_context(variables, shared=True))))
    except (_NeedsTheText, Exception):  # rendering the conversation itself has the result, or the error
        return None
    finally:
        _assumptions.reset(previous)
    return Outline(text, assumptions) if set(_MARK.findall(text)) == set(marks) else None


class _StandIn:
    """For a text that has contents in it."""

    __slots__ = ("_text",)  # the sandbox hides what starts with an underscore

    def __init__(self, text: str) -> None:
        self._text = text

    def _unknown(self, *_: Any) -> NoReturn:
        raise _NeedsTheText

    __str__ = __repr__ = __len__ = __getitem__ = __hash__ = __int__ = __float__ = _unknown

    def __getattr__(self, name: str) -> NoReturn:
        raise _NeedsTheText if hasattr(str, name) else AttributeError(name)

    def __iter__(self) -> Iterator[str]:
        yield self._unknown()  # only then, since a template may ask whether it is iterable

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return (isinstance(other, _StandIn) or (isinstance(other, str) and other != "")) and other in self

    def __contains__(self, part: Any) -> bool:
        if len(self._text) > 1 or not isinstance(part, str) or not part:
            raise _NeedsTheText
        _assumptions.get().absent.add(str.__str__(part))
        return False

    startswith = endswith = __contains__

    def split(self, separator: str) -> list["_StandIn"]:
        self.__contains__(separator)
        return [self]

    def replace(self, old: str, new: str) -> "_StandIn":
        return self.split(old)[0] if isinstance(new, str) else self._unknown()

    def strip(self, spaces: str | None = None) -> "_StandIn":
        return self.lstrip(spaces).rstrip(spaces)

    def lstrip(self, spaces: str | None = None) -> "_StandIn":
        return _StandIn(self._text.lstrip(spaces)) if spaces is None or spaces.isspace() else self._unknown()

    def rstrip(self, spaces: str | None = None) -> "_StandIn":
        return _StandIn(self._text.rstrip(spaces)) if spaces is None or spaces.isspace() else self._unknown()


def _text_of(value: Any) -> str:
    return value._text if isinstance(value, _StandIn) else as_text(value)


def _joined(parts: Iterable[Any]) -> Any:
    text = "".join(map(_text_of, parts))
    return _StandIn(text) if DATA.search(text) else text


def _summed(*parts: Any) -> Any:
    kinds = set(map(type, parts))
    return _joined(parts) if _StandIn in kinds and kinds <= {str, TracedText, _StandIn} else summed(*parts)


def _now(form: str) -> str:
    return _assumptions.get().times.setdefault(form, datetime.now().strftime(form))


class _OutlineSandbox(Sandbox):
    concat: Any = staticmethod(_joined)

    def __init__(self) -> None:
        super().__init__()
        self.finalize = _text_of
        join, trim, string = (self.filters[name] for name in ["join", "trim", "string"])

        @pass_eval_context
        def join_any(context: Any, value: Iterable[Any], *arguments: Any, **options: Any) -> Any:
            return join(context, value, *arguments, **options) if arguments or options else _joined(value)

        self.filters |= {SUM: _summed, "join": join_any, "random": _StandIn._unknown}
        self.filters["trim"] = lambda text, *more: text.strip(*more) if type(text) is _StandIn else trim(text, *more)
        self.filters["string"] = lambda value: value if type(value) is _StandIn else string(value)
        self.tests["string"] = lambda value: isinstance(value, str | _StandIn)
        self.tests["sameas"] = lambda value, other: value._unknown() if type(other) is _StandIn else value is other


@lru_cache(64)
def _compiled(source: str) -> Template:
    return _OutlineSandbox().compiled(source)[0]
