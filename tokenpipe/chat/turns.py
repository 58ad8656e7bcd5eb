"""Find what an assistant would generate in a rendered conversation.

A turn starts where the generation prompt for it ends, and ends with the marker that closes it. To learn both, the
conversation is rendered again up to that turn. Those texts may differ from the whole one, as where earlier reasoning
is dropped. So only the template's text beside the turn's own data is compared. That text repeats from turn to turn,
and what was learnt of it is kept: most conversations are rendered once.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import count, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

from tokenpipe.chat.messages import CONTENT, TOOL_CALLS, Conversation, Message, message_of, origin_of, traced_message
from tokenpipe.chat.origins import MARKER, runs_of
from tokenpipe.chat.template import ChatTemplate, Rendered, Span
from tokenpipe.chat.tidy import is_answer
from tokenpipe.core.forks import cached_property
from tokenpipe.core.notices import warn

MOST_KEPT = 4096
_ROLE = itemgetter("role")


class Place(NamedTuple):
    """A message's runs of data in a text, and the template's text before, between and after them."""

    previous: int  # the message whose data comes before, or -1
    starts: list[int]  # of the gaps
    gaps: tuple[str, ...]
    origins: list[int]  # of the runs


class Bounds(NamedTuple):
    prompt: str  # the text before the turn, from the first gap on. It may reach into the turn's data
    start: int  # in the first gap, for a text that does not have the whole prompt
    last_gap: int
    end: int  # in that gap


class Layout:
    """Where each message of a conversation stands in its text."""

    def __init__(self, rendered: Rendered) -> None:
        self.text, (self.starts, self.ends, self.origins) = rendered.text, runs_of(rendered.shadow)
        self.owners = list(map(message_of, self.origins))
        self.last_run = dict(zip(self.owners, count()))
        self.first_run = dict(zip(reversed(self.owners), count(len(self.owners) - 1, -1)))

    def place(self, message: int) -> Place:
        first = last = self.first_run.get(message, -1)
        if first < 0:  # it has no data, and stands after the nearest message that has
            earlier = next((number for number in range(message - 1, -2, -1) if number in self.last_run), None)
            first = last = 0 if earlier is None else self.last_run[earlier] + 1
        while last < len(self.owners) and self.owners[last] == message:
            last += 1
        starts = self.ends[first - 1 : last] if first else [0, *self.ends[:last]]
        gaps = tuple(map(self.text.__getitem__, map(slice, starts, [*self.starts[first : last + 1], None])))
        return Place(self.owners[first - 1] if first else -1, starts, gaps, self.origins[first:last])


class TurnFinder:
    def __init__(self, template: ChatTemplate, special_tokens: Sequence[str]) -> None:
        self._template = template
        spelled = [token for token in special_tokens if token in template.source or token == template.eos]
        markers = "|".join([*map(re.escape, sorted(spelled, key=len, reverse=True)), MARKER])
        self._marker, self._unit = re.compile(markers), re.compile(rf"{markers}|\w+|.", re.DOTALL)
        self._next_marker = re.compile(rf"\s*(?:{markers})")
        self._known: dict[Any, Bounds] = {}

    def spans(self, conversation: Conversation, rendered: Rendered, first: int, context: Collection[int]) -> list[Span]:
        """Of the assistant's messages from the `first` on that are not only `context`, in the order of the text."""
        messages, layout = conversation.messages, Layout(rendered)
        refuse_lost_parts(conversation, layout, first, context)
        if (blocks := rendered.generated) is not None:
            start = layout.place(first).starts[0] if first else 0
            blocks = _without_context(blocks, messages, layout, context) if context else blocks
            return [span for span in blocks if span[0] >= start]
        numbers = (n for n in range(first, len(messages)) if is_answer(messages[n]) and n not in context)
        spans = [span for number in numbers for span in self._turn(conversation, layout, number)]
        if any(earlier[1] > later[0] for earlier, later in pairwise(spans)):
            raise _unsure("the turns overlap, or are not in their order")
        return spans

    def telling_strings(self) -> set[str]:
        """Besides the template's text, the spans so far depend only on whether the contents have one of these."""
        beyond_gaps = (bounds.prompt[len(gaps[0]) :] for (gaps, *_), bounds in list(self._known.items()))
        return {"</think>", *(text.strip()[:1] for text in beyond_gaps)} - {""}

    def _turn(self, conversation: Conversation, layout: Layout, number: int) -> Iterator[Span]:
        messages, place = conversation.messages, layout.place(number)
        roles = tuple(map(_ROLE, messages[max(number - 1, 0) : number + 2]))
        key = place.gaps, number - place.previous, roles, not conversation.tools
        bounds = self._known.get(key)
        if bounds is None:
            if len(self._known) >= MOST_KEPT:
                self._known.clear()
            bounds = self._known[key] = self._bounds(conversation, place, number)
        start, end = place.starts[0], place.starts[bounds.last_gap] + bounds.end
        start += len(bounds.prompt) if layout.text.startswith(bounds.prompt, start) else bounds.start
        yield start, end
        if number in layout.last_run and layout.ends[layout.last_run[number]] > end:
            yield from self._content_after_tools(layout, number, end)

    def _content_after_tools(self, layout: Layout, number: int, end: int) -> Iterator[Span]:
        """Gemma 4 puts the content of a message that calls tools after their answers."""
        runs = range(layout.first_run[number], layout.last_run[number] + 1)
        content = [run for run in runs if layout.origins[run] == origin_of(number, CONTENT)]
        if content and layout.ends[content[-1]] > end:
            start, closing = layout.starts[content[0]], self._next_marker.match(layout.text, layout.ends[content[-1]])
            if start < end or closing is None:
                raise _unsure(f"the content of message {number} stands outside its turn")
            goes_on = closing[0].strip() != self._end_marker  # and that marker belongs to the next turn
            yield start, closing.start() if goes_on else closing.end()

    @cached_property
    def _end_marker(self) -> str | None:
        found = self._marker.search("".join(turn_gaps(self._template)[1:]))
        return found[0] if found else None

    def _bounds(self, conversation: Conversation, place: Place, number: int) -> Bounds:
        messages, tools = conversation
        in_parts = isinstance(messages[number].get("content"), list)
        plain = self._try(Conversation([*messages[:number], _made_up("assistant", number, in_parts)], tools))
        plain_gaps = plain.place(number).gaps if plain and number in plain.first_run else None
        prompt, start = self._opening(Conversation(messages[:number], tools), place, plain_gaps)

        gaps, header = place.gaps, "" if place.origins else place.gaps[0][:start]
        if ending := self._try(Conversation(messages[: number + 1], tools)):
            closing = _closing(ending, number, place)
        else:  # a greeting, where the template insists on a question
            exchange = Conversation([_made_up("user", 0, in_parts), _made_up("assistant", 1, in_parts)], tools)
            closing = Layout(self._template.render(exchange)).place(1).gaps[-1]
        is_last, longer = number == len(messages) - 1, None
        if is_last or is_answer(messages[number + 1]):
            longer = self._try(Conversation([*messages[: number + 1], _made_up("user", number + 1, in_parts)], tools))
        before_user = _closing(longer, number, place) if longer else closing
        if is_last:  # what ends the whole text is no part of the turn
            last_gap, following = len(gaps) - 1, before_user
        else:  # a tool's answer may repeat the name in the call, so the turn need not end in the last gap
            last_gap = max(range(len(gaps) > 1, len(gaps)), key=lambda at: (self._shared(closing, gaps[at]), at))
            following = gaps[last_gap]
        closing, following, before_user, actual = (
            text[self._shared(header, text) :] for text in (closing, following, before_user, gaps[last_gap])
        )
        plain_closing = plain_gaps[-1] if plain_gaps else closing
        if longer and not is_last:  # the header of a second answer in a row is no part of the first
            following = following[: self._shared(following, before_user)]
            actual = actual if plain_closing.strip() else following
        if is_last and not plain_closing.strip():
            warn(
                "The chat template puts no end marker after the last turn, so a model does not learn to stop there. "
                "Add that marker to the end of the template."
            )
        return Bounds(
            prompt, start, last_gap, len(header) + self._closing_size(closing, following, actual, plain_closing)
        )

    def _opening(self, before: Conversation, place: Place, plain_gaps: Sequence[str] | None) -> tuple[str, int]:
        """The prompt, and how much of the first gap it covers."""
        number, gap = len(before.messages), place.gaps[0]
        prompted, bare = self._try(before, add_generation_prompt=True), self._try(before)
        is_unasked = not prompted or (number > 0 and is_answer(before.messages[-1]))
        if is_unasked and (usual := self._usual_prompt(gap)):
            prompt, header_start = usual
        elif prompted and bare and prompted.text != bare.text and prompted.place(number).previous == place.previous:
            prompt = prompted.place(number).gaps[0]
            header_start = self._shared(prompt, bare.place(number).gaps[0])
        elif plain_gaps:  # there is no generation prompt, so all before a plain content is the header
            prompt, header_start = plain_gaps[0].rstrip(" "), None
        else:
            raise _unsure(f"it has no generation prompt for message {number}")
        start = self._shared(prompt, gap)
        rest = prompt[start:]
        # A prompt may also fill in the start of the turn, such as "<think>", and this turn need not have that.
        has_header = header_start is None or prompt[header_start:start].strip()
        if rest.strip() and not (has_header and self._next_marker.match(rest)):
            raise _unsure(f"message {number} comes after {gap[-60:]!r}, but its prompt ends with {prompt[-60:]!r}")
        tag = re.search(r"<\|?(\w+)>\w*\s*$", gap[:start]) if rest else None
        if tag and (f"</{tag[1]}>" in rest + gap[start:] or f"<{tag[1]}|>" in rest):
            return prompt, tag.start()  # a pair of tags stays whole
        if not rest and prompt.endswith("\n"):  # newlines in a row are one token
            prompt = gap[: len(gap) - len(gap[start:].lstrip("\n"))]
        return prompt, start if rest else len(prompt)

    def _usual_prompt(self, gap: str) -> tuple[str, int] | None:
        """For a turn that answers no question: the gap with the prompt that follows one, and where that starts."""
        question = Conversation([_made_up("user", 0)], None)
        prompted, bare = self._try(question, add_generation_prompt=True), self._try(question)
        if not prompted or not bare:
            return None
        header = prompted.text[self._shared(prompted.text, bare.text) :]
        fits = ((self._shared(header, gap[unit.start() :]), unit.start()) for unit in self._unit.finditer(gap))
        size, start = max(fits, default=(0, 0))
        return (gap[:start] + header, start) if header[:size].strip() else None

    def _closing_size(self, closing: str, following: str, actual: str, plain_closing: str) -> int:
        """Of the text after a turn's data: where the turn is the last, where it is not, and in this conversation."""
        usual, before = self._marker.search(plain_closing), 0
        has_usual_marker = usual is not None and all(usual[0] in text for text in (closing, following, actual))
        if usual and has_usual_marker:  # all up to it is part of the turn
            before = actual.index(usual[0])
            closing, following, actual = (text[text.index(usual[0]) :] for text in (closing, following, actual))
        shared, eos = closing[: self._shared(closing, following)].rstrip(), self._template.eos
        if not actual.startswith(shared):
            raise _unsure(f"a turn ends with {actual[:60]!r}, but with {closing[:60]!r} where it is the last")
        if eos and eos in shared:
            return before + shared.index(eos) + len(eos)
        ends = [marker.end() for marker in self._marker.finditer(shared)]
        if len(ends) > 1 and closing[ends[-1] :][:1].isalpha():  # it always opens the next turn: "<|im_start|>user"
            return before + ends[-2]
        if has_usual_marker:
            return before + ends[-1]
        if plain_closing.strip() and shared == closing.rstrip() and len(shared) in ends:
            return len(shared)
        # The marker differs where the turn is the last, or is the one that opens the next turn.
        marker = self._next_marker.match(actual, len(shared))
        return marker.end() if marker else len(shared)

    def _shared(self, first: str, second: str) -> int:
        """The size of their common start, in whole markers and words."""
        size = 0
        for ours, theirs in zip(self._unit.finditer(first), self._unit.finditer(second), strict=False):
            if ours[0] != theirs[0]:
                break
            size = ours.end()
        return size

    def _try(self, conversation: Conversation, add_generation_prompt: bool = False) -> Layout | None:
        with suppress(ValueError):  # a template may refuse a conversation that we made up or cut short
            return Layout(self._template.render(conversation, add_generation_prompt))
        return None


