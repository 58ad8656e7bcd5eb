"""The patterns of `pattern.py` as operations on masks, which have a bit for each of 64 bytes.

All of them split into runs of letters, digits, symbols and whitespace. They differ in what a run takes from its
neighbours. A name that begins with `was_` is the same mask for the block before, whose last bit carries over.
"""

import numpy as np

from tokenpipe.engines.numba.blocks import BLOCK, equal, has, load_block, store_positions
from tokenpipe.jit.compiler import inline
from tokenpipe.jit.intrinsics import count_bits, low_bits, top_bit
from tokenpipe.tables.patterns import (
    DEEPSEEK_RULES,
    GPT2_RULES,
    HAN,
    KIND,
    LATIN,
    LOWER,
    MARK,
    NUMBER,
    O200K_RULES,
    OTHER,
    UNMATCHED,
    UPPER,
    WHITE,
    Rules,
)

FIRST = 32  # one more bit of a byte's class: it is the first of a segment, or past the last
QUOTE = ord("'")


@inline
def mark_pieces(
    rules: Rules, values: np.ndarray, size: int, kinds: np.ndarray, opens: np.ndarray, exceptions: np.ndarray
) -> int:
    """Set the bits of the bytes that open a piece. Returns the number of `exceptions`."""
    is_gpt2, is_o200k, is_deepseek = (
        rules.family == GPT2_RULES,
        rules.family == O200K_RULES,
        rules.family == DEEPSEEK_RULES,
    )
    count = was_number = was_space = was_blank = was_newline = was_indent = was_letter = was_prefix = 0
    was_lower = was_caseless = was_han = was_unmatched = was_latin = was_symbol = was_grown = was_tail = 0
    for base in range(0, size + 1, BLOCK):
        here, ahead, text = load_block(kinds, base), load_block(kinds, base + 1), load_block(values, base)
        first, number, white, symbol = has(here, FIRST), has(here, NUMBER), has(here, WHITE), has(here, OTHER)
        wide, space = has(text, 0x80), equal(text, ord(" "))
        later = wide & ~has(text, 0x40)  # bytes of a character
        newline = 0 if is_gpt2 else equal(text, ord("\n")) | equal(text, ord("\r"))
        letter, goes_on, unmatched = ~(number | white | symbol), WHITE | FIRST, 0
        if is_deepseek:  # its first two patterns make segments of digits and of Han
            han, unmatched, goes_on = has(here, HAN), has(here, UNMATCHED), goes_on | NUMBER | HAN
            first |= (number ^ _after(number, was_number, 0)) | (han ^ _after(han, was_han, 0))
            letter, was_han = letter & ~unmatched, han

        # A run of symbols takes the space before it, and as its tail the newlines after it.
        after_space = _after(space, was_space, first)
        if is_o200k:
            slash, carried = equal(text, ord("/")), (was_symbol, was_grown, was_tail)
            symbol, was_grown, tail = _o200k_symbols(
                symbol, has(here, MARK), newline, slash, later, after_space, first, carried
            )
            letter &= ~symbol
        else:
            tail = _through(newline & _after(symbol, was_symbol, first), newline, was_tail, first)
        symbol_opens = symbol & ~(_after(symbol, was_symbol, first) | after_space)

        # Whitespace is cut after its last newline, and before its last character if something follows.
        blank = white & ~tail
        newline &= ~tail
        indent_opens = blank & ~newline & _after(newline, was_newline, first)
        indent = _through(indent_opens, blank & ~newline, was_indent, first)
        last_blank = blank & ~newline & ~has(ahead, goes_on)
        found = first | symbol_opens | (blank & ~_after(blank, was_blank, first)) | indent_opens | (last_blank & ~later)
        unsettled = (last_blank & later) | (newline & _after(indent, was_indent, first))

        number_opens = number & ~_after(number, was_number, first)
        found |= number & ~later if rules.most_digits == 1 else number_opens & ~(after_space * is_gpt2)
        if rules.most_digits > 1:
            unsettled |= number_opens & has(ahead, NUMBER) & has(load_block(kinds, base + rules.most_digits), NUMBER)

        # A run of letters takes the one character before it, if that is of the right kind and no other run has it.
        after_letter, prefix = _after(letter, was_letter, first), space if is_gpt2 else blank & ~newline
        if is_deepseek:
            prefix |= unmatched | (symbol_opens & ~wide & has(ahead, LATIN))
            latin_opens = _after(prefix & symbol, was_prefix & was_symbol, first)
            latin = _through(latin_opens, has(here, LATIN), was_latin, first)  # after a symbol, only these are taken
            after_unmatched = _after(unmatched, was_unmatched, first)
            found |= (_after(latin, was_latin, first) & ~latin) | (unmatched & ~after_unmatched)
            unsettled |= letter & after_unmatched
            was_latin, was_unmatched = latin, unmatched
        elif not is_gpt2:
            prefix |= _through(symbol_opens, symbol & later, was_prefix, first)
        found |= letter & ~(after_letter | _after(prefix, was_prefix, first))

        quote = equal(text, QUOTE) & ~has(ahead, KIND) & -rules.has_contractions
        if is_o200k:  # a word also ends before a capital
            upper, lower = has(here, UPPER), has(here, LOWER)
            caseless = letter & ~(upper | lower)
            found |= upper & _after(lower, was_lower, first)
            unsettled |= (upper & _after(caseless, was_caseless, first)) | (quote & after_letter)
            was_lower, was_caseless = lower, caseless
        else:
            unsettled |= quote & symbol_opens

        opens[base // BLOCK] = found
        unsettled &= low_bits(size - base)
        if unsettled:
            store_positions(exceptions, count, base, unsettled)
            count += count_bits(unsettled)
        was_number, was_space, was_blank, was_newline, was_indent = number, space, blank, newline, indent
        was_letter, was_prefix, was_symbol, was_tail = letter, prefix, symbol, tail
    return count


@inline
def _o200k_symbols(
    others: int, mark: int, newline: int, slash: int, later: int, after_space: int, first: int, was: tuple[int, ...]
) -> tuple[int, int, int]:
    """The runs of symbols, their part from the second character on, and their tails.

    From there on, a run takes marks too. A tail takes slashes, which then open no run: so this goes on until it agrees.
    """
    (was_symbol, was_grown, was_tail), tail = was, 0
    while True:
        symbol = others & ~tail
        second = symbol & ~later & (_after(symbol, was_symbol, first) | after_space)
        grown = _through(second, symbol | mark, was_grown, first)
        found = _through(newline & _after(symbol | grown, was_symbol, first), newline | slash, was_tail, first)
        if (found ^ tail) & slash == 0:
            return symbol | grown, grown, found
        tail = found


@inline
def _after(mask: int, was: int, first: int) -> int:
    """The bytes that follow one of `mask` in their segment."""
    return ((mask << 1) | top_bit(was)) & ~first


@inline
def _through(starts: int, run: int, was: int, first: int) -> int:
    """The `starts`, and the bytes of `run` that follow them without a break. The carry of an addition finds those."""
    run = (run & ~first) | starts
    starts |= top_bit(was) & run
    return (((starts + run) ^ run) | starts) & run
