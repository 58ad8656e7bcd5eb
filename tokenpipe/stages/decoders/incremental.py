"""The operations of a decoder on tokens that come one at a time. Each holds back only what may still change.

A feed maps its state and the next pieces to its new state and the pieces that are settled. The first state is None.
Up to `FuseTokens` the pieces are whole tokens. After it they are parts of the one token that is left.
A state that can grow without bound becomes a bytearray, so that to extend it takes constant time.
"""

import codecs
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tokenpipe.stages.decoders.edits import PLACES, Edit
from tokenpipe.stages.decoders.merging import BytesOfAlphabet, DropEmpty, DropRepeats, FuseTokens, JoinBytes, Repair
from tokenpipe.stages.decoders.sentencepiece import StripOpening
from tokenpipe.stages.decoders.steps import Operations
from tokenpipe.stages.decoders.table import edited_token, run_on_tokens
from tokenpipe.stages.normalizers.precompiled import LongestRewriter
from tokenpipe.stages.stage import Stage
from tokenpipe.tables.merges import token_bytes
from tokenpipe.tables.precompiled import bytes_in_keys
from tokenpipe.tables.regex.dfa import matches_empty
from tokenpipe.tables.regex.parser import parse
from tokenpipe.tables.regex.tree import passed_over

Fed = tuple[Any, list[bytes]]
Feed = Callable[[Any, list[bytes], bool], Fed]  # the last argument says whether the text ends here

_BYTE_TOKEN = re.compile(rb"<0x([0-9a-fA-F]{2})>")
_REPLACEMENT = "\ufffd".encode()
_ESCAPED_BYTES = dict.fromkeys(range(0xDC80, 0xDD00), "\ufffd")
_SHORT = 8  # bytes
_PASSING = "passing"  # the state of a feed that has done its work


def feeds_of(operations: Operations) -> list[Feed]:
    """What comes out of the last one is whole characters."""
    feeds: list[Feed] = []
    is_fused = False
    for operation in operations:
        if isinstance(operation, FuseTokens):
            is_fused = True
        elif isinstance(operation, DropEmpty):
            feeds.append(_drop_empty)
        elif feed := _on_text(operation) if is_fused else _on_tokens(operation):
            feeds.append(feed)
    return [*feeds, _repair]


def _on_tokens(operation: Edit | Stage) -> Feed:
    if isinstance(operation, Edit):
        ignores_end = all(place ^ 1 in operation.places for place in operation.places)
        return partial(_edit_at_once if ignores_end else _edit_late, operation)
    if isinstance(operation, JoinBytes):
        return _join_valid_bytes if operation.keeps_valid else _join_bytes
    if isinstance(operation, StripOpening):
        return partial(_strip_opening, operation.repeats)
    feeds: dict[type, Feed] = {DropRepeats: _drop_repeats, BytesOfAlphabet: _bytes_of_alphabet}
    return feeds[type(operation)]


