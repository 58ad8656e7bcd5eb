"""Warnings of input that is valid, but was probably meant as something else."""

import warnings
from collections.abc import Callable
from typing import Any

from tokenpipe.core.ragged import Ragged
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.tables import Tables

LONGEST_WORD = 32  # in bytes. This tells a sentence in a script without spaces
# Only the start of the first batches is checked for a wrong alphabet, so that later calls pay nothing.
CHECKED_BATCHES, CHECKED_BYTES = 100, 1 << 16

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
        self._alphabet_check = spec.options.alphabet_check(spec)
        self.batches_to_check = CHECKED_BATCHES if self._alphabet_check else 0
        self._reported: set[str] = set()

    def check_words(self, rows: list[list[str]]) -> None:
        if all(len(row) == 2 for row in rows) and any(self._is_sentence(text) for row in rows for text in row):
            self._report(_PAIR_AS_LIST)
        elif _WORDS_WITHOUT_SPACES not in self._reported and self._tables.needs_space_before_words:
            words = next((row for row in rows if len(row) > 1), None)
            if words and not any(word[:1].isspace() for word in words):
                self._report(_WORDS_WITHOUT_SPACES)

    def check_alphabet(self, text: Ragged) -> None:
        if text.values.is_cpu:  # to read from a device would wait for it
            self._check_sample(text.values[: min(int(text.offsets[-1]), CHECKED_BYTES)].numpy().tobytes())

    def checking(self, fused: Callable[..., Any], when_done: Callable[[], Any]) -> Callable[..., Any]:
        """A fused plan that also checks the alphabet of its strings."""

        def run(texts: list[str], *arguments: Any) -> Any:
            batch = fused(texts, *arguments)
            if batch is not None:
                self._check_sample("".join(texts)[:CHECKED_BYTES].encode())
            if not self.batches_to_check:
                when_done()
            return batch

        return run

    def _check_sample(self, sample: bytes) -> None:
        if message := self._alphabet_check(sample):
            self._report(message)
        self.batches_to_check = 0 if message else max(self.batches_to_check - 1, 0)

    def _is_sentence(self, text: str) -> bool:
        is_long = len(text.encode()) > LONGEST_WORD or len(text.split()) > 1
        return is_long and text not in self._vocab and text.lower() not in self._vocab

    def _report(self, message: str) -> None:
        if message not in self._reported:
            warnings.warn(message, stacklevel=2)
            self._reported.add(message)