def turn_gaps(template: ChatTemplate) -> Sequence[str]:
    """What the template writes between a question and its answer, and between that and the next question."""
    messages = [_made_up(role, number) for number, role in enumerate(["user", "assistant", "user"])]
    with suppress(ValueError):
        return Layout(template.render(Conversation(messages, None))).place(1).gaps
    return []


def _without_context(
    blocks: list[Span], messages: list[Message], layout: Layout, context: Collection[int]
) -> list[Span]:
    """A {% generation %} block belongs to the message whose data it holds, or else to the answer beside it."""
    answers = [number for number, message in enumerate(messages) if is_answer(message)]
    kept = []
    for at, (start, end) in enumerate(blocks):
        low, high = bisect_left(layout.starts, start), bisect_left(layout.starts, end)
        owners = set(layout.owners[low:high]) - {-1}
        owners = owners.intersection(answers) or owners
        if not owners and len(blocks) == len(answers):
            owners = {answers[at]}
        elif not owners:
            before, after = layout.owners[low - 1] if low else -1, [*layout.owners, len(messages)][low]
            owners = {number for number in answers if before <= number <= after}
        if len(verdicts := {owner in context for owner in owners}) > 1:
            raise _unsure(f"one block may belong to any of the messages {sorted(owners)}, and only some are learnt")
        kept += [(start, end)] * (True not in verdicts)
    return kept


