"""Word vectors in text files: GloVe, fastText (.vec) and word2vec. A line is a token and then its numbers.

Lines stay bytes, as published files have tokens that are not valid UTF-8, and tokens with every kind of blank.
"""

import codecs
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice, takewhile
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np

from tokenpipe.core.files import StrPath, damaged, open_bytes
from tokenpipe.core.storage.urls import as_path

_SAMPLE_LINES, _SAMPLE_BYTES = 100, 1 << 16
_HEADER = re.compile(rb"(\d{1,12}) (\d{1,6})")
_NUMBER = re.compile(rb"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_ENDS_WITH_COMPONENT = re.compile(rb" (-\d\.\d+|\d\.\d{3,})$")  # unlike the token "web 2.0"
_ALIGNMENT = re.compile(rb"(?<=\S) {2,}(?=[-+]?\.?\d)")  # a token that is only spaces keeps them
_ASIDE = re.compile(r"__MACOSX/|(^|/)(readme|licen[sc]e)[^/]*$", re.IGNORECASE)
_FORMATS = "Expected the text format of GloVe, fastText or word2vec; convert a .bin file to text."


def read_vectors(path: StrPath, tokens: Sequence[str | None], dim: int | None) -> tuple[np.ndarray, np.ndarray]:
    """A row for each token, and whether the file has it. Only the lines of these tokens are parsed."""
    file: IO[bytes]
    with ExitStack() as stack:
        if os.fspath(path).lower().endswith(".zip"):
            try:
                archive = stack.enter_context(ZipFile(stack.enter_context(as_path(path).open("rb"))))
                name = _member(archive, path, dim)
                path, file = f"{path}/{name}", stack.enter_context(archive.open(name))
            except (BadZipFile, RuntimeError) as error:  # the second for a password, or an unknown compression
                raise ValueError(f"{path} is not a .zip that can be read ({error}). Fetch it again.") from None
        else:
            file = stack.enter_context(open_bytes(path))
        return _read(_lines(file, path), path, tokens, dim)


def _member(archive: ZipFile, path: StrPath, dim: int | None) -> str:
    """GloVe's archives have a file for each size, such as glove.6B.100d.txt."""
    names = [name for name in archive.namelist() if name.lower().endswith((".txt", ".vec")) and not _ASIDE.search(name)]
    chosen = [name for name in names if len(names) == 1 or re.search(rf"(?<!\d){dim}d\b", name)]
    if len(chosen) != 1:
        advice = "Choose one by its size, as in dim=100, or unpack it." if names else _FORMATS
        raise ValueError(f"{path} has the files {names or archive.namelist()!r:.300}. {advice}")
    return chosen[0]


def _read(
    lines: Iterator[tuple[int, bytes]], path: StrPath, tokens: Sequence[str | None], dim: int | None
) -> tuple[np.ndarray, np.ndarray]:
    wanted = defaultdict(list)
    for index, token in enumerate(tokens):
        if token is not None:
            wanted[token.encode()].append(index)
    head = list(islice(lines, _SAMPLE_LINES))
    if len(head) == 1 and b"\r" in head[0][1]:
        raise ValueError(f"The lines of {path} end with a carriage return (CR) alone. Save it with LF or CRLF.")
    stated, size = _shape([line for _, line in head])
    if size == 0:
        raise ValueError(f"{path} holds no word vectors. {_FORMATS}")
    if dim not in (None, size):
        raise ValueError(f"The vectors in {path} have {size} numbers, and not dim={dim}.")

    matrix, found, count = np.zeros((len(tokens), size), np.float32), np.zeros(len(tokens), bool), 0
    for number, line in chain(head[stated is not None :], lines):
        name, _, numbers = line.partition(b" ")
        if (fields := line.count(b" ")) != size:
            name = line.rsplit(b" ", size)[0]
            numbers = line[len(name) + 1 :]
            if fields < size or _ENDS_WITH_COMPONENT.search(name):
                raise ValueError(f"{path}, line {number} has {fields} numbers after its token, not {size}. {_FORMATS}")
        if indices := wanted.pop(name, None):  # of a repeated token, the first vector counts
            matrix[indices], found[indices] = _vector(numbers, f"{path}, line {number}"), True
        count += 1
    if stated is not None and count < stated:
        raise ValueError(
            f"{path} has {count:,} vectors, but its first line says {stated:,}, so it is cut short. Fetch it again. "
            f'If you have shortened it, change that line to "{count} {size}".'
        )
    return matrix, found


def holds_vectors(path: StrPath) -> bool:
    """Whether the file starts with lines of a token and several numbers. It raises no error."""
    if not os.path.isfile(path):  # reading from a named pipe would take its lines away
        return False
    try:
        with open_bytes(path) as file:
            start = file.read(_SAMPLE_BYTES)
    except Exception:  # the reader of vocabularies says what is wrong
        return False
    lines = [line for line in map(_tidied, start.split(b"\n")[:_SAMPLE_LINES]) if line]
    stated, size = _shape(lines)
    lines = lines[stated is not None :]
    rows = [line for line in lines if _trailing_numbers(line) >= size and b"." in line.partition(b" ")[2]]
    return size >= 2 and 2 * len(rows) >= max(len(lines), 1)


def _lines(file: IO[bytes], path: StrPath) -> Iterator[tuple[int, bytes]]:
    """Those that are not blank, with their numbers."""
    number, raw = 0, b""
    try:
        for number, raw in enumerate(file, 1):
            if line := _tidied(raw.removeprefix(codecs.BOM_UTF8) if number == 1 else raw):
                yield number, line
    except Exception as error:  # every decompressor has error classes of its own
        raise damaged(path, f"line {number}", error) from error
    if not raw[-1:].isspace() and _ends_inside_number(raw):
        raise ValueError(f"{path} is cut short in the last number of line {number}. Fetch it again.")


def _ends_inside_number(line: bytes) -> bool:
    """Whether the last number has fewer decimals than the others, which all have as many."""
    decimals = [len(number.partition(b".")[2]) for number in _tidied(line).split(b" ")[1:]]
    return len(decimals) > 2 and len(set(decimals[:-1])) == 1 and decimals[0] > max(decimals[-1], 2)


def _tidied(line: bytes) -> bytes:
    line = line.rstrip().replace(b"\t", b" ")
    return _ALIGNMENT.sub(b" ", line) if b"  " in line else line


def _shape(lines: list[bytes]) -> tuple[int | None, int]:
    """How many vectors the header states, if there is one, and their size. A token may end with a number too."""
    header = _HEADER.fullmatch(lines[0]) if lines else None
    sizes = Counter(map(_trailing_numbers, lines[header is not None :]))
    usual = max(sorted(sizes), key=sizes.__getitem__, default=0)
    if header is None or (usual == 1 and int(header[2]) != 1):
        return None, usual
    return int(header[1]), int(header[2]) if usual or not sizes else 0


def _trailing_numbers(line: bytes) -> int:
    return sum(1 for _ in takewhile(_NUMBER.fullmatch, line.split(b" ")[:0:-1]))


def _vector(numbers: bytes, place: str) -> np.ndarray:
    try:
        vector = np.array(numbers.split(b" "), np.float64)
    except ValueError as error:
        raise ValueError(f"{place} has something that is not a number ({error!s:.80}). {_FORMATS}") from None
    if not (np.abs(vector) <= np.finfo(np.float32).max).all():
        raise ValueError(f"{place} has a number that is not finite.")
    return vector
