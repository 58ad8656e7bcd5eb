"""Files with one document a line. A span is read as blocks of bytes, with the same lines that `read_lines` gives."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import pairwise
from pathlib import Path
from typing import ClassVar, TypeVar, cast

from tokenpipe.core.files import UTF8, damaged, is_utf8, open_bytes, undecodable
from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.segments import MOST_BYTES
from tokenpipe.engines.numba.text import split_lines
from tokenpipe.engines.numba.threads import one_ahead
from tokenpipe.inputs.texts import Text
from tokenpipe.readers.source import Span, TextSource

Bytes = TypeVar("Bytes", bytes, bytearray)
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
            return super().batches(span)
        return one_ahead(self._parsed_blocks(span), span.size)

    def _parsed_blocks(self, span: Span) -> Iterator[Text]:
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

    def _parse(self, block: bytearray, first_line: int) -> tuple[Text, int]:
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


def read_blocks(path: Path, start: int, end: int | None) -> Iterator[bytearray]:
    """Whole lines, each ending in `\\n`, and then SLACK zeros for the kernels. They are not yet known to be UTF-8."""
    rest, at = bytearray(), start
    with open_bytes(path, encoding=UTF8) if end is None else path.open("rb") as file:
        while True:
            size = max(BLOCK_SIZE, min(len(rest), MOST_BYTES - len(rest)))  # so that a long line is copied few times
            size = size if end is None else min(size, end - at)
            block = bytearray(len(rest) + size + SLACK)
            block[: len(rest)] = rest
            try:
                if at == start > 0:
                    file.seek(start)
                count = cast(BufferedIOBase, file).readinto(memoryview(block)[len(rest) : -SLACK])
            except Exception as error:  # every decompressor has error classes of its own
                raise damaged(path, f"byte {at}", error) from error
            del block[len(rest) + count :]
            if at == 0 and block.startswith(BOM_UTF8):
                del block[: len(BOM_UTF8)]
            if count == 0:
                break
            cut = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1  # a last CR may be half of a CRLF
            rest, at = block[cut:] if cut else block, at + count
            if len(rest) > MOST_BYTES:
                raise ValueError(f"{path} has a line of more than 4 GiB, which is the limit for a document. Split it.")
            if cut:
                block[cut:] = bytes(SLACK)
                yield normalize_newlines(block)
    if block:
        yield normalize_newlines(block.removesuffix(b"\r") + b"\n" + bytes(SLACK))


def normalize_newlines(block: Bytes) -> Bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
