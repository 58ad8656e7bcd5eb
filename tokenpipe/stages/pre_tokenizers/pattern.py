"""Split a text as GPT-2's or cl100k's regular expression does, by rules over the classes of its characters.

In both, a piece is mostly a run of one kind, and of whitespace before a word the last character is split off.
They differ in what such a character, or a lone symbol, then joins. Pieces leave no gaps.
"""

import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.indexing import arange_like, extend, marks, offsets_of, positions, run_bounds
from tokenpipe.stages.segments import Pieces, Segments, split_into, text_of
from tokenpipe.stages.stage import Stage
from tokenpipe.tables import patterns


class Pattern(Stage):
    def __init__(self, name: str) -> None:
        super().__init__(patterns.pattern_classes().of_code)
        self.most_digits = patterns.DIGITS[name]

    def forward(self, segments: Segments) -> Segments:
        text, values = text_of(segments), segments.values
        is_start = utf8.opens_character(values)
        at, offsets = positions(is_start), offsets_of(is_start)[text.offsets]
        classes = utf8.per_byte(self.tables_on_device(values)[0], values)[at]
        first = marks(offsets, at.size(0) + 1)
        kinds = classes & patterns.KIND
        # Beyond its segment, a character has whitespace of no special sort for a neighbour.
        previous = torch.where(first[:-1], patterns.WHITE, _previous(classes))
        white = kinds == patterns.WHITE
        last_white = white & ~extend(white, 0, 1, 1)[1:] & ~first[1:]
        after_space = ~white & ((previous & patterns.SPACE) != 0)
        opens = first[:-1] | (kinds != (previous & patterns.KIND))

        if self.most_digits == 0:
            opens = (opens & ~after_space) | last_white
        else:
            opens = _cl100k(opens, classes, previous, first[:-1], last_white, after_space, self.most_digits)
        opens = _with_contractions(opens, values, at, first, self.most_digits > 0)
        bounds = extend(at[opens], 0, 1, values.size(0))
        return split_into(segments, Pieces(bounds[:-1], bounds[1:], offsets_of(opens)[offsets]))


def _previous(values: Tensor) -> Tensor:
    return extend(values, 1, 0)[:-1]


def _cl100k(
    opens: Tensor,
    classes: Tensor,
    previous: Tensor,
    first: Tensor,
    last_white: Tensor,
    after_space: Tensor,
    digits: int,
) -> Tensor:
    here, white, newline = arange_like(classes), (classes & patterns.WHITE) != 0, (classes & patterns.NEWLINE) != 0
    opens = opens & ~(after_space & (classes == patterns.OTHER))

    number = classes == patterns.NUMBER
    opens = opens | (number & ((here - run_bounds(number, first)[0]) % digits == 0))

    # Line ends join the symbols before them. In other whitespace, a piece ends with the last line end.
    joined = newline & (previous[run_bounds(newline, first)[0]] == patterns.OTHER)
    newlines_before = offsets_of(newline)
    none_follows = newlines_before[run_bounds(white, first)[1]] == newlines_before[:-1]
    after_line = ((previous & patterns.NEWLINE) != 0) & (none_follows | _previous(joined))
    opens = (opens & ~joined) | (white & ~newline & (after_line | last_white))

    # A word takes one character before it, unless that is a number, a line end, or part of another piece.
    leads_word = _previous(opens & ~number & ~newline & (classes != patterns.LETTER)) & ~first
    return opens & ~((classes == patterns.LETTER) & leads_word)


def _with_contractions(opens: Tensor, values: Tensor, at: Tensor, first: Tensor, any_case: bool) -> Tensor:
    """Where an apostrophe opens a piece, 's 't 'm 'd 're 've and 'll are pieces."""
    size = at.size(0)
    quotes = positions(opens & (values[at] == 0x27))
    padded, starts, first = extend(values, 0, 2).long(), extend(at, 0, 2, values.size(0)), extend(first, 0, 2, 1)
    one, two = padded[starts[quotes + 1]], padded[starts[quotes + 2]]
    if any_case:
        long_s = (one == 0xC5) & (padded[starts[quotes + 1] + 1] == 0xBF)
        one, two = torch.where(long_s, 0x73, one | 0x20), two | 0x20
    short = ~first[quotes + 1] & ((one == 0x73) | (one == 0x74) | (one == 0x6D) | (one == 0x64))
    pair = one * 256 + two
    long = ~first[quotes + 1] & ~first[quotes + 2] & ((pair == 0x7265) | (pair == 0x7665) | (pair == 0x6C6C))
    inside, ends = (quotes + 1)[short | long], (quotes + 2 + long)[short | long]
    return (opens & ~marks(inside, size)) | marks(ends, size + 1)[:-1]
