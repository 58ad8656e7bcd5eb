"""What `tok.show(text)` returns: the tokens as coloured boxes in a notebook, and as lines anywhere else."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

from tokenpipe.chat.shapes import Dialogue, read_dialogue, read_preference
from tokenpipe.core.errors import for_each_row
from tokenpipe.core.escapes import visible
from tokenpipe.core.transfer import CPU
from tokenpipe.inputs.columns import Columns, without_name
from tokenpipe.inputs.texts import read_text
from tokenpipe.inputs.words import Words
from tokenpipe.layout.batch import assemble
from tokenpipe.layout.layout import template_of
from tokenpipe.layout.options import Overrides
from tokenpipe.layout.template import opening_of
from tokenpipe.tokenizers.encoders.chats import ChatEncoder
from tokenpipe.tokenizers.encoders.text_encoder import TextEncoder

MOST_SHOWN = 1000  # a chromosome would stall the browser
MOST_SHOWN_OF_A_CHAT = 20_000  # what is learnt comes last
LINE_WIDTH = 100
# Translucent, so that they suit light and dark themes alike.
_ORDINARY = ["#4c9be855", "#5cb85c55", "#f0ad4e55", "#a078dc55"]
_SPECIAL, _UNKNOWN = "#8883", "#e5393588"
_BOX = "display:inline-block;margin:1px;padding:1px 4px;border-radius:4px;text-align:center;white-space:pre"
_LEARNT = ";font-weight:bold;border-bottom:3px solid #2e7d32"


class ShownToken(NamedTuple):
    token: str
    id: int
    is_special: bool
    unknown_text: str  # what an unknown token stands for
    is_learnt: bool = False

    def label(self) -> str:
        return visible(f"{self.token}({self.unknown_text})" if self.unknown_text else self.token, strict=True)


@dataclass(frozen=True, repr=False)
class TokenDisplay:
    tokens: list[ShownToken]
    left_out: int
    is_conversation: bool = False

    def __repr__(self) -> str:
        """A conversation is wrapped, and has ^ under what is learnt."""
        blocks: list[list[list[str]]] = [[]]
        used = 0
        for token in self.tokens:
            size = max(len(token.label()), len(str(token.id)))
            if self.is_conversation and used and used + size > LINE_WIDTH:
                blocks, used = [*blocks, []], 0
            cells = [token.label(), str(token.id), *["^" * size * token.is_learnt] * self.is_conversation]
            blocks[-1].append([cell.ljust(size) for cell in cells])
            used += size + 1
        lines = [" ".join(cells).rstrip() for block in blocks for cells in zip(*block, strict=True)]
        return "\n".join(lines or ["", ""]) + self._rest()

    def _repr_html_(self) -> str:
        boxes = "".join(
            f'<span style="{_BOX};background:{_colour(token, position)}{self._emphasis(token)}">'
            f'{escape(token.label())}<br><small style="opacity:.7">{token.id}</small></span>'
            for position, token in enumerate(self.tokens)
        )
        # The classes keep MathJax from reading the text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore" style="font-family:monospace">{boxes}{self._rest()}</div>'

    def _emphasis(self, token: ShownToken) -> str:
        return _LEARNT if token.is_learnt else ";opacity:.5" * self.is_conversation

    def _rest(self) -> str:
        return f"\n... and {self.left_out:,} more" if self.left_out else ""


def display_tokens(encoder: TextEncoder, text: str | list[str]) -> TokenDisplay:
    uncut = Overrides(truncation="none", spaces=0, return_offsets=False)
    encoder = encoder.parsing(encoder.parses_special)  # to look at a text is never refused
    ids = assemble(
        encoder.read(*Columns([Words(text) if type(text) is list else text]).texts(), uncut, CPU, False)
    ).values.tolist()
    shown, special = ids[:MOST_SHOWN], set(encoder.spec.vocabulary.special_ids.values())
    unknown = _unknown_texts(encoder, without_name(text)) if encoder.layout.special.unk in shown else {}
    tokens = [
        ShownToken(token, token_id, token_id in special, unknown.get(position, ""))
        for position, (token, token_id) in enumerate(zip(encoder.spec.vocabulary.names_of(shown), shown, strict=True))
    ]
    return TokenDisplay(tokens, len(ids) - len(shown))


def display_conversation(encoder: TextEncoder, row: Any) -> TokenDisplay:
    """`row` is as `Chat` takes it. Of one for `Preference`, the rejected side follows the chosen one."""
    is_pair = isinstance(row, Mapping) and "chosen" in row and "rejected" in row
    (dialogues,) = for_each_row(lambda row: read_preference(row) if is_pair else [read_dialogue(row)], [row])
    if not isinstance(dialogues[0], Dialogue):
        raise TypeError('This row has only strings, and no messages. Show one text, as in tok.show(row["chosen"]).')
    ids, is_learnt = ChatEncoder(encoder, None, {}).labelled(dialogues)
    special, shown = set(encoder.spec.vocabulary.special_ids.values()), ids.values[:MOST_SHOWN_OF_A_CHAT].tolist()
    tokens = [
        ShownToken(encoder.spec.vocab.lookup_token(token_id), token_id, token_id in special, "", learnt)
        for token_id, learnt in zip(shown, is_learnt.tolist(), strict=False)
    ]
    return TokenDisplay(tokens, len(ids.values) - len(tokens), True)


def _unknown_texts(encoder: TextEncoder, text: str | list[str]) -> dict[int, str]:
    """By position in the row."""
    ids, spans, words = encoder.align(read_text([text], CPU))
    first = len(opening_of(template_of(encoder.layout, False)))
    rows = zip(*(part[:MOST_SHOWN].tolist() for part in (ids.values, spans, words)), strict=True)
    return {
        position: (text if isinstance(text, str) else text[word])[start:end]
        for position, (token_id, (start, end), word) in enumerate(rows, first)
        if token_id == encoder.layout.special.unk
    }


def _colour(token: ShownToken, position: int) -> str:
    return _UNKNOWN if token.unknown_text else _SPECIAL if token.is_special else _ORDINARY[position % len(_ORDINARY)]
