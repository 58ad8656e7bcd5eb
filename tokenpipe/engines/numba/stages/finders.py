"""The kernels of `stages.finders`. Each fills `found` with the flags of the text's bytes, and zeros after them."""

import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.blocks import BLOCK, equal, load_block, store_block, translate
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, span, text_size
from tokenpipe.engines.numba.utf8 import read_character, read_paged
from tokenpipe.jit.compiler import inline, kernel
from tokenpipe.jit.intrinsics import copy16, fill, low_bits, lowest_bit
from tokenpipe.tables.regex.dfa import Dfa, Regex
from tokenpipe.tables.regex.flags import INSIDE, OPENS
from tokenpipe.tables.unicode import DECODE

GROUP = 16  # bytes that are scanned or skipped together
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
    size = text_size(segments)
    classes, states = take(scratch, size + SLACK, np.int16), take(scratch, size + SLACK, np.int16)
    places = take(scratch, (size + SLACK) // GROUP, np.int64)
    kept = _classify(regex, segments.values, size, classes, places)
    _add_restarts(regex.leftward, classes, places, segments, True)
    _scan(regex.leftward, classes, states, kept - 1, kept, -1)
    _add_restarts(regex.rightward, states, places, segments, False)
    _scan(regex.rightward, states, found, 0, kept, 1)
    for group in range(size // GROUP, -1, -1):
        if places[group] == GROUP * group:  # and so are all before it
            break
        if places[group] < 0:
            fill(found, GROUP * group, GROUP, 0)
        else:
            copy16(found, GROUP * group, found, places[group])
    fill(found, size, SLACK, 0)


@inline
def _classify(regex: Regex, values: np.ndarray, size: int, classes: np.ndarray, places: np.ndarray) -> int:
    """Write the classes of the groups that need a scan, and count their bytes. The others get -1 as their place.

    A group is left out only if its characters and the one before them are inert, so the scans are in state 0 there.
    """
    kept = spilt = 0
    inert_byte = regex.inert if regex.inert < 128 else 0  # a larger class is DECODE in `of_byte`
    for base in range(0, size + 1, BLOCK):
        block, first = translate(regex.classes.of_byte, load_block(values, base)), kept
        store_block(classes, first, block)
        live = ~(equal(block, 0) | equal(block, inert_byte)) & low_bits(size - base)
        wide = equal(block, DECODE) & live
        while wide:
            at = lowest_bit(wide)
            wide &= wide - 1
            symbol = read_paged(regex.classes.of_code, read_character(values, base + at)[0])
            classes[np.uint64(first + at)], live = symbol, live ^ ((symbol == regex.inert) << at)
        # The character after a live one begins within 4 bytes.
        needed, spilt = live | (live << 4) | spilt, (live >> (BLOCK - 4)) & 15
        for at in range(0, BLOCK, GROUP):
            stays = ((needed >> at) & low_bits(GROUP) != 0) & (base + at <= size)
            copy16(classes, kept, classes, first + at)
            copy16(classes, kept + GROUP // 2, classes, first + at + GROUP // 2)
            places[(base + at) // GROUP], kept = kept if stays else -1, kept + GROUP * stays
    last = places[size // GROUP]
    return kept if last < 0 else last + size % GROUP


@inline
def _add_restarts(dfa: Dfa, symbols: np.ndarray, places: np.ndarray, segments: Segments, at_last: bool) -> None:
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        at = end - 1 if at_last else start
        if start < end and places[at // GROUP] >= 0:
            symbols[places[at // GROUP] + at % GROUP] += dfa.restart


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
