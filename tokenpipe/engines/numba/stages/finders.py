"""The kernels of `stages.finders`. Each fills `found` with the flags of the text's bytes, and zeros after them."""

import numpy as np

from tokenpipe.engines.numba.blocks import BLOCK, equal, load_block, store_block, translate
from tokenpipe.engines.numba.intrinsics import fill, low_bits, lowest_bit
from tokenpipe.engines.numba.jit import inline, kernel
from tokenpipe.engines.numba.rows import SLACK
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, text_size
from tokenpipe.engines.numba.utf8 import read_character, read_paged
from tokenpipe.tables.regex.dfa import Dfa, Regex
from tokenpipe.tables.regex.flags import INSIDE, OPENS
from tokenpipe.tables.unicode import DECODE

STRETCH = 176
LANES = 8  # stretches that are scanned side by side


@inline
def find_string(string: np.ndarray, segments: Segments, found: np.ndarray) -> None:
    values, size, length = segments.values, text_size(segments), len(string)
    fill(found, 0, len(found), 0)
    segment = 0
    for base in range(0, size - length + 1, BLOCK):
        likely = equal(load_block(values, base), string[0]) & low_bits(size - length + 1 - base)
        likely &= equal(load_block(values, base + length - 1), string[length - 1])
        while likely:
            at = base + lowest_bit(likely)
            likely &= likely - 1
            while segments.ends[segment] <= at:
                segment += 1
            same = 0
            while same < length and not found[at] and values[at + same] == string[same]:
                same += 1
            if same == length and at + length <= segments.ends[segment]:
                fill(found, at, length, INSIDE)
                found[at] |= OPENS


@kernel
def find_regex(regex: Regex, segments: Segments, scratch: np.ndarray, found: np.ndarray) -> None:
    values, size = segments.values, text_size(segments)
    classes, states = take(scratch, size + SLACK, np.int16), take(scratch, size + SLACK, np.int16)
    for base in range(0, size, BLOCK):
        block = translate(regex.classes.of_byte, load_block(values, base))
        store_block(classes, base, block)
        wide = equal(block, DECODE) & low_bits(size - base)
        while wide:
            at = base + lowest_bit(wide)
            wide &= wide - 1
            classes[np.uint64(at)] = read_paged(regex.classes.of_code, read_character(values, at)[0])

    for number in range(len(segments.ends)):
        if segments.starts[number] < segments.ends[number]:
            classes[segments.ends[number] - 1] += regex.leftward.restart
    _scan(regex.leftward, classes, states, size - 1, size, -1)
    for number in range(len(segments.ends)):
        if segments.starts[number] < segments.ends[number]:
            states[segments.starts[number]] += regex.rightward.restart
    _scan(regex.rightward, states, found, 0, size, 1)
    fill(found, size, SLACK, 0)


@inline
def _scan(dfa: Dfa, symbols: np.ndarray, outputs: np.ndarray, at: int, count: int, step: int) -> None:
    """Each step waits for the one before it. So several stretches run at once, all but the first from a guess."""
    state, apart = 0, STRETCH * step
    for _ in range(count // (LANES * STRETCH)):
        a, b, c, d, e, f, g, h = state, 0, 0, 0, 0, 0, 0, 0
        for index in range(STRETCH):
            here = at + index * step
            a = _step(dfa, a, symbols, outputs, here)
            b = _step(dfa, b, symbols, outputs, here + apart)
            c = _step(dfa, c, symbols, outputs, here + 2 * apart)
            d = _step(dfa, d, symbols, outputs, here + 3 * apart)
            e = _step(dfa, e, symbols, outputs, here + 4 * apart)
            f = _step(dfa, f, symbols, outputs, here + 5 * apart)
            g = _step(dfa, g, symbols, outputs, here + 6 * apart)
            h = _step(dfa, h, symbols, outputs, here + 7 * apart)
        state, at = a, at + apart
        for guessed_exit in (b, c, d, e, f, g, h):
            # Go over the stretch again until the true state meets the guessed one, which is nearly always at once.
            guess = index = 0
            while state != guess and index < STRETCH:
                guess = dfa.following[np.uint64(guess + symbols[np.uint64(at + index * step)])]
                state = _step(dfa, state, symbols, outputs, at + index * step)
                index += 1
            state, at = guessed_exit if state == guess else state, at + apart
    for index in range(count % (LANES * STRETCH)):
        state = _step(dfa, state, symbols, outputs, at + index * step)


@inline
def _step(dfa: Dfa, state: int, symbols: np.ndarray, outputs: np.ndarray, at: int) -> int:
    entry = np.uint64(state + symbols[np.uint64(at)])
    outputs[np.uint64(at)] = dfa.outputs[entry]
    return dfa.following[entry]
