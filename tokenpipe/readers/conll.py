"""CoNLL and CoNLL-U: a word with its tags on each line, and a blank line after each sentence."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, takewhile
from typing import Any

from tokenpipe.inputs.words import LONGEST_WORD, Words
from tokenpipe.readers.fields import Fields, choose_field
from tokenpipe.readers.source import RowSource, Span

Sentence = tuple[int, list[list[str]]]  # the line of its first word, and the cells of each word

_UD_COLUMNS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_UD_ID = re.compile(r"\d+([-.]\d+)?")  # a word, a range of words, or an empty node
_METADATA = re.compile(r"#\s*([\w.:-]+ = | (id|sent_id|newdoc|newpar)\b)")
_HEADER = re.compile(r"(words?|tokens?|text|form)\s(.*\s)?((ner|pos)[_-]?)?(tags?|labels?|ner)", re.IGNORECASE)
_TAG = re.compile(r"O|[BIESLUM]-.+")
_JOINED = re.compile(rf".+[,;|](?:{_TAG.pattern})")
_QUOTED = re.compile('".+"')
_COMPARED_SENTENCES, _COMPARED_LINES = 20, 1000
_LONGEST_LINE, _MOST_WORDS = 500, 200  # of a line in characters, and of a sentence on average


class ConllFile(RowSource):
    """The words are in the first column, and their labels in the last, unless only the first holds BIO tags."""

    accepted_options = ("encoding",)

    def __iter__(self) -> Iterator[str]:
        return (" ".join(row["text"]) for row in self.rows(None))

    def rows(self, fields: Fields | None) -> Iterator[dict[str, Any]]:
        sentences = self._sentences()
        if not (head := list(islice(sentences, _COMPARED_SENTENCES))):
            return
        is_numbered = fields is not None and all(isinstance(field, int) for field in fields.values())
        columns: dict[str, Any] = dict(fields or {}) if is_numbered else self._named_columns(head)
        if fields is not None and not is_numbered:
            names, advice = list(columns), " Or pass column numbers, counting from 0."
            columns = {
                key: columns[choose_field(names, field, str(self.path), advice, "fields")]
                for key, field in fields.items()
            }
        if (last := max(columns.values())) >= (width := len(head[0][1][0])):
            raise ValueError(f"{self.path}, line {head[0][0]} has no column {last}, only 0 to {width - 1}.")
        for _, words in chain(head, sentences):
            row = {key: [cells[column] for cells in words] for key, column in columns.items()}
            yield row | {"text": Words(row["text"])} if "text" in row else row

    def locate(self, span: Span, row: int) -> str:
        return f"line {next(islice(self._sentences(), row, None))[0]}"

    def _named_columns(self, head: list[Sentence]) -> dict[str, int]:
        line, words = head[0]
        if len(words[0]) > 2 and all(_count_words([cells[0] for cells in each]) for _, each in head):
            raise ValueError(
                f"{self.path}, line {line}: the first column holds the numbers of the words. Say where the words and "
                'the labels are, as in fields={"text": 1, "label": 2}, or pass format="conllu".'
            )
        firsts, lasts = ({cells[column] for _, each in head for cells in each} for column in (0, -1))
        if len(words[0]) == 1 and all(map(_JOINED.fullmatch, firsts)):
            raise ValueError(
                f"{self.path}, line {line}: {words[0][0]!r:.60} holds both a word and its tag. Save the file with tabs "
                "or spaces between its columns."
            )
        if len(firsts) > 1 and all(map(_TAG.fullmatch, firsts)) and not all(map(_TAG.fullmatch, lasts)):
            if len(words[0]) > 2:
                raise ValueError(
                    f"{self.path}, line {line}: the first column holds tags. Say where the words and the labels are, "
                    'as in fields={"text": 1, "label": 0}.'
                )
            return {"text": 1, "label": 0}
        return {"text": 0, "label": len(words[0]) - 1} if len(words[0]) > 1 else {"text": 0}

    def _sentences(self) -> Iterator[Sentence]:
        blocks = self._blocks()
        head = list(islice(blocks, _COMPARED_SENTENCES))
        lines_without_hash = (line for block in head for _, line in block if not line.startswith("#"))
        usual_line, first_line, width = next(lines_without_hash, ""), 0, 0
        for block in chain(head, blocks):
            if not (lines := self._word_lines(block, usual_line)):
                continue
            if not width:
                first_line, width = lines[0][0], len(lines[0][1])
            for number, cells in lines:
                if len(cells) != width:
                    raise ValueError(
                        f"{self.path}, line {number} has {len(cells)} column(s), but line {first_line} has {width}. "
                        "Each line must hold one word and its tags. If a word holds a space, put tabs between columns."
                    )
            yield lines[0][0], [cells for _, cells in lines]

    def _blocks(self) -> Iterator[list[tuple[int, str]]]:
        """The numbered lines between blank ones. A word may be any other kind of space."""
        block: list[tuple[int, str]] = []
        for number, line in enumerate(chain(self.lines(), [""]), 1):
            line = line.rstrip(" \t\n")
            if line and "-DOCSTART-" not in line and not (number == 1 and _HEADER.fullmatch(line.replace('"', ""))):
                block.append((number, line))
            elif block:
                yield block
                block = []

    def _word_lines(self, block: list[tuple[int, str]], usual: str) -> list[tuple[int, list[str]]]:
        """Comments stand before a sentence. But a line with the columns of the `usual` one is a word, even `#`."""
        lines = [(number, _cells(line)) for number, line in block]
        for at, (_, line) in enumerate(block):
            is_alike = len(lines[at][1]) == len(_cells(usual)) and ("\t" in line or "\t" not in usual)
            if not line.startswith("#") or ((is_alike or not usual) and not _METADATA.match(line)):
                return lines[at:]
        return []


class ConlluFile(ConllFile):
    """Universal Dependencies. The label of a word is its universal part of speech."""

    def _named_columns(self, head: list[Sentence]) -> dict[str, int]:
        return {"text": 1, "label": 3} | {name: column for column, name in enumerate(_UD_COLUMNS)}

    def _word_lines(self, block: list[tuple[int, str]], usual: str) -> list[tuple[int, list[str]]]:
        """A range such as 2-3 only spells its words as one, and an empty node such as 2.1 is not in the text."""
        lines = [(number, _cells(line)) for number, line in block if not line.startswith("#")]
        for number, cells in lines:
            if len(cells) != len(_UD_COLUMNS) or not _UD_ID.fullmatch(cells[0]):
                raise ValueError(
                    f"{self.path}, line {number} is not CoNLL-U, which has a word's number and 9 more columns with "
                    'tabs between them. For other columns, pass format="conll".'
                )
        lines = [(number, cells) for number, cells in lines if cells[0].isdecimal()]
        for wanted, (number, cells) in enumerate(lines, 1):
            if int(cells[0]) != wanted:
                raise ValueError(
                    f"{self.path}, line {number} has word {cells[0]} where word {wanted} is due. A sentence must have "
                    "all its words, and a blank line after it."
                )
        return lines


def looks_like_conll(lines: Iterable[str]) -> bool:
    """Whether the lines of a table are words with their tags, and blank lines part them into sentences."""
    stripped = (line.rstrip() for line in islice(lines, _COMPARED_LINES))
    kept = (line for line in stripped if "\t" in line or not line.startswith(("#", "-DOCSTART-")))
    head = takewhile(lambda line: not line or ("\t" in line and len(line) < _LONGEST_LINE), kept)
    sentences = [list(map(_cells, block)) for is_filled, block in groupby(head, bool) if is_filled]
    words = [cells for sentence in sentences for cells in sentence][1:]  # the first line may be a header
    if len(sentences) < 2 or not len(sentences) < len(words) < _MOST_WORDS * len(sentences):
        return False
    columns = list(zip(*words, strict=False))
    if any(all(map(_TAG.fullmatch, column)) for column in columns):
        return True
    are_words = all(" " not in cell and len(cell) <= LONGEST_WORD for column in columns[:2] for cell in column)
    return are_words and (len(sentences) > 2 or "".join(columns[-1]).isupper())  # one blank line may be a slip


def _cells(line: str) -> list[str]:
    cells = [cell.strip(" ") or cell for cell in line.split("\t" if "\t" in line else " ") if cell]
    if line.endswith('"') and len(cells) > 1 and all(map(_QUOTED.fullmatch, cells)):  # as R writes them
        return [cell[1:-1].replace('""', '"') for cell in cells]
    return cells


def _count_words(cells: list[str]) -> bool:
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    return bool(numbers) and numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
