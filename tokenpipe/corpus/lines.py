"""The lines of `files.read_lines`, a block at a time and as bytes, from any span of a file."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from xopen import xopen

from tokenpipe.files import damaged
from tokenpipe.ops.cpu.rows import SLACK, ArrayRagged
from tokenpipe.tokenizers.rows import Text

BLOCK_SIZE = 1 << 19


def is_plain(path: Path) -> bool:
    """Whether it is not compressed. As everywhere, its first bytes count as well as its name."""
    with xopen(path, "rb", threads=0) as file, path.open("rb") as raw:
        return type(file) is type(raw) and type(getattr(file, "raw", None)) is type(raw.raw)


def line_starts(path: Path, step: int) -> list[int]:
    """Where to cut a plain file, about every `step` bytes, with 0 first and its size last."""
    size, cuts = path.stat().st_size, [0]
    with path.open("rb") as file:
        while file.seek(cuts[-1] + step - 1) < size:
            while (line := file.readline(BLOCK_SIZE)) and not line.endswith(b"\n"):
                pass
            cuts.append(file.tell())
    return cuts if cuts[-1] == size else [*cuts, size]


def read_blocks(path: Path, start: int, end: int | None) -> Iterator[bytes]:
    """Whole lines, each ending in `\\n`. They are not yet known to be UTF-8."""
    pending: list[bytes] = []
    for data in _read(path, start, end):
        cut = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1  # a last CR may be half of a CRLF
        if cut:
            yield _unified(b"".join([*pending, memoryview(data)[:cut]]))
            pending.clear()
        pending.append(data[cut:])
    if rest := _unified(b"".join(pending)):
        yield rest if rest.endswith(b"\n") else rest + b"\n"


def text_of(block: bytes) -> Text:
    """Ready for the kernels, or a UnicodeDecodeError. `admit` would cost as much again, in copies and checks."""
    if not block.isascii():
        block.decode()
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    offsets = np.concatenate([[0], ends - np.arange(len(ends))])
    values = bytearray().join([block.replace(b"\n", b""), bytes(SLACK)])
    return Text(ArrayRagged(np.frombuffer(values, np.uint8), offsets))


def _read(path: Path, start: int, end: int | None) -> Iterator[bytes]:
    at = start
    with xopen(path, "rb", threads=0) if end is None else path.open("rb") as file:
        try:
            if start:
                file.seek(start)
            while data := file.read(BLOCK_SIZE if end is None else min(BLOCK_SIZE, end - at)):
                yield data if at else data.removeprefix(BOM_UTF8)
                at += len(data)
        except Exception as error:  # every decompressor has error classes of its own
            raise damaged(path, f"byte {at}", error) from error


def _unified(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