def _made_up(role: str, number: int, in_parts: bool = False) -> Message:
    """The templates of models that see images may take only a list of parts."""
    return traced_message({"role": role, "content": [{"type": "text", "text": "x"}] if in_parts else "x"}, number)


def _closing(layout: Layout, number: int, actual: Place) -> str:
    """The template's text after the last data of this message that the `actual` place has too."""
    place = layout.place(number)
    after = max((at + 1 for at, origin in enumerate(place.origins) if origin in actual.origins), default=0)
    return "".join(place.gaps[after:])


def refuse_lost_parts(
    conversation: Conversation, layout: Layout, first: int = 0, context: Collection[int] = ()
) -> None:
    """The messages from the `first` on are learnt, unless they are only `context`."""
    present = set(layout.origins)
    if conversation.tools and 0 not in present:
        raise _lost("the tools")
    for number, message in enumerate(conversation.messages):
        if message.get("tool_calls") and origin_of(number, TOOL_CALLS) not in present:
            raise _lost(f"the tool calls of message {number}")
        if len(message.get("tool_calls", ())) > 1 and not _has_all_calls(message, number, layout):
            raise _lost(f"some of the tool calls of message {number}")  # gpt-oss writes only the first
        # From context the text is missing at inference too.
        is_learnt = number >= first and number not in context
        if is_learnt and message.get("tool_calls") and origin_of(number, CONTENT) not in present and _says(message):
            raise _lost(
                f"the text beside the tool calls of message {number}",
                '. If the template drops it only from earlier turns, as that of gpt-oss does, pass train_on="each"',
            )
        if number not in layout.first_run and str(message.get("content") or "").strip() not in layout.text:
            raise _lost(f"message {number}, which has the role {message['role']!r}")
    last = conversation.messages[-1]  # to drop the reasoning of earlier turns is usual
    reasoning = last.get("reasoning_content") or "</think>" * ("</think>" in str(last.get("content")))
    if reasoning and is_answer(last) and str(reasoning).strip() not in layout.text:
        raise _lost("all reasoning")


def _says(message: Message) -> bool:
    """Whether it has any text after its reasoning."""
    content = message.get("content") or ""
    parts = content if isinstance(content, list) else [content]
    text = "".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in parts)
    return bool(text.rpartition("</think>")[2].strip())


def _has_all_calls(message: Message, number: int, layout: Layout) -> bool:
    runs = range(layout.first_run[number], layout.last_run[number] + 1)
    own = (run for run in runs if layout.origins[run] == origin_of(number, TOOL_CALLS))
    written = " ".join(layout.text[layout.starts[run] : layout.ends[run]] for run in own)
    functions = (call.get("function") for call in message["tool_calls"])
    names = Counter(each.get("name") for each in functions if isinstance(each, dict))
    return all(written.count(name) >= times for name, times in names.items() if isinstance(name, str))


def _lost(part: str, advice: str = "") -> ValueError:
    return ValueError(
        f"the chat template leaves out {part}, so a model would train without it. Pass a chat_template= that writes "
        f"it, or remove it from the row{advice}"
    )


def _unsure(reason: str) -> ValueError:
    return ValueError(
        f"it is not clear what the assistant generates with this chat template, since {reason}. "
        "Mark that in the template with {% generation %} and {% endgeneration %}"
    )
