"""Files with one document a line. A span is read as blocks of bytes, with the same lines that `read_lines` gives."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import ClassVar

from tokenpipe.core.files import UTF8, damaged, is_utf8, open_bytes, undecodable
from tokenpipe.engines.numba.segments import MOST_BYTES
from tokenpipe.engines.numba.text import split_lines
from tokenpipe.inputs.texts import Text
from tokenpipe.readers.source import Span, TextSource

BLOCK_SIZE = 1 << 21


class LineFile(TextSource):
    accepted_options: ClassVar[tuple[str, ...]] = ("encoding", "document")
    splits_after_blank: ClassVar[bool] = False

    def __iter__(self) -> Iterator[str]:
        return (line.removesuffix("\n") for line in self.lines())

    def can_seek(self) -> bool:
        return is_utf8(self.path, self.encoding) and _is_uncompressed(self.path)

    def spans(self, size: int) -> list[Span]:
        if not self.can_seek():
            return super().spans(size)
        points = _split_points(self.path, size, self.splits_after_blank)
        return [Span(self, start, end=end, size=end - start) for start, end in pairwise(points)]

    def batches(self, span: Span) -> Iterator[Text]:
        if not is_utf8(self.path, self.encoding):
            yield from super().batches(span)
            return
        line = 1
        for block in read_blocks(self.path, span.start, span.end):
            try:
                batch, count = self._parse(block, line)
            except ValueError:
                line += self._lines_before(span)
                try:
                    batch, count = self._parse(block, line)  # fails again, now with the line's number in the file
                except UnicodeDecodeError as error:
                    raise undecodable(self.path, line + block.count(b"\n", 0, error.start), UTF8) from None
            yield batch
            line += count

    def locate(self, span: Span, row: int) -> str:
        return f"line {self._lines_before(span) + row + 1}"

    def _parse(self, block: bytes, first_line: int) -> tuple[Text, int]:
        """The block's documents, and its number of lines."""
        text = Text(split_lines(block))
        return text, len(text.rows)

    def _lines_before(self, span: Span) -> int:
        """This reads the file up to the span, so it is only for error messages."""
        if span.start == 0:
            return 0
        return sum(block.count(b"\n") for block in read_blocks(self.path, 0, span.start))


def _is_uncompressed(path: Path) -> bool:
    """Compression is detected from the file's first bytes as well as from its name."""
    with open_bytes(path, encoding=UTF8) as file, path.open("rb") as raw:
        return type(file) is type(raw) and type(getattr(file, "raw", None)) is type(raw.raw)


def _split_points(path: Path, step: int, after_blank: bool) -> list[int]:
    """Starts of lines about `step` bytes apart in an uncompressed file, with 0 first and the file's size last."""
    size, cuts = path.stat().st_size, [0]
    with path.open("rb") as file:
        while file.seek(cuts[-1] + step - 1) < size:
            while (line := file.readline(BLOCK_SIZE)) and not line.endswith(b"\n"):
                pass
            while after_blank and (line := file.readline()) and not line.isspace():
                pass
            cuts.append(file.tell())
    return cuts if cuts[-1] == size else [*cuts, size]


def read_blocks(path: Path, start: int, end: int | None) -> Iterator[bytes]:
    """Whole lines, each ending in `\\n`. They are not yet known to be UTF-8."""
    pending: list[bytes] = []
    for data in _read_bytes(path, start, end):
        cut = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1  # a last CR may be half of a CRLF
        if cut:
            yield normalize_newlines(b"".join([*pending, memoryview(data)[:cut]]))
            pending.clear()
        pending.append(data[cut:])
        if len(pending) > MOST_BYTES // BLOCK_SIZE + 2:
            raise ValueError(f"{path} has a line of more than 4 GiB, which is the limit for a document. Split it.")
    if rest := normalize_newlines(b"".join(pending)):
        yield rest if rest.endswith(b"\n") else rest + b"\n"


def _read_bytes(path: Path, start: int, end: int | None) -> Iterator[bytes]:
    at = start
    with open_bytes(path, encoding=UTF8) if end is None else path.open("rb") as file:
        try:
            if start:
                file.seek(start)
            while data := file.read(BLOCK_SIZE if end is None else min(BLOCK_SIZE, end - at)):
                yield data if at else data.removeprefix(BOM_UTF8)
                at += len(data)
        except Exception as error:  # every decompressor has error classes of its own
            raise damaged(path, f"byte {at}", error) from error


def normalize_newlines(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
