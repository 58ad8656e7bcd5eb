"""Vocabulary files, to and from plain data."""

import json
import re
from pathlib import Path
from typing import Any, cast

from tokenpipe.core import notices
from tokenpipe.core.files import StrPath, read_json, read_lines, replacing
from tokenpipe.vocab.pickles import StandIn, read_pickle
from tokenpipe.vocab.tokens import TokensById
from tokenpipe.vocab.vectors import holds_vectors

_LONE_CR = re.compile(r"\r(?!\n)")
_MARKER = re.compile(r"<.+>|\[.+\]")
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_TWO_COLUMNS = [  # a token and its count, score or id
    re.compile(rf"(?P<token>\S+)[\t ]+(?P<number>{_NUMBER})[\t ]*"),
    re.compile(rf"(?P<token>\S+),(?P<number>{_NUMBER})"),
    re.compile(r" *(?P<number>\d+)[\t ]+(?P<token>\S+)"),
]
_SAMPLE_LINES = 100


def read_vocab(path: StrPath) -> tuple[Any, Any]:
    """A file's tokens (a list or a mapping) and its default index, both still unchecked."""
    if holds_vectors(path):
        raise ValueError(
            f"{path} holds word vectors, not a vocabulary. Build a vocabulary from your texts, and then call "
            f"matrix, found = vocab.load_vectors({str(path)!r})."
        )
    match Path(path).suffix.lower():
        case ".txt":
            return _read_txt(path), None
        case ".json":
            return _find_vocab(read_json(path), path)
        case _:
            return _find_vocab(read_pickle(path), path)


def write_vocab(tokens: TokensById, path: StrPath) -> None:
    """Write the file so that reading it gives these very tokens, or refuse."""
    match Path(path).suffix.lower():
        case ".txt":
            text = as_txt(tokens, path)
        case ".json":
            text = _as_json(tokens)
        case _:
            raise ValueError(f"{path}: a vocabulary is saved as .txt or .json. Use one of these endings.")
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode())


def _read_txt(path: StrPath) -> list[str] | dict[str, int]:
    raw = "".join(read_lines(path, unpack=False, keep_cr=True))
    if "\n" in raw and (stray := _LONE_CR.search(raw.rstrip("\r\n"))):
        line = raw.count("\n", 0, stray.start()) + 1
        raise ValueError(
            f"{path}, line {line} has a carriage return (CR), which may end a line or be part of a token. "
            "Remove it. If tokens hold CR, save the vocabulary as .json."
        )
    lines = raw.replace("\r\n", "\n").replace("\r", "\n").split("\n")  # not splitlines(): U+2028 can be a token
    tokens = _without_stray_spaces(lines)
    while tokens and not tokens[-1]:
        tokens.pop()
    if not tokens:
        raise ValueError(f"{path} is empty. A vocabulary in a .txt file has one token on each line.")
    if pattern := _second_column(tokens):
        return _without_numbers(tokens, pattern, path)
    # A token's id is the number of its line, as in transformers. Published vocabularies have such lines.
    if "" in tokens:
        notices.warn(f"{path}, line {tokens.index('') + 1} is blank. It takes an id, as the empty token.", 4)
    if len(set(tokens)) < len(tokens):
        notices.warn(_describe_repeats(tokens, path), 4)
    return tokens


def _without_stray_spaces(lines: list[str]) -> list[str]:
    """Spaces end a token if the vocabulary has the space itself, or the same token without them."""
    known = set(lines) - {""}
    if " " in known:
        return lines
    return [line if len(line) < 2 or (bare := line.rstrip(" \t")) in known else bare for line in lines]


