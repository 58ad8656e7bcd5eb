"""Warnings of input that is valid, but was probably meant as something else."""

import re
import warnings
from collections.abc import Callable
from typing import Any

from tokenpipe.core.ragged import Ragged
from tokenpipe.core.tracing import is_traced
from tokenpipe.engines.choice import forced_engine
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.tables import Tables

LONGEST_WORD = 32  # in bytes. This tells a sentence in a script without spaces
# Only the first batches are checked for a wrong alphabet or for special tokens as text, so later calls pay nothing.
CHECKED_BATCHES, CHECKED_ROWS, CHECKED_BYTES = 100, 16, 1 << 14

_PAIR_AS_LIST = (
    "Each row is a list of two texts, and a list is read as the words of one text, with no separator between. "
    "A pair is a tuple: pass [tuple(row) for row in rows], or tok(firsts, seconds)."
)
_WORDS_WITHOUT_SPACES = (
    "These words came split, without the space that this tokenizer expects before a word, so they get the ids of "
    "pieces inside a word. Set tok.add_prefix_space = True (for GPT-2, RoBERTa and their kin), or put a space before "
    "each word."
)


class Misreadings:
    """Those of one row encoder. Each is reported once."""

    def __init__(self, spec: Spec, tables: Tables) -> None:
        self._vocab, self._tables = spec.vocab, tables
        self._text_check = spec.options.alphabet_check(spec) or _marker_check(spec)
        self.batches_to_check = CHECKED_BATCHES if self._text_check else 0
        self._closing = _closing_markers(spec)
        self._ends_to_check = CHECKED_BATCHES if self._closing else 0
        self._reported: set[str] = set()

    def check_words(self, rows: list[list[str]]) -> None:
        if all(len(row) == 2 for row in rows) and any(self._is_sentence(text) for row in rows for text in row):
            self._report(_PAIR_AS_LIST)
        elif _WORDS_WITHOUT_SPACES not in self._reported and self._tables.needs_space_before_words:
            words = next((row for row in rows if len(row) > 1), None)
            if words and not any(word[:1].isspace() for word in words):
                self._report(_WORDS_WITHOUT_SPACES)

    def check_ends(self, texts: Any) -> None:
        """For a collator that closes each text: people write `text + tok.eos_token`."""
        if not self._ends_to_check or not isinstance(texts, list | tuple):
            return
        self._ends_to_check -= 1
        for text in texts:
            if isinstance(text, str) and (end := text[-64:].rstrip()).endswith(self._closing):
                self._report(
                    f"A text ends with the closing token ({end[-30:]!r}), but that is read as ordinary text, which "
                    "the model will learn to spell. Leave it out, or set tok.parse_special_tokens = True."
                )
                self._ends_to_check = 0
                return

    def check_text(self, text: Ragged) -> None:
        # To read from a device would wait for it, and an export has no values to read.
        if forced_engine() != "triton" and text.values.is_cpu and not is_traced():
            self._check_sample(text.values[: min(int(text.offsets[-1]), CHECKED_BYTES)].numpy().tobytes())

    def checking(self, fused: Callable[..., Any], when_done: Callable[[], Any]) -> Callable[..., Any]:
        """A fused plan that also checks its strings."""

        def run(texts: list[str], *arguments: Any) -> Any:
            batch = fused(texts, *arguments)
            if batch is not None:
                self._check_sample(
                    "".join([text[: CHECKED_BYTES // CHECKED_ROWS] for text in texts[:CHECKED_ROWS]]).encode()
                )
            if not self.batches_to_check:
                when_done()
            return batch

        return run

    def _check_sample(self, sample: bytes) -> None:
        if message := self._text_check and self._text_check(sample):
            self._report(message)
            self._ends_to_check = 0  # the closing token is often a chat's marker too, and one warning will do
        self.batches_to_check = 0 if message else max(self.batches_to_check - 1, 0)

    def _is_sentence(self, text: str) -> bool:
        is_long = len(text.encode()) > LONGEST_WORD or len(text.split()) > 1
        return is_long and text not in self._vocab and text.lower() not in self._vocab

    def _report(self, message: str) -> None:
        if message not in self._reported:
            warnings.warn(message, stacklevel=2)
            self._reported.add(message)


def _closing_markers(spec: Spec) -> tuple[str, ...]:
    """The token that closes a document, if it is read as text and is not spelled like a word."""
    closing = () if spec.vocabulary.parse_special_tokens else spec.optional("edge", "eos", "sep")
    return tuple(token for token, at in spec.vocabulary.special_ids.items() if at in closing and token[:1] in "<[")


def _marker_check(spec: Spec) -> Callable[[bytes], str | None] | None:
    """For a chat that was rendered to a string, and then tokenized as any text."""
    templates = spec.options.chat_template
    if not templates or spec.options.parse_special_tokens:
        return None
    source = templates if isinstance(templates, str) else "".join(templates.values())
    named = [getattr(spec.options, key) for key in ("bos_token", "eos_token") if key in source]
    markers = [token for token in spec.vocabulary.special_ids if token in named or token in source]
    pattern = re.compile(b"|".join(re.escape(marker.encode()) for marker in markers))

    def check(sample: bytes) -> str | None:
        found = pattern.search(sample)
        return found and (
            f"A text has {found[0].decode()}, a marker of the chat template, and it is read as ordinary text. For a "
            "conversation, call tok.apply_chat_template(messages). If you trust all of the text, pass "
            "parse_special_tokens=True."
        )

    return check if markers else None
