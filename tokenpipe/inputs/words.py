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
        is_prompt = are_pairs and row[0][-1:].isspace() and not row[0].isspace()  # such as "Answer: "
        if isinstance(row, Words) or (is_plain and not is_prompt and "。" not in text):
            continue
        texts = [item for item in row if _is_text(item) or (is_prompt and item is row[0])]
        texts = [item for item in texts if item not in vocab and item.lower() not in vocab]
        is_most = len(row) > 1 and 2 * len(texts) + are_pairs > len(row)
        if is_most or any(len(item.split()) > 2 for item in texts):
            raise row_error(
                number,
                f" is a list, and a list is read as the words of one text. But {texts[0]!r:.50} looks like a whole "
                "text. A pair, or a text with its label, is a tuple: pass [tuple(row) for row in rows]. For several "
                "texts in a row, use tp.MultipleChoice or tp.Contrastive, or choose one. If these are words, pass "
                "tp.Words(row).",
            )


def refuse_prompts_as_words(rows: Sequence[Any]) -> None:
    """JSON holds a (prompt, completion) pair as a list. If that is read as words, the prompt is learnt too."""
    if all(type(row) is list and [*map(type, row)] == [str, str] for row in rows):
        for number, (first, second) in enumerate(rows):
            if _is_spaced(second) or (len(first) > 1 and first[-1] in ":=?：？"):
                raise row_error(
                    number,
                    f" is a list, and a list is read as the words of one text. But {[first, second]!r:.60} looks like "
                    "a prompt and its completion. A pair is a tuple: pass [tuple(row) for row in rows]. If these are "
                    "words, pass tp.Words(row).",
                )


def _is_text(item: str) -> bool:
    return len(item.split()) > 1 or len(item.encode()) > LONGEST_WORD or (len(item) > 2 and item.endswith("。"))


def with_spaces(rows: Sequence[list[str]]) -> list[list[str]]:
    """A space before each word, for subwords that hold one. A row that has such spaces already stays the same list."""
    return [row if any(map(_is_spaced, row)) else [word and f" {word}" for word in row] for row in rows]


def _is_spaced(word: str) -> bool:
    return word[:1] == " " and not word.isspace()


def refuse_labels_as_words(rows: Any, is_label: Callable[[str], bool]) -> None:
    """`csv.reader` gives lists such as ["Nice", "pos"], whose label would leak into the text. A blank line is []."""
    if not isinstance(rows, list | tuple) or any(type(row) is not list for row in rows):
        return
    filled = {number: row for number, row in enumerate(rows) if row}
    widths = set(map(len, filled.values()))
    if len(widths) != 1 or widths == {1} or all(isinstance(item, Integral) for row in rows for item in row):
        return
    is_short = widths <= {2, 3}
    for place in (-1, 0) if is_short or len(filled) > 1 else ():
        found = [number for number, row in filled.items() if not isinstance(row[place], str) or is_label(row[place])]
        if found and ((is_short and place == -1) or len(found) == len(filled)):
            raise row_error(
                found[0],
                f" is a list, and a list is read as the words of one text. But {rows[found[0]][place]!r:.50} looks "
                "like its label. A text with its label is a tuple, (text, label): if the rows are in that order, pass "
                "[tuple(row) for row in rows]. If these are words, pass tp.Words(row).",
            )
