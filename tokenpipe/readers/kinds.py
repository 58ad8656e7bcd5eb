"""The table of file kinds: a file's ending, or `format`, decides which `Source` reads it."""

import os
from collections.abc import Sequence
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import Any

from tokenpipe.core.checks import check_choice
from tokenpipe.core.files import codec_name
from tokenpipe.core.storage.urls import StorageOptions, is_url
from tokenpipe.readers.cells import CellFile, with_cell_options
from tokenpipe.readers.conll import ConllFile, ConlluFile
from tokenpipe.readers.fields import check_field
from tokenpipe.readers.json_files import JsonFile, JsonLinesFile
from tokenpipe.readers.lines import LineFile
from tokenpipe.readers.matrices.opening import is_store
from tokenpipe.readers.parquet import ParquetFile
from tokenpipe.readers.paths import Paths, ending_of, list_paths
from tokenpipe.readers.prose import ParagraphFile, WholeFile
from tokenpipe.readers.sequences import SequenceFile
from tokenpipe.readers.source import ReadOptions, Source, TextSource
from tokenpipe.readers.tables import CsvFile, TsvFile

KINDS: dict[str, type[Source]] = {
    ".txt": LineFile,
    ".json": JsonFile,
    ".jsonl": JsonLinesFile,
    ".ndjson": JsonLinesFile,
    ".csv": CsvFile,
    ".tsv": TsvFile,
    ".parquet": ParquetFile,
    **dict.fromkeys([".conll", ".iob", ".iob2", ".bio", ".bmes"], ConllFile),
    ".conllu": ConlluFile,
    **dict.fromkeys([".fasta", ".fa", ".fna", ".ffn", ".faa", ".fas", ".fastq", ".fq"], SequenceFile),
    **dict.fromkeys([".h5ad", ".h5", ".loom", ".mtx", ".zarr"], CellFile),
}
_DOCUMENTS: dict[str, type[Source]] = {"line": LineFile, "paragraph": ParagraphFile, "file": WholeFile}
_USUAL_FORMATS = "txt", "json", "jsonl", "csv", "tsv", "parquet", "conll", "conllu", "fasta", "fastq", "h5ad"


def open_sources(
    files: Paths, options: ReadOptions, family: type, storage_options: StorageOptions = None
) -> list[Source]:
    """One source for each file, checked against the options and against the class of the tokenizer."""
    paths = [path if is_url(path) else Path(os.path.abspath(path)) for path in list_paths(files, storage_options)]
    if not paths:
        raise ValueError("There are no files. If they come from a pattern, it matches none.")
    for path in paths:
        if not S_ISREG(path.stat().st_mode) and _kind_of(path, None) is not CellFile:
            raise ValueError(
                f"{path} is not a regular file. For a folder, name the files in it, as in {path / '*.txt'}."
            )
    sources = [open_file(path, options) for path in paths]
    for source in sources:
        source.check_family(family)
    return with_cell_options(sources)


def open_file(path: Path, options: ReadOptions) -> Source:
    """Nothing is read yet. But a mistyped name or option fails here, and not later in a worker."""
    check_field(options.field)
    if S_ISDIR(path.stat().st_mode) and _kind_of(path, None) is not CellFile:
        raise ValueError(f"{path} is a folder. Name the files in it, as in {path / '*.txt'}.")
    kind = _kind_of(path, options.format)
    given = {name for name, value in options._asdict().items() if value is not None}
    refused = given - accepted_options(path, options.format)
    if "field" in refused:
        raise ValueError(f"{path} has no fields, so none is {options.field!r}. Leave field out.")
    if "document" in refused:
        raise ValueError(f"{path} is not plain text: each of its records is a document. Leave document out.")
    if "encoding" in refused:
        raise ValueError(f"{path} is not a text file, so it has no encoding to choose. Leave encoding out.")
    if refused:
        raise ValueError(f"layer, genes, where and exclude are for cells, and {path} holds none. Leave them out.")
    if kind is None:
        raise ValueError(
            f'{path}: cannot tell the format from its ending. Name it, as in format="txt" for plain text. '
            f"The formats are {', '.join(_USUAL_FORMATS)}."
        )
    if is_url(path) and not issubclass(kind, TextSource):
        raise ValueError(f"{path} is a matrix, which is read only from a local file. Download it first.")
    if options.document is not None:
        check_choice("document", options.document, list(_DOCUMENTS))
        kind = _DOCUMENTS[options.document]
    return kind(path, options if options.encoding is None else options._replace(encoding=codec_name(options.encoding)))


def accepted_options(path: Path, format: str | None) -> set[str]:
    kind = _kind_of(path, format)
    return {"format", *(("field", "encoding", "document") if kind is None else kind.accepted_options)}


def _kind_of(path: Path, format: str | None) -> type[Source] | None:
    if format is None:
        return CellFile if not is_url(path) and is_store(path) else KINDS.get(ending_of(path))
    name = str(format).lower().removeprefix(".").replace("-", "")
    if (kind := KINDS.get(".txt" if name == "text" else f".{name}")) is None:
        raise ValueError(f"There is no format {format!r}. The formats are {', '.join(_USUAL_FORMATS)}.")
    return kind


def has_text_ending(path: Path) -> bool:
    return issubclass(KINDS.get(ending_of(path), Source), TextSource)


def are_paths(items: Sequence[Any], any_ending: bool = False) -> bool:
    """Whether a list that is not empty holds the paths of text files, rather than documents.

    It does if the first file exists, so that one misspelled path does not turn them all into documents.
    """
    first = items[0]
    exists = (
        isinstance(first, str | os.PathLike) and (any_ending or has_text_ending(Path(first))) and os.path.isfile(first)
    )
    return exists or all(map(_looks_like_path, items))


def _looks_like_path(item: Any) -> bool:
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    is_in_store = is_url(item) and not item.startswith(("http", "ftp"))  # a web address may well be a document
    return is_in_store or has_text_ending(Path(item)) or os.path.isfile(item)
