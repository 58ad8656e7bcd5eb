"""From conversations to ids. The template's markers become special tokens, and what a message spells stays text.

The whole text is tokenized with special tokens found, which is what the reference does. If one of them turns out to
hold a character of a message, a separator is put into it, and the text is tokenized again. The pipeline takes that
separator out once it has looked for added tokens.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tokenpipe.chat.forms import Forms, forms_of
from tokenpipe.chat.messages import Conversation
from tokenpipe.chat.origins import DATA, FIRST_ORIGIN, MARKER, from_data
from tokenpipe.chat.outlines import Outline, outline_of
from tokenpipe.chat.shapes import Dialogue, is_conversation, is_row, read_dialogue
from tokenpipe.chat.template import ChatTemplate, Rendered, Span, left_open, variables_of
from tokenpipe.chat.tidy import is_answer, tidy_tools
from tokenpipe.chat.turns import Layout, TurnFinder, refuse_lost_parts, turn_gaps
from tokenpipe.core.errors import for_each_row, row_error
from tokenpipe.core.forks import cached_property
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.transfer import CPU
from tokenpipe.formats.configs import ROLE_KEYS
from tokenpipe.inputs.columns import refuse_columns
from tokenpipe.layout.batch import Rows
from tokenpipe.layout.layout import with_overrides
from tokenpipe.layout.options import OVERRIDABLE, CallOptions, Overrides
from tokenpipe.tokenizers.encoders.tables import SEPARATOR
from tokenpipe.tokenizers.encoders.text_encoder import TextEncoder

_WHOLE_WITH_OFFSETS = Overrides(truncation="none", padding="longest", add_special_tokens=False, return_offsets=True)
_ROLE, _CONTENT = itemgetter("role"), itemgetter("content")
_MOST_OUTLINES = 1024
_MOST_TEMPLATES = 256  # rows may have variables of their own
_NOT_VARIABLES = {  # the value that is so anyway, and what to do for another
    "return_dict": (True, 'Take batch["input_ids"].'),
    "return_assistant_tokens_mask": (False, "Use tp.Chat(tok), whose labels mark the assistant's tokens."),
    "sanitize_control_tokens": (True, "Pass parse_special_tokens=True."),
}


class Labelled(NamedTuple):
    ids: Ragged
    is_learnt: Tensor  # for each of the ids


class ChatEncoder:
    """`template` is the name of one of the tokenizer's, or a template's text."""

    def __init__(
        self, encoder: TextEncoder, template: str | None, variables: Mapping[str, Any], parses: bool | None = None
    ) -> None:
        self.encoder, self._variables = encoder, variables
        self._parses = encoder.parses_special if parses is None else parses
        self._sources = _sources(encoder.spec.options.chat_template, template)
        _check_variables(variables, self._sources.values())
        self._templates: dict[tuple[str, str], tuple[ChatTemplate, Forms]] = {}
        self._finders: dict[ChatTemplate, TurnFinder] = {}
        self._outlines: dict[tuple[Any, ...], Outline | None] = {}

    def render(
        self, dialogue: Dialogue, add_generation_prompt: bool = False, continues: bool | str = False
    ) -> Rendered:
        template, conversation = self._prepared(dialogue)
        if continues:
            return left_open(template, conversation, continues)
        return template.render(conversation, add_generation_prompt)

    def latest_turns(
        self,
        sides: Sequence[Sequence[Dialogue]],
        ends: Iterable[int],
        options: CallOptions,
        render: Callable[[Dialogue], Rendered],
        cuts_question: bool = False,
    ) -> Sequence[Sequence[Dialogue]]:
        """For `truncation="left"`. All sides of a row lose the same turns, which lie before its message in `ends`.

        If the last turn alone is too long, it is refused, or with `cuts_question` its first message loses its start.
        """
        limit = options.max_length
        if options.truncation != "left" or limit is None or options.overlap is not None:
            return sides

        def lengths(dialogues: Iterable[Dialogue]) -> list[int]:
            return self._read(for_each_row(render, dialogues)).first.lengths().tolist()

        def fitted(row: Sequence[Dialogue], size: int, end: int) -> Sequence[Dialogue]:
            def first_fit(cut: Callable[[Dialogue, int], Dialogue], places: Sequence[int]) -> list[Dialogue] | None:
                at = bisect_left(places, True, key=lambda at: max(lengths(cut(each, at) for each in row)) <= limit)
                return [cut(each, places[at]) for each in row] if at < len(places) else None

            if size <= limit:
                return row
            starts = row[0].turn_starts(end)
            if found := first_fit(Dialogue.from_turn, starts):
                return found
            row = [each.from_turn(starts[-1]) for each in row] if starts else row
            if cuts_question and (found := first_fit(Dialogue.from_character, range(1, row[0].question_size()))):
                return found
            raise ValueError(
                f"its last turn has {max(lengths(row))} tokens with the system message, more than max_length={limit}. "
                'Raise max_length, or cut with truncation="right"'
            )

        sizes = map(max, zip(*map(lengths, sides), strict=True))
        rows = for_each_row(fitted, zip(*sides, strict=True), sizes, ends)
        return list(zip(*rows, strict=True)) or sides

    def rows(self, rendered: Sequence[Rendered], given: Overrides, training: bool) -> Rows:
        layout, rows = with_overrides(self.encoder.layout, given), self._read(rendered, training)
        return rows._replace(layout=layout, per_token=rows.per_token if layout.options.return_offsets else [])

    def labelled(self, dialogues: Sequence[Dialogue], learns_all: bool = False, training: bool = False) -> Labelled:
        """The answers are learnt, or with `learns_all` every token outside the messages that are only context."""

        found = for_each_row(partial(self._with_spans, learns_all), dialogues)
        rendered = [each[0] for each in found]
        rows = self._read(rendered, training)
        ids = Ragged(rows.first.values.cpu().long(), rows.first.offsets.cpu())
        is_inside = self._overlaps(ids, _spans(rows), rendered, [each[1] for each in found])
        return Labelled(ids, torch.from_numpy(is_inside != learns_all))

    def _with_spans(self, learns_all: bool, dialogue: Dialogue) -> tuple[Rendered, list[Span]]:
        """From an outline, if the conversation fits one."""
        messages, tools, variables, first = dialogue
        key, contents = (learns_all, first, *map(_ROLE, messages)), list(map(_CONTENT, messages))
        is_plain = sum(map(len, messages)) == 2 * len(messages) and {*map(type, contents)} == {str}
        if tools is not None or variables or not is_plain:
            return self._render_with_spans(learns_all, dialogue)
        if (outline := self._outlines.get(key)) and outline.turns is not None and outline.fits(contents):
            return outline.filled(contents)
        found, template = self._render_with_spans(learns_all, dialogue), self._template(dialogue)[0]
        if (outline and outline.is_outdated()) or (key not in self._outlines and len(self._outlines) < _MOST_OUTLINES):
            outline = self._outlines[key] = outline_of(template, list(map(_ROLE, messages)))
        if outline and outline.turns is None and not outline.learn(contents, *found, self._finder(template)):
            self._outlines[key] = None
        return found

    def _render_with_spans(self, learns_all: bool, dialogue: Dialogue) -> tuple[Rendered, list[Span]]:
        template, conversation = self._prepared(dialogue)
        rendered = template.render(conversation)
        context = {number for number, message in enumerate(dialogue.messages) if "weight" in message}
        if learns_all:
            return rendered, self._context_spans(template, conversation, rendered, context)
        return rendered, self._finder(template).spans(conversation, rendered, dialogue.first, context)

    def _context_spans(
        self, template: ChatTemplate, conversation: Conversation, rendered: Rendered, context: set[int]
    ) -> list[Span]:
        layout, messages = Layout(rendered), conversation.messages
        refuse_lost_parts(conversation, layout)
        spans = [(layout.starts[at], layout.ends[at]) for at, owner in enumerate(layout.owners) if owner in context]
        if any(is_answer(messages[number]) for number in context):
            spans += self._finder(template).spans(conversation, rendered, 0, set(range(len(messages))) - context)
        return spans

    def _prepared(self, dialogue: Dialogue) -> tuple[ChatTemplate, Conversation]:
        template, forms = self._template(dialogue)
        return template, forms.conversation(dialogue.messages, dialogue.tools)

    def _template(self, dialogue: Dialogue) -> tuple[ChatTemplate, Forms]:
        name = "tool_use" if dialogue.tools is not None and "tool_use" in self._sources else "default"
        if name not in self._sources:
            raise ValueError(
                f"there is no default chat template. Choose from {list(self._sources)} with chat_template="
            )
        source, key = self._sources[name], (name, repr(dialogue.variables))
        if key not in self._templates:
            if len(self._templates) >= _MOST_TEMPLATES:
                self._templates, self._finders = {}, {}
            variables = {**self._variables, **self._row_variables(dialogue.variables)}
            forms = forms_of(source, tuple(self._tokens.items()))
            self._templates[key] = ChatTemplate(source, self._tokens, variables), forms
        return self._templates[key]

    def _row_variables(self, given: dict[str, Any]) -> dict[str, Any]:
        """They are data, so their strings write no marker."""
        for name in given.keys() & {"messages", "add_generation_prompt", *ROLE_KEYS, *self._tokens}:
            raise ValueError(f"its chat_template_kwargs cannot set {name!r}. Remove that key")
        _check_variables(
            {name: value for name, value in given.items() if value not in ("", [])}, self._sources.values()
        )
        return {name: from_data(value, 0) if isinstance(value, str) else value for name, value in given.items()}

    @cached_property
    def _tokens(self) -> dict[str, str]:
        options = self.encoder.spec.options
        tokens = {key: getattr(options, key) for key in ROLE_KEYS} | (options.named_specials or {})
        return {name: token for name, token in tokens.items() if token is not None}

    def _finder(self, template: ChatTemplate) -> TurnFinder:
        if template not in self._finders:
            self._finders[template] = TurnFinder(template, list(self.encoder.spec.vocabulary.special_ids))
        return self._finders[template]

    def _read(self, rendered: Sequence[Rendered], training: bool = False) -> Rows:
        texts, shadows = [each.text for each in rendered], [each.shadow for each in rendered]
        if self._parses:
            return self.encoder.parsing(True).read(texts, None, _WHOLE_WITH_OFFSETS, CPU, False, training)
        encoder = self.encoder.parsing(False).for_chats()
        while True:  # to break one token may uncover another that it overlapped
            rows = encoder.read(texts, None, _WHOLE_WITH_OFFSETS, CPU, False, training)
            breaks = self._breaks(rows, texts, shadows)
            if not breaks:
                return _without_separators(rows, texts)
            for row, places in breaks.items():
                texts[row], shadows[row] = _broken(texts[row], places), _broken(shadows[row], places)

    def _breaks(self, rows: Rows, texts: list[str], shadows: list[str]) -> dict[int, list[int]]:
        """By row: a place inside each marker that is not wholly the template's."""
        ids, offsets = rows.first.values.cpu().numpy(), rows.first.offsets.cpu().numpy()
        found = self._is_marker[ids].nonzero()[0]
        breaks: dict[int, list[int]] = {}
        numbers = offsets.searchsorted(found, "right") - 1
        # Most are wholly the template's, which one pass over all the shadows shows.
        is_data = np.frombuffer("".join(shadows).encode("utf-32-le", "surrogatepass"), np.int32) >= FIRST_ORIGIN
        data_at, bases = is_data.nonzero()[0], np.array([0, *accumulate(map(len, shadows))], np.int64)
        passed = data_at.searchsorted(_spans(rows)[found] + bases[numbers, None])
        found, numbers = (each[passed[:, 0] < passed[:, 1]] for each in (found, numbers))
        unknown, unknown_id = self.encoder.tables.vocabulary.unknown_token or "", self.encoder.layout.special.unk
        for row, token_id, (start, end) in zip(
            numbers.tolist(), ids[found].tolist(), _spans(rows)[found].tolist(), strict=True
        ):
            spelling = texts[row][start:end]
            if token_id == unknown_id and (len(unknown) < 2 or _folded(spelling) != _folded(unknown)):
                continue  # it stands for text that the vocabulary lacks
            if not spelling.isspace():  # a token may take the spaces beside it
                start, end = end - len(spelling.lstrip()), start + len(spelling.rstrip())
            if data := DATA.search(shadows[row], start, end):
                if end - start < 2:
                    raise row_error(row, f" has the special token {spelling!r}, which is too short to be text.")
                breaks.setdefault(row, []).append(max(data.start(), start + 1))
        return breaks

    @cached_property
    def _is_marker(self) -> np.ndarray:
        """By id. Some vocabularies, such as DeepSeek's, do not call the tokens that open a turn special."""
        tables, sources = self.encoder.tables, tuple(self._sources.values())
        if tables.chat_markers[0] != sources:
            vocabulary = tables.vocabulary
            markers = {token.content for token in vocabulary.added_tokens if token.special}
            added = {token.content for token in vocabulary.added_tokens}
            for gaps in (turn_gaps(ChatTemplate(source, self._tokens, {})) for source in sources):
                # After its header, the start of a turn may have tags that an assistant writes too, such as <think>.
                markers |= added & {*re.findall(MARKER, "".join(gaps[:1]))[:1], *re.findall(MARKER, "".join(gaps[1:]))}
            is_marker = np.zeros(len(vocabulary.tokens), bool)
            is_marker[[vocabulary.vocab[token] for token in markers]] = True
            tables.chat_markers = sources, is_marker
        return tables.chat_markers[1]

    def _overlaps(
        self, ids: Ragged, spans: np.ndarray, rendered: Sequence[Rendered], turns: list[list[Span]]
    ) -> np.ndarray:
        """For each token, whether it has a character in a turn."""
        bases = list(accumulate((len(each.text) + 1 for each in rendered), initial=0))
        shifts = np.repeat(bases[:-1], ids.lengths().numpy())
        starts, ends = spans[:, 0] + shifts, spans[:, 1] + shifts
        listed = [(row, start, end) for row, own in enumerate(turns) for start, end in own if start < end]
        firsts = ends.searchsorted([bases[row] + start for row, start, _ in listed], "right").tolist()
        stops = starts.searchsorted([bases[row] + end for row, _, end in listed]).tolist()
        is_learnt, values = np.zeros(len(spans), bool), ids.values.numpy()
        for (row, start, _), first, stop in zip(listed, firsts, stops, strict=True):
            if first < stop and spans[first, 0] < start and self._is_marker[values[first]]:
                first += (
                    rendered[row].text[start : spans[first, 1]].isspace()
                )  # the header took the turn's first spaces
            is_learnt[first:stop] = True
        return is_learnt


