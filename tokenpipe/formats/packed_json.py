"""Read a large tokenizer.json with no Python object for each token and merge.

Kernels read the model's vocabulary and merges, and Python's `json` reads the rest, with a marker in the place of each.
Whatever the kernels do not expect is left to `json`, so the result and the errors are the same.
"""

import json
import re
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

import numpy as np

from tokenpipe.core.files import read_json
from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.blocks import BLOCK, equal, load_block, store_block
from tokenpipe.engines.numba.json_text import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    FAILED,
    OPEN_LIST,
    read_digits,
    read_string,
    skip_past,
    skip_space,
)
from tokenpipe.engines.numba.stages.lookup import find_each
from tokenpipe.engines.numba.text import are_text
from tokenpipe.jit.compiler import inline, kernel
from tokenpipe.jit.intrinsics import get, lowest_bit, put
from tokenpipe.tables.lexicon import Lexicon
from tokenpipe.tables.merges import NO_MERGE, MergesById
from tokenpipe.tables.strings import Strings
from tokenpipe.vocab.tokens import MAX_ID, Tokens

AT_ONCE = 256  # merges that are looked up together
_VOCAB, _MERGES = re.compile(rb'"vocab":\s*(?=\{)'), re.compile(rb'\s*,\s*"merges":\s*(?=\[)')


def read_packed(path: Path) -> Any:
    """As `read_json`, but the model's "vocab" may be `Tokens`, and its "merges" `MergesById`."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return _read(path)
    return read_json(path)


def _read(path: Path) -> Any:
    data = np.zeros(path.stat().st_size + SLACK, np.uint8)
    with path.open("rb") as file:
        content = data.data[: file.readinto(data.data[:-SLACK])]
    if not (opening := _VOCAB.search(content)):
        raise LookupError
    text, offsets = np.empty(len(data), np.uint8), np.zeros(len(data) // 5, np.int64)
    end, count = _read_vocab(data, opening.end(), text, offsets)
    tokens = Strings(text[: offsets[count]].copy(), offsets[: count + 1].copy())
    if end == FAILED or count > MAX_ID or not are_text(text, tokens.offsets):
        raise ValueError
    lexicon = tokens.lexicon  # which refuses a token that is listed twice

    marker = token_hex()
    parts, between = {"vocab": Tokens([], tokens)}, f'"{marker}"'
    if following := _MERGES.match(content, end):
        triples = np.empty((len(data) // 6, 3), np.int32)
        end, count = _read_merges(data, following.end(), lexicon, text, np.empty((3, 3 * AT_ONCE), np.int64), triples)
        if end == FAILED or count >= NO_MERGE:
            raise ValueError
        parts["merges"] = MergesById(tokens, triples[:count].T.astype(np.int64, order="C"))  # type: ignore[assignment]
        between += f'{following[0].decode()}"{marker}"'
    parsed = json.loads(str(content[: opening.end()], "utf-8-sig") + between + str(content[end:], "utf-8"))
    if any(parsed["model"][name] != marker for name in parts) or parsed["model"].get("type") == "Unigram":
        raise ValueError
    return parsed | {"model": parsed["model"] | parts}


@kernel
def _read_vocab(data: np.ndarray, at: int, text: np.ndarray, offsets: np.ndarray) -> tuple[int, int]:
    """An object whose ids count from 0, and whose tokens are not empty. Returns its end, and their number."""
    at, count = skip_space(data, at + 1, True), 0
    while True:
        at, size = read_string(data, at, text, get(offsets, count))
        start = skip_past(data, at, COLON, True)
        at, token_id = read_digits(data, max(start, 0), False)
        if FAILED in (start, at) or at - start > 9 or token_id != count or size == get(offsets, count):
            return FAILED, 0
        at, count = skip_space(data, at, True), count + 1
        put(offsets, count, size)
        if get(data, at) == CLOSE_OBJECT:
            return at + 1, count
        at = skip_past(data, at, COMMA, True)


@kernel
def _read_merges(
    data: np.ndarray, at: int, lexicon: Lexicon, text: np.ndarray, spans: np.ndarray, triples: np.ndarray
) -> tuple[int, int]:
    """A list of "left right" or ["left", "right"], all of the lexicon. Returns its end, and their number."""
    starts, sizes, found = spans[0], spans[1], spans[2]
    at, count, waiting, size = skip_space(data, at + 1, True), 0, 0, 0
    while at != FAILED:
        if get(data, at) == OPEN_LIST:
            at, middle = read_string(data, skip_space(data, at + 1, True), text, size)
            at, end = read_string(data, skip_past(data, at, COMMA, True), text, middle)
            at = skip_past(data, at, CLOSE_LIST, True)
        else:
            at, end = read_string(data, at, text, size)
            middle, end = _remove_the_space(text, size, end), end - 1
        if at == FAILED or not size < middle < end:
            return FAILED, 0
        for first, last in ((size, middle), (middle, end), (size, end)):
            starts[waiting], sizes[waiting], waiting = first, last - first, waiting + 1
        at, size = skip_space(data, at, True), end
        if waiting == len(found) or get(data, at) == CLOSE_LIST:
            find_each(lexicon, text, starts, sizes, found[:waiting])
            for index in range(waiting):
                if found[index] == UNKNOWN:
                    return FAILED, 0
                triples[count + index // 3, index % 3] = found[index]
            count, waiting, size = count + waiting // 3, 0, 0
        if get(data, at) == CLOSE_LIST:
            return at + 1, count
        at = skip_past(data, at, COMMA, True)
    return FAILED, 0


@inline
def _remove_the_space(text: np.ndarray, start: int, end: int) -> int:
    """Returns where it was, or FAILED unless there is exactly one."""
    middle = _next_space(text, start, end)
    if middle == end or _next_space(text, middle + 1, end) < end:
        return FAILED
    for at in range(middle, end - 1, BLOCK):
        store_block(text, at, load_block(text, at + 1))
    return middle


@inline
def _next_space(text: np.ndarray, at: int, end: int) -> int:
    while at < end:
        spaces = equal(load_block(text, at), ord(" "))
        if spaces:
            return min(at + lowest_bit(spaces), end)
        at += BLOCK
    return end
