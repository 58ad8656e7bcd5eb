"""A list of strings is the words of one text. But people also put whole texts in a list, such as a pair or choices."""

from collections.abc import Callable, Container, Sequence
from numbers import Integral
from typing import Any

from tokenpipe.core.errors import row_error

LONGEST_WORD = 32  # in bytes. This tells a sentence in a script without spaces


class Words(list[str]):
    """A row of words that are already split. A plain list serves too, unless its items look like whole texts.

    >>> import tokenpipe as tp
    >>> tok = tp.CharTokenizer.fit(["New York City"])
    >>> tok([Words(["New York City"])], return_offsets=True)["word_ids"].max().item()
    0
    """


def refuse_texts_as_words(rows: Sequence[list[str]], joined: Sequence[str], vocab: Container[str]) -> None:
    """`joined` has the words of each row with a space between them."""
    are_pairs = all(len(row) == 2 for row in rows)
    for number, (row, text) in enumerate(zip(rows, joined, strict=True)):
        is_plain = text.count(" ") < len(row) and len(text.encode()) <= LONGEST_WORD // 2 * len(row)
        if isinstance(row, Words) or (is_plain and "。" not in text):
            continue
        texts = [item for item in row if _is_text(item) and item not in vocab and item.lower() not in vocab]
        is_most = len(row) > 1 and 2 * len(texts) + are_pairs > len(row)
        if is_most or any(len(item.split()) > 2 for item in texts):
            raise row_error(
                number,
                f" is a list, and a list is read as the words of one text. But {texts[0]!r:.50} looks like a whole "
                "text. A pair, or a text with its label, is a tuple: pass [tuple(row) for row in rows]. For several "
                "texts in a row, use tp.MultipleChoice or tp.Contrastive, or choose one. If these are words, pass "
                "tp.Words(row).",
            )


def _is_text(item: str) -> bool:
    return len(item.split()) > 1 or len(item.encode()) > LONGEST_WORD or (len(item) > 2 and item.endswith("。"))


def with_spaces(rows: Sequence[list[str]]) -> list[list[str]]:
    """A space before each word, for subwords that hold one. A row that has such spaces already stays the same list."""
    return [row if any(map(_is_spaced, row)) else [word and f" {word}" for word in row] for row in rows]


def _is_spaced(word: str) -> bool:
    return word[:1] == " " and not word.isspace()


def refuse_labels_as_words(rows: Any, is_label: Callable[[str], bool]) -> None:
    """`csv.reader` gives lists such as ["Nice", "pos"], whose label would leak into the text."""
    if not isinstance(rows, list | tuple) or any(type(row) is not list or len(row) != len(rows[0]) for row in rows):
        return
    for number, row in enumerate(rows):
        if (
            len(row) in (2, 3)
            and not isinstance(row[0], Integral)
            and (not isinstance(row[-1], str) or is_label(row[-1]))
        ):
            raise row_error(
                number,
                f" is a list, and a list is read as the words of one text. But {row[-1]!r:.50} looks like its label. "
                "A text with its label is a tuple: pass [tuple(row) for row in rows]. If these are words, pass "
                "tp.Words(row).",
            )