def read_dialogues(given: Any, tools: Any) -> tuple[list[Dialogue], bool]:
    """From one conversation or row, or a list of them, and whether it was one. A row's own tools come first."""
    if not is_row(given) and (isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable)):
        raise TypeError(f"Expected a list of messages, or a list of such lists, not {given!r:.60}.")
    if not is_row(given):
        refuse_columns(given)
        given = list(given)
    is_one = is_row(given) or not given or (is_conversation(given) and not is_row(given[0]))
    tools = for_each_row(tidy_tools, [tools])[0]
    dialogues = for_each_row(read_dialogue, [given] if is_one else given)
    return [each._replace(tools=each.tools or tools) for each in dialogues], is_one


def template_variables(arguments: dict[str, Any]) -> dict[str, Any]:
    """Without the arguments of transformers that ask for what is done anyway."""
    for name, advice in _NOT_VARIABLES.items():
        if name in arguments and arguments[name] not in (None, advice[0]):
            raise TypeError(f"{name}={arguments[name]!r} is not offered. {advice[1]}")
    return {name: value for name, value in arguments.items() if name not in _NOT_VARIABLES}


def _sources(own: str | dict[str, str] | None, given: str | None) -> dict[str, str]:
    named = own if isinstance(own, dict) else {} if own is None else {"default": own}
    if given is None and not named:
        raise ValueError(
            "This tokenizer has no chat template. Open that of an instruction-tuned model, or set tok.chat_template."
        )
    if given is not None and given not in named and "{" not in given:
        raise ValueError(f"There is no chat template named {given!r:.60}, only {list(named)}.")
    return named if given is None else {"default": named.get(given, given)}


