"""The table of file kinds: a file's ending decides which `Source` reads it."""

import os
from collections.abc import Sequence
from pathlib import Path
from stat import S_ISREG
from typing import Any

from tokenpipe.readers.cells import CellFile
from tokenpipe.readers.fields import check_field
from tokenpipe.readers.json_files import JsonFile, JsonLinesFile
from tokenpipe.readers.lines import LineFile
from tokenpipe.readers.parquet import ParquetFile
from tokenpipe.readers.paths import Paths, ending_of, list_paths
from tokenpipe.readers.sequences import SequenceFile
from tokenpipe.readers.source import ReadOptions, Source, TextSource
from tokenpipe.readers.tables import TableFile

# The kinds that `read_texts` and `TextStream` take.
TEXT_KINDS: dict[str, type[TextSource]] = {
    ".txt": LineFile,
    ".json": JsonFile,
    ".jsonl": JsonLinesFile,
    ".ndjson": JsonLinesFile,
    ".csv": TableFile,
    ".tsv": TableFile,
    ".parquet": ParquetFile,
}
KINDS: dict[str, type[Source]] = {
    **TEXT_KINDS,
    **dict.fromkeys([".fa", ".fasta", ".fna", ".ffn", ".faa", ".fas", ".fq", ".fastq"], SequenceFile),
    ".h5ad": CellFile,
}


def open_sources(files: Paths, options: ReadOptions, family: type) -> list[Source]:
    """One source for each file, checked against the options and against the class of the tokenizer."""
    paths = list_paths(files)
    if not paths:
        raise ValueError("There are no files. If they come from a pattern, it matches none.")
    sources = [_open_source(Path(os.path.abspath(path)), options) for path in paths]
    for source in sources:
        source.check_family(family)
    return sources


def _open_source(path: Path, options: ReadOptions) -> Source:
    if not S_ISREG(path.stat().st_mode):
        raise ValueError(f"{path} is not a regular file. For a folder, name the files in it, as in {path / '*.txt'}.")
    kind = KINDS.get(ending_of(path))
    accepted = ("field",) if kind is None else kind.accepted_options
    refused = {name for name, value in options._asdict().items() if value is not None and name not in accepted}
    if "field" in refused:
        raise ValueError(f"{path} has no fields, so none is {options.field!r}. Leave field out.")
    if refused:
        raise ValueError(f"layer and genes are for .h5ad files, and {path} is none. Leave them out.")
    if kind is None:
        raise ValueError(
            f"{path}: cannot tell the format. Give the file one of the endings .txt, .json, .jsonl, .csv, .tsv, "
            ".parquet, .fasta, .fastq or .h5ad, followed by that of its compression, if any."
        )
    check_field(options.field)
    return kind(path, options)


def has_text_ending(path: Path) -> bool:
    return ending_of(path) in TEXT_KINDS


def are_paths(items: Sequence[Any]) -> bool:
    """Whether a list that is not empty holds the paths of text files, rather than documents.

    It does if the first file exists, so that one misspelled path does not turn them all into documents.
    """
    first = items[0]
    exists = isinstance(first, str | os.PathLike) and has_text_ending(Path(first)) and os.path.isfile(first)
    return exists or all(map(_looks_like_path, items))


def _looks_like_path(item: Any) -> bool:
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    return has_text_ending(Path(item)) or os.path.isfile(item)