def _second_column(lines: list[str]) -> re.Pattern[str] | None:
    sample = lines[:_SAMPLE_LINES]
    for pattern in _TWO_COLUMNS:
        tokens = {match["token"] for match in map(pattern.fullmatch, sample) if match}
        if len(tokens) > max(len(sample) // 2, 1):  # distinct, unlike "class 1", "class 2"
            return pattern
    return None


def _without_numbers(lines: list[str], pattern: re.Pattern[str], path: StrPath) -> list[str] | dict[str, int]:
    """Numbers from 0 up are ids. Falling ones are counts or scores, and then the lines give the order."""
    rows = [
        (match["token"], match["number"]) if (match := pattern.fullmatch(line)) else (line, "")
        for line in lines
        if line
    ]
    if {number for _, number in rows} == set(map(str, range(len(rows)))) and len(dict(rows)) == len(rows):
        return {token: int(number) for token, number in rows}
    numbers = [number for token, number in rows if not _MARKER.fullmatch(token)]  # special tokens are not counted
    if all(numbers) and sorted(numbers, key=float, reverse=True) == numbers:
        return [token for token, _ in rows]
    example = next(filter(pattern.fullmatch, lines))
    raise ValueError(
        f"{path} has a number beside its tokens, as in {example!r:.60}, but these are neither ids from 0 nor falling "
        "counts on every line. Pass the tokens as a list, or a dict of their ids. If each whole line is a token, "
        f"pass list(tp.read_texts({str(path)!r}))."
    )


def _describe_repeats(tokens: list[str], path: StrPath) -> str:
    last_line = {token: line for line, token in enumerate(tokens, 1)}
    line, token = next((line, token) for line, token in enumerate(tokens, 1) if last_line[token] != line)
    return (
        f"{path}, line {last_line[token]} repeats {token!r} from line {line} "
        f"(repeated lines in all: {len(tokens) - len(last_line)}). "
        "Every line keeps its id, and a repeated token maps to its last."
    )


def _find_vocab(content: Any, path: StrPath) -> tuple[Any, Any]:
    match content:
        case {"vocab": dict() | list() | StandIn() as inner}:  # with an integer, "vocab" is just a token
            content = inner
    match content:
        case dict() | list():
            return content, None
        case StandIn(state={"vocab": StandIn("torchtext._torchtext.Vocab", state=[_, [*default], tokens, _])}):
            return tokens, default[0] if default else None
        case StandIn("torchtext.vocab.Vocab", state={"itos": tokens} as state):  # torchtext 0.6
            return tokens, state.get("unk_index")
        case StandIn("tokenpipe.vocab.vocab.Vocab", state={"itos": tokens, "default_index": default_index}):
            return tokens, default_index
    found = content.name if isinstance(content, StandIn) else type(content).__name__
    raise ValueError(
        f"{path} holds a {found}, not a vocabulary. Expected a list of tokens, a token -> id dict "
        'or a torchtext Vocab, by itself or under the key "vocab".'
    )


def as_txt(tokens: TokensById, path: StrPath) -> str:
    if not tokens:
        raise ValueError(f"{path} cannot hold an empty vocabulary. Save it as .json.")
    for index, token in enumerate(tokens):
        if token is None:
            problem = "is unused"
        elif "\n" in token or "\r" in token:
            problem = f"is {token!r}, which holds a newline"
        elif index == 0 and token.startswith("\ufeff"):
            problem = f"is {token!r}, which would be read as a byte order mark"
        elif index == len(tokens) - 1 and not token:
            problem = "is the empty token, which would be read as a blank last line"
        else:
            continue
        raise ValueError(f"{path} cannot hold this vocabulary: id {index} {problem}. Save it as .json.")
    lines = cast(list[str], list(tokens))
    if _without_stray_spaces(lines) != lines or _second_column(lines):
        raise ValueError(
            f"{path} cannot hold this vocabulary: its tokens end with spaces or numbers. Save it as .json."
        )
    return "".join(f"{token}\n" for token in tokens)


def _as_json(tokens: TokensById) -> str:
    ids = {token: index for index, token in enumerate(tokens) if token is not None}
    has_repeats = len(ids) + tokens.count(None) < len(tokens)  # which only a list can hold
    return json.dumps(tokens if has_repeats else ids, ensure_ascii=False, indent=2) + "\n"