def _check_variables(given: Mapping[str, Any], sources: Iterable[str]) -> None:
    known = set[str]().union(*map(variables_of, sources))
    for name, value in given.items():
        if name not in known and value is not None:
            hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, [*known, *OVERRIDABLE], 1))
            raise TypeError(
                f"The chat template has no variable {name!r}, so it would have no effect.{hint or ' Leave it out.'}"
            )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()


def _spans(rows: Rows) -> np.ndarray:
    return rows.per_token[0].values.cpu().numpy()


def _broken(text: str, places: list[int]) -> str:
    return SEPARATOR.join(text[start:end] for start, end in zip([0, *places], [*places, len(text)], strict=True))


def _without_separators(rows: Rows, texts: list[str]) -> Rows:
    """With the offsets in the texts as they were rendered."""
    spans, bounds = _spans(rows), rows.first.offsets.tolist()
    for row, text in enumerate(texts):
        if SEPARATOR in text:
            own = spans[bounds[row] : bounds[row + 1]]
            places = np.array([found.start() for found in re.finditer(SEPARATOR, text)])
            own -= len(SEPARATOR) * places.searchsorted(own)
    return rows._replace(per_token=[rows.per_token[0]._replace(values=torch.from_numpy(spans)), *rows.per_token[1:]])
