"""Open a file that may be compressed, so that a cut or damaged one never reads as whole."""

import bz2
import io
import lzma
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

COMPRESSIONS = (".gz", ".bgz", ".bz2", ".xz", ".zst")
_SIGNATURES = {
    "gz": re.compile(rb"\x1f\x8b"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),  # text may start with the first letters
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zst": re.compile(rb"\x28\xb5\x2f\xfd"),
}
_BGZIP_START = re.compile(rb"\x1f\x8b\x08\x04.{8}BC", re.DOTALL)
_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_BLOCK = 1 << 16


@contextmanager
def open_decompressed(path: Path) -> Iterator[Any]:
    """The ending tells the compression, or else the first bytes do."""
    with path.open("rb") as raw:
        head, kind = raw.peek(_BLOCK), path.suffix[1:]
        if kind not in _SIGNATURES:
            kind = next((name for name, signature in _SIGNATURES.items() if signature.match(head)), "")
        if _BGZIP_START.match(head) and raw.seekable():  # each of its blocks is a whole gzip file
            raw.seek(max(raw.seek(0, os.SEEK_END) - len(_BGZIP_END), 0))
            if raw.read() != _BGZIP_END:
                raise ValueError(f"{path} is cut short: it lacks bgzip's end marker. Fetch or write it again.")
            raw.seek(0)
        if not kind:
            yield raw
        elif kind in ("bz2", "xz"):
            yield io.BufferedReader(_Members(raw, kind), _BLOCK)
        else:
            from xopen import xopen  # a checkout that was never installed, as for tools/gpu_check.py, lacks it

            with xopen(raw, "rb", threads=0, format=kind) as file:  # threads=0: not through another program
                yield file


class _Members(io.RawIOBase):
    """Python's own readers take a later member that is damaged at its start for the end of the file."""

    def __init__(self, file: io.BufferedReader, kind: str) -> None:
        self._file, self._padding = file, b"\0" if kind == "xz" else b""
        self._new: Any = lzma.LZMADecompressor if kind == "xz" else bz2.BZ2Decompressor
        self._member = self._new()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._member.eof:
                data = self._member.unused_data
                while not (data := data.lstrip(self._padding)):
                    if not (data := self._file.read(_BLOCK)):
                        return 0
                self._member = self._new()
            elif self._member.needs_input and not (data := self._file.read(_BLOCK)):
                raise EOFError("it ends before its end marker")
            if found := self._member.decompress(data, len(buffer)):
                buffer[: len(found)] = found
                return len(found)
