"""Vocabulary files, to and from plain data."""

import json
import re
import warnings
from pathlib import Path
from typing import Any

from tokenpipe.core.files import StrPath, read_json, read_lines, replacing
from tokenpipe.vocab.pickles import StandIn, read_pickle
from tokenpipe.vocab.tokens import TokensById

_TRAILING_SPACE = re.compile(r"\S[ \t]+$", re.MULTILINE)


def read_vocab(path: StrPath) -> tuple[Any, Any]:
    """A file's tokens (a list or a mapping) and its default index, both still unchecked."""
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
    text = "".join(read_lines(path, unpack=False)).rstrip("\n")
    if not text:
        raise ValueError(f"{path} is empty. A vocabulary in a .txt file has one token on each line.")
    tokens = text.split("\n")  # not splitlines(): U+2028 and its kin can be tokens
    distinct = set(tokens)
    if "" in distinct:
        line = tokens.index("") + 1
        warnings.warn(f"{path}, line {line} is blank. It takes an id, as the empty token.", stacklevel=4)
    if padded := _TRAILING_SPACE.search(text):
        line = text.count("\n", 0, padded.start()) + 1
        message = f"{path}, line {line} ends with a space, which is kept as part of {tokens[line - 1]!r}."
        warnings.warn(message, stacklevel=4)
    if len(tokens[-1]) > 1 and not tokens[-1].strip(" \t"):  # a single space is a usual character
        warnings.warn(f"{path}, line {len(tokens)} holds only spaces. It takes an id, as a token.", stacklevel=4)
    if len(distinct) < len(tokens):
        warnings.warn(_describe_repeats(tokens, path), stacklevel=4)
    return tokens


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