def _on_text(operation: Edit | Stage) -> Feed | None:
    if isinstance(operation, Repair):
        return _repair
    if isinstance(operation, DropRepeats):
        return None
    if isinstance(operation, LongestRewriter):
        in_keys = bytes_in_keys(operation.finder.rules)
        return partial(_rewrite, [operation], lambda character: character.encode()[0] in in_keys)
    if not isinstance(operation, Edit):
        return partial(_hold, [operation], len("<0x00>") if isinstance(operation, JoinBytes) else sys.maxsize)
    if 0 not in operation.places:  # the one token has no neighbours
        return None
    old, new = operation.old.encode(), operation.new.encode()
    if operation.at in ("start", "end"):
        return partial(_replace_start if operation.at == "start" else _replace_end, old, new)
    if old and not operation.at and not operation.is_regex:
        return partial(_replace, old, new)
    stages = operation._replace(places=PLACES).stages()
    if operation.is_regex and not matches_empty(operation.old) and (parsed := parse(operation.old)).context is None:
        members = passed_over(parsed.match).to_bytes(sys.maxunicode // 8 + 1, "little")
        return partial(_rewrite, stages, lambda character: members[ord(character) // 8] >> ord(character) % 8 & 1)
    return partial(_hold, stages, sys.maxsize)


def _drop_empty(state: None, pieces: list[bytes], final: bool) -> Fed:
    return None, [piece for piece in pieces if piece]


def _drop_repeats(previous: bytes | None, tokens: list[bytes], final: bool) -> Fed:
    kept = [token for before, token in zip([previous, *tokens], tokens, strict=False) if token != before]
    return tokens[-1] if tokens else previous, kept


def _bytes_of_alphabet(state: None, tokens: list[bytes], final: bool) -> Fed:
    spelled = token_bytes([token.decode() for token in tokens]) if tokens else []
    return None, [new or old for new, old in zip(spelled, tokens, strict=True)]


def _edit_at_once(edit: Edit, place: int | None, tokens: list[bytes], final: bool) -> Fed:
    edited = []
    for token in tokens:
        edited.append(edited_token(token, edit) if (place or 0) in edit.places else token)
        place = 2
    return place, edited


def _edit_late(edit: Edit, state: tuple[int, bytes] | None, tokens: list[bytes], final: bool) -> Fed:
    """For an edit that depends on whether another token follows."""
    placed = []
    for token in tokens:
        if state:
            placed.append((state[0] + 1, state[1]))
        state = 2 if state else 0, token
    if final and state:
        placed.append(state)
    return state, [edited_token(token, edit) if place in edit.places else token for place, token in placed]


def _strip_opening(repeats: bool, state: str | None, tokens: list[bytes], final: bool) -> Fed:
    stripped = []
    for token in tokens:
        stripped.append(token if state else token.removeprefix(b" "))
        if stripped[-1] if repeats else token:
            state = _PASSING
    return state, stripped


def _join_bytes(run: Any, tokens: list[bytes], final: bool) -> Fed:
    """One wrong byte spoils its whole run, so a run is settled only by its end."""
    joined = []
    for token in tokens:
        if byte := _BYTE_TOKEN.fullmatch(token):
            run = _extended(run, bytes([int(byte[1], 16)]))
        else:
            joined += [*_text_of_run(run), token] if run else [token]
            run = None
    return run, joined + _text_of_run(run) if final and run else joined


def _text_of_run(run: bytes) -> list[bytes]:
    try:
        return [run.decode().encode()]
    except UnicodeDecodeError:
        return [_REPLACEMENT] * len(run)


def _join_valid_bytes(held: bytes | None, tokens: list[bytes], final: bool) -> Fed:
    """`FuseTokens` always follows, so a run may leave in parts."""
    joined, held = [], held or b""
    for token in tokens:
        if byte := _BYTE_TOKEN.fullmatch(token):
            held += bytes([int(byte[1], 16)])
            text, used = codecs.utf_8_decode(held, "surrogateescape", False)
            joined.append(text.translate(_ESCAPED_BYTES).encode())
            held = held[used:]
        else:
            joined.append(_REPLACEMENT * len(held) + token)
            held = b""
    return held or None, [*joined, _REPLACEMENT * len(held)] if final and held else joined


def _repair(held: bytes | None, pieces: list[bytes], final: bool) -> Fed:
    data = (held or b"") + b"".join(pieces)
    text, used = codecs.utf_8_decode(data, "replace", final)
    return data[used:] or None, [text.encode()] if pieces or held else []


def _replace(old: bytes, new: bytes, held: bytes | None, pieces: list[bytes], final: bool) -> Fed:
    *before, last = ((held or b"") + b"".join(pieces)).split(old)
    cut = len(last) if final else _start_of_partial(last, old)
    return last[cut:] or None, [new.join([*before, last[:cut]])] if pieces or held else []


def _replace_start(old: bytes, new: bytes, held: Any, pieces: list[bytes], final: bool) -> Fed:
    if held is _PASSING or (held is None and not pieces):
        return held, pieces
    data = (held or b"") + b"".join(pieces)
    if data.startswith(old):
        return _PASSING, [new + data[len(old) :]]
    return (data, []) if old.startswith(data) and not final else (_PASSING, [data])


def _replace_end(old: bytes, new: bytes, held: bytes | None, pieces: list[bytes], final: bool) -> Fed:
    if held is None and not pieces:
        return None, []
    data = (held or b"") + b"".join(pieces)
    if final:
        return None, [data.removesuffix(old) + new if data.endswith(old) else data]
    cut = _start_of_partial(data, old)
    return data[cut:], [data[:cut]]


def _start_of_partial(data: bytes, wanted: bytes) -> int:
    """Of the longest end of `data` that `wanted` begins with."""
    return next(at for at in range(max(len(data) - len(wanted), 0), len(data) + 1) if wanted.startswith(data[at:]))


def _rewrite(
    stages: Sequence[Stage], may_match: Callable[[str], Any], held: Any, pieces: list[bytes], final: bool
) -> Fed:
    """A character that no match can hold settles all before it. It is kept too, for a match that looks behind."""
    if held is None and not pieces:
        return None, []
    text = b"".join(pieces).decode()
    cut = len(text) if final else next((at for at in range(len(text), 0, -1) if not may_match(text[at - 1])), 0)
    if not (cut or final):
        return _extended(held, text.encode()), [b""]
    before = (held or b"").decode()
    shown = before[:1] if before and not may_match(before[0]) else ""
    settled = (before + text[:cut]).encode()
    if any(map(may_match, before + text[:cut])):
        (settled,) = run_on_tokens(stages, [settled])
    return text[cut - 1 :].encode(), [settled.removeprefix(shown.encode())]


def _hold(stages: Sequence[Stage], most_bytes: int, held: Any, pieces: list[bytes], final: bool) -> Fed:
    """For stages that need the whole text, and leave one of more than `most_bytes` as it is."""
    if held is _PASSING or (held is None and not pieces):
        return held, pieces
    held = _extended(held, b"".join(pieces))
    if len(held) > most_bytes:
        return _PASSING, [bytes(held)]
    return (None, run_on_tokens(stages, [bytes(held)])) if final else (held, [])


def _extended(held: Any, more: bytes) -> Any:
    held = held or b""
    held += more
    return bytearray(held) if type(held) is bytes and len(held) > _SHORT else held
