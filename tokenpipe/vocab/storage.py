"""Vocabulary files, to and from plain data."""

import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenpipe.core.files import StrPath, read_json, read_lines, replacing
from tokenpipe.vocab.pickles import StandIn, read_pickle
from tokenpipe.vocab.tokens import TokensById
from tokenpipe.vocab.vectors import holds_vectors

_TRAILING_SPACE = re.compile(r"\S[ \t]+$", re.MULTILINE)
_LINE_END = re.compile(r"\r\n|\r|\n")
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
# A line with a token and its count, score or id; and the Python that takes the token from it.
_TWO_COLUMNS = {
    re.compile(rf"(\S+)[\t ]+{_NUMBER}"): "line.split()[0]",
    re.compile(rf"(\S+),{_NUMBER}"): 'line.rsplit(",", 1)[0]',
    re.compile(r" *\d+[\t ]+(\S+)"): "line.split()[-1]",
}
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


def _read_txt(path: StrPath) -> list[str]:
    raw = "".join(read_lines(path, unpack=False, keep_cr=True))
    text = raw.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
    if not text:
        raise ValueError(f"{path} is empty. A vocabulary in a .txt file has one token on each line.")
    tokens = text.split("\n")  # not splitlines(): U+2028 and its kin can be tokens
    for message in [*_stray_cr(raw, path), *_second_column(tokens, path), *_odd_lines(text, tokens, path)]:
        warnings.warn(message, stacklevel=4)
    return tokens


def _stray_cr(raw: str, path: StrPath) -> Iterator[str]:
    """Where most lines end otherwise, a CR may have been meant as part of a token."""
    ends = _LINE_END.findall(raw) if "\r" in raw else []
    usual = max(["\n", "\r\n", "\r"], key=Counter(ends).__getitem__)
    if line := next((line for line, end in enumerate(ends, 1) if end not in (usual, "\n")), 0):
        yield (
            f"{path}, line {line} has a carriage return (CR), unlike the usual line. It is read as the line's end, "
            "not as part of a token. If tokens hold CR, save the vocabulary as .json."
        )


def _second_column(tokens: list[str], path: StrPath) -> Iterator[str]:
    sample = tokens[:_SAMPLE_LINES]
    for pattern, expression in _TWO_COLUMNS.items():
        found = [match for match in map(pattern.fullmatch, sample) if match]
        if len({match[1] for match in found}) > max(len(sample) // 2, 1):  # distinct, unlike "class 1", "class 2"
            yield (
                f"{path} seems to have a count or an id beside each token, as in {found[0][0]!r:.60}. Each whole line "
                f"is read as a token. For the tokens alone: [{expression} for line in tp.read_texts({str(path)!r})]"
            )
            return


def _odd_lines(text: str, tokens: list[str], path: StrPath) -> Iterator[str]:
    distinct = set(tokens)
    if "" in distinct:
        yield f"{path}, line {tokens.index('') + 1} is blank. It takes an id, as the empty token."
    if padded := _TRAILING_SPACE.search(text):
        line = text.count("\n", 0, padded.start()) + 1
        yield f"{path}, line {line} ends with a space, which is kept as part of {tokens[line - 1]!r}."
    if len(tokens[-1]) > 1 and not tokens[-1].strip(" \t"):  # a single space is a usual character
        yield f"{path}, line {len(tokens)} holds only spaces. It takes an id, as a token."
    if len(distinct) < len(tokens):
        yield _describe_repeats(tokens, path)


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
    return "".join(f"{token}\n" for token in tokens)


def _as_json(tokens: TokensById) -> str:
    ids = {token: index for index, token in enumerate(tokens) if token is not None}
    has_repeats = len(ids) + tokens.count(None) < len(tokens)  # which only a list can hold
    return json.dumps(tokens if has_repeats else ids, ensure_ascii=False, indent=2) + "\n"
