"""Read the JSON of a large tokenizer with no Python object for each token and merge.

Kernels read the vocabulary and the merges, and Python's `json` reads the rest, with a marker in the place of each.
Whatever the kernels do not expect is left to `json`, so the result and the errors are the same.
"""

import json
import re
from secrets import token_hex
from typing import Any

import numpy as np

from tokenpipe.core.ids import UNKNOWN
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
from tokenpipe.engines.numba.text import are_text, padded
from tokenpipe.formats.description import FORMAT, has_its_checksum
from tokenpipe.jit.compiler import inline, kernel
from tokenpipe.jit.intrinsics import get, lowest_bit, put
from tokenpipe.tables.lexicon import Lexicon
from tokenpipe.tables.merges import NO_MERGE, MergesById
from tokenpipe.tables.strings import Strings
from tokenpipe.vocab.tokens import MAX_ID

AT_ONCE = 256  # merges that are looked up together
_VOCAB, _MERGES = re.compile(rb'"vocab":\s*(?=\{)'), re.compile(rb'\s*,\s*"merges":\s*(?=\[)')
_OWN_OPENING, _OWN_TOKENS = f'{{"format": "{FORMAT}"'.encode(), b'"tokens": '
_OWN_MERGES = re.compile(rb'"merges": (?=\[)')


def read_parts(content: bytes) -> tuple[dict[str, Any], Strings, MergesById]:
    """The fields of `large_json.Parts`. After an error, the content is left to `json`."""
    is_own = content.startswith(_OWN_OPENING)
    if is_own and has_its_checksum(content):
        start = content.rindex(_OWN_TOKENS + b"[") + len(_OWN_TOKENS)
    elif not is_own and (opening := _VOCAB.search(content)):
        start = opening.end()
    else:
        raise ValueError
    data = padded(content)
    text, offsets = np.empty(len(data), np.uint8), np.zeros(len(data) // 4, np.int64)
    end, count = _read_vocab(data, start, not is_own, text, offsets)
    tokens = Strings(text[: offsets[count]].copy(), offsets[: count + 1].copy())
    if end == FAILED or count > MAX_ID or not are_text(text, tokens.offsets):
        raise ValueError
    lexicon = tokens.lexicon  # which refuses a token that is listed twice

    spans, triples, count = {"tokens" if is_own else "vocab": (start, end)}, np.empty((len(data) // 6, 3), np.int32), 0
    if merges := _OWN_MERGES.search(content, 0, start) if is_own else _MERGES.match(content, end):
        end, count = _read_merges(data, merges.end(), lexicon, text, np.empty((3, 3 * AT_ONCE), np.int64), triples)
        if end == FAILED or count >= NO_MERGE:
            raise ValueError
        spans["merges"] = merges.end(), end
    return _rest(content, spans, is_own), tokens, MergesById(tokens, triples[:count].T.astype(np.int64, order="C"))


def _rest(content: bytes, spans: dict[str, tuple[int, int]], is_own: bool) -> dict[str, Any]:
    """A marker in the place of each span shows that it was the value that it seemed to be."""
    marker, bounds = token_hex(), [0, *(bound for span in sorted(spans.values()) for bound in span), len(content)]
    pieces = (content[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True))
    rest = json.loads(f'"{marker}"'.encode().join(pieces).decode("utf-8-sig"))
    for name in spans:
        holder = rest["model"] if not is_own else rest if name == "tokens" else rest["options"]
        if holder[name] != marker or holder.get("type") == "Unigram":
            raise ValueError
        holder[name] = None
    if is_own:
        del rest["crc32"]  # it is checked, and cannot be worked out without the spans
    return rest


@kernel
def _read_vocab(data: np.ndarray, at: int, has_ids: bool, text: np.ndarray, offsets: np.ndarray) -> tuple[int, int]:
    """A list, or an object whose ids count from 0. No token may be empty. Returns its end, and their number."""
    at, count = skip_space(data, at + 1, True), 0
    while True:
        at, size = read_string(data, at, text, get(offsets, count))
        if has_ids:
            start = skip_past(data, at, COLON, True)
            at, token_id = read_digits(data, max(start, 0), False)
            at = FAILED if start == FAILED or at - start > 9 or token_id != count else at
        if at == FAILED or size == get(offsets, count):
            return FAILED, 0
        at, count = skip_space(data, at, True), count + 1
        put(offsets, count, size)
        if get(data, at) == (CLOSE_OBJECT if has_ids else CLOSE_LIST):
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
