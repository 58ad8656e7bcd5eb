"""Parallel text files, as for translation: line n of each belongs to row n."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenpipe.core.files import StrPath
from tokenpipe.core.storage.urls import StorageOptions, matching
from tokenpipe.readers.kinds import KINDS, open_file
from tokenpipe.readers.lines import LineFile
from tokenpipe.readers.paths import ending_of
from tokenpipe.readers.source import FileReader, ReadOptions, RowSource, TextSource


class Side(TextSource):
    """Its lines are those that `wc -l` counts. Crawled corpora have a stray CR inside some, on one side only."""

    def __iter__(self) -> Iterator[str]:
        pieces: list[str] = []
        has_newline = False
        for piece in self.lines(keep_cr=True):
            pieces.append(piece)
            if piece.endswith("\n"):
                yield "".join(pieces).rstrip("\r\n")
                pieces, has_newline = [], True
        yield from (line.rstrip("\r") for line in (["".join(pieces)] if has_newline and pieces else pieces))


@dataclass(frozen=True)
class ParallelRows(FileReader):
    path: Path  # of the first side
    sides: dict[str, Side]
    checksums: list[int]
    gives_rows = True

    def source(self) -> Side:
        return next(iter(self.sides.values()))

    def __iter__(self) -> Iterator[dict[str, str]]:
        try:
            for lines in zip(*self.sides.values(), strict=True):
                yield dict(zip(self.sides, lines, strict=True))
        except ValueError:
            _checked(self.sides)  # a file has changed, and this says how
            raise

    def locate(self, row: int) -> str:
        return f"{self.path}, line {row + 1}"

    def settings(self) -> Any:
        return ["parallel", list(self.sides), self.checksums]


def parallel_readers(
    patterns: Mapping[str, StrPath] | tuple[StrPath, ...], options: ReadOptions, storage_options: StorageOptions
) -> list[FileReader]:
    if isinstance(patterns, tuple) and len(patterns) == 2:
        patterns = dict(zip(["source", "target"], patterns, strict=True))
    if not isinstance(patterns, Mapping) or len(patterns) < 2:
        raise TypeError(
            'Parallel files are a pair, as in ("train.de", "train.en"), or a dict of two or more names and their '
            f'paths, not {patterns!r:.100}. To read files one after the other, pass a pattern, such as "data/*.csv".'
        )
    files = {name: matching(pattern, storage_options) for name, pattern in patterns.items()}
    if len(set(map(len, files.values()))) > 1:
        counts = " and ".join(f"{patterns[name]} matches {len(paths)}" for name, paths in files.items())
        raise ValueError(f"Each side needs the same number of files, but {counts}.")
    return [
        _checked({name: _side(path, options) for name, path in zip(files, paths, strict=True)})
        for paths in zip(*files.values(), strict=True)
    ]


def _side(path: Path, options: ReadOptions) -> Side:
    """Its ending is mostly a language's code, and .fa is then Persian and not FASTA."""
    has_fields = options.format is None and issubclass(KINDS.get(ending_of(path), LineFile), RowSource)
    source = open_file(path, options._replace(format=options.format or "txt"))
    if has_fields or type(source) is not LineFile:
        raise ValueError(
            f'Parallel files are plain text. If {path} has one text a line, pass format="txt". '
            'To read several files one after the other, pass a pattern, such as "data/*.jsonl".'
        )
    if not path.is_file():
        raise ValueError(f"{path} can be read only once, but the lines of parallel files are counted first. Save it.")
    return Side(path, source.options)


def _checked(sides: dict[str, Side]) -> ParallelRows:
    """One missing line shifts all rows after it, so the files are compared before any row is used."""
    counts, checksums = [], []
    for side in sides.values():
        count = checksum = 0
        for line in side:
            count, checksum = count + 1, zlib.crc32(line.encode() + b"\n", checksum)
        counts.append(count)
        checksums.append(checksum)
    if len(set(counts)) > 1:
        found = " and ".join(f"{side.path} has {n:,}" for side, n in zip(sides.values(), counts, strict=True))
        raise ValueError(
            f"Parallel files need the same number of lines, but {found}. Empty lines count, also at the end. "
            "Find the line that one file lacks: all rows after it would be wrong."
        )
    return ParallelRows(next(iter(sides.values())).path, sides, checksums)
