"""From any source to documents on disk. Token files are used as they lie if they can be; all else is encoded once."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tokenpipe.collate import Collator
from tokenpipe.collate.collator import samples_subwords
from tokenpipe.core.progress import progress_bar
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.validation import validate_offsets
from tokenpipe.data.packed.digests import behaviour, digest
from tokenpipe.data.packed.documents import (
    Arrays,
    Documents,
    check_writer,
    finish_block,
    only_adds_ends,
    stored_documents,
    with_ends,
    without_masking,
)
from tokenpipe.data.sources import checked_rows, file_readers, is_from_datasets, names_files, names_token_files
from tokenpipe.data.tokens import TokenDataset
from tokenpipe.formats.token_files import ID_TYPES, smallest_type
from tokenpipe.layout.draws import keys_from
from tokenpipe.layout.packing import packed_length
from tokenpipe.readers import read_rows
from tokenpipe.readers.cache import CachedArrays, cache_path
from tokenpipe.readers.json_files import JsonFile, JsonLinesFile
from tokenpipe.readers.parquet import ParquetFile
from tokenpipe.readers.source import FileReader
from tokenpipe.tokenizers.fingerprint import fingerprint

_VERSION = 1  # of what is cached. Raise it when the same collator comes to make other documents
_BLOCK_TOKENS = 1 << 18
_REFUSED = 1 << 62  # as the size of a row that the collator found too long
_NOT_OF_DOCUMENTS = {"attention", "pack", "max_length", "rank", "inherited_rank", *vars(torch.nn.Module())}


class Corpus(NamedTuple):
    name: str
    documents: Documents
    key: Path  # which changes with the documents. If they are cached, it is their folder
    cached: CachedArrays | None = None
    too_long: np.ndarray = np.zeros(0, np.int64)  # the numbers of the rows that cannot be split and do not fit

    def row_bounds(self) -> Iterable[np.ndarray]:
        """As `RunningText.bounds`, for the source's own rows."""
        return self.documents.ids.bounds() if self.cached is None else [self.cached["row_offsets"]]


class _Input(NamedTuple):
    name: str
    files: list[Path]
    identity: Any  # besides the files
    parts: list[Any]  # each has rows


def open_corpus(collator: Collator, drops: bool, seed: int, source: Any, **how: Any) -> Corpus:
    """`how` are the options of `read_texts`. `seed` is for the draws of a user's own objective."""
    if set(how) <= {"storage_options"} and names_token_files(source, **how):
        source, how = TokenDataset(source, tokenizer=collator.tokenizer, **how), {}
    found = _input(source, how)
    if isinstance(source, TokenDataset):
        check_writer(source, collator)
        documents = with_ends(collator, source) if only_adds_ends(collator) and source._length is None else None
        if documents is not None:
            ends = documents.ids.opening, documents.ids.closing, documents.separators
            return Corpus(found.name, documents, cache_path("documents", found.files, digest([found.identity, ends])))
    elif samples_subwords(collator) and not isinstance(source, Ragged):
        raise ValueError(
            "A PackedDataset encodes its texts once, so it cannot sample subwords as dropout= and alpha= ask. "
            "To sample in each pass, use tp.TextStream. For the plain subwords, call tok.eval() first."
        )
    key = cache_path("documents", found.files, digest([_VERSION, found.identity, _settings(collator, seed)]))
    cached = CachedArrays(key, found.name, partial(_encode, without_masking(collator), found, seed, key))
    about, length = cached.about, packed_length(collator.layout())
    documents = stored_documents(cached, {key: tuple(kind) for key, kind in about["kinds"].items()}, about["whole"])
    if about["labels_are_ids"]:
        del documents.values["labels"]
    too_long = np.flatnonzero(cached["whole_sizes"] > length) if about["longest_whole"] > length else np.zeros(0, int)
    if len(too_long) and not drops:
        sizes = [size if size < _REFUSED else "too many" for size in cached["whole_sizes"][too_long[:5]].tolist()]
        places = [
            f"{_locate(found, about, row)} ({size} tokens)" for row, size in zip(too_long.tolist(), sizes, strict=False)
        ]
        raise ValueError(
            f"{len(too_long):,} row(s) have more tokens than max_length={length}, and cannot be split: "
            f"{'; '.join(places)}{'; and more' * (len(too_long) > 5)}. Raise max_length, leave them out with "
            'on_too_long="drop", or let the collator cut them with truncation="right" or "left".'
        )
    return Corpus(found.name, documents, key, cached, too_long)


def _input(source: Any, how: dict[str, Any]) -> _Input:
    if (readers := file_readers(source, **how)) is not None:
        readers = _as_rows(readers) if names_files(source, how.get("format")) else readers
        name = str(readers[0].path) + (f" and {len(readers) - 1} more" if len(readers) > 1 else "")
        return _Input(name, [reader.path for reader in readers], [reader.settings() for reader in readers], readers)
    if isinstance(source, TokenDataset):
        files = [] if source._is_ours() else [shard["path"] for shard in source._manifest["shards"]]
        identity = [str(source._folder), source._manifest.get("sources"), source._checksum(), source._length]
        return _Input(str(source._folder), files, identity, [source])
    if isinstance(source, Ragged):
        source = validate_offsets(source).to(torch.device("cpu"))
        identity = [source.values, source.offsets]
    elif is_from_datasets(source, "Dataset"):
        identity = [source._fingerprint, source.format["columns"]]  # it has no public name
    else:
        rows = checked_rows(source)
        identity = source = list(rows() if callable(rows) and not isinstance(rows, Iterable) else rows)
    return _Input(f"{type(source).__name__} of {len(source):,} rows", [], identity, [source])


def _as_rows(readers: list[Any]) -> list[FileReader]:
    """If the files' records are not one text each, as conversations are not, the collator gets their fields."""
    first = readers[0]
    if not isinstance(first.source(), JsonFile | JsonLinesFile | ParquetFile) or not first.path.is_file():
        return readers  # a table may lack a header
    with suppress(ValueError):
        next(iter(first), None)
        return readers
    with suppress(ValueError, TypeError):  # then the error is that of reading texts
        rows: list[Any] = [
            read_rows(each.path, each.field, encoding=each.encoding, format=each.format) for each in readers
        ]
        next(iter(rows[0]))
        return rows
    return readers


def _settings(collator: Collator, seed: int) -> list[Any]:
    """All that the documents depend on. Uncut ones serve any `max_length`."""
    layout, tokenizer = collator.layout(), collator.tokenizer
    if layout.options.truncation == "none":
        layout = layout._replace(options=layout.options._replace(max_length=None))
    own = {name: value for name, value in collator.__getstate__().items() if name not in _NOT_OF_DOCUMENTS}
    own |= {name: module for name, module in collator.named_children() if module is not tokenizer}
    own |= dict(collator.named_buffers(recurse=False))
    classes: list[Any] = []
    for kind in type(collator).__mro__[: type(collator).__mro__.index(Collator)]:
        classes.append(kind.__qualname__)
        if not kind.__module__.startswith("tokenpipe."):
            classes += [seed, collator.training, behaviour(kind, kind.__module__, set())]
    options = tokenizer.row_encoder.spec.options.to_plain()
    return [classes, own, repr(layout), fingerprint(tokenizer), options, getattr(tokenizer, "chat_template", None)]


def _encode(collator: Collator, found: _Input, seed: int, key: Path, about: dict[str, Any]) -> Iterator[Arrays]:
    about |= {"kinds": None, "whole": False, "longest_whole": 0, "labels_are_ids": True, "first_rows": []}
    id_type, count, tokens, size = ID_TYPES[smallest_type(collator.tokenizer.vocab_size)], 0, 0, 16
    yield {"offsets": np.zeros(1, np.int64), "row_offsets": np.zeros(1, np.int64)}
    total = None if found.files else sum(map(len, found.parts))
    with progress_bar(desc=f"Encoding {found.name} into {key}", total=total, unit=" rows", disable=False) as bar:
        for part in found.parts:
            about["first_rows"].append(count)
            take = _taker(part)
            while len(block := take(size)):
                before, rows = tokens, len(block)
                for arrays in _finished(collator, block, seed, about, count, partial(_locate, found, about)):
                    for name in "offsets", "row_offsets":
                        arrays[name] = arrays[name][1:] + tokens
                    tokens += len(arrays["input_ids"])
                    yield arrays | {"input_ids": arrays["input_ids"].astype(id_type)}
                count, size = count + rows, min(2 * size, rows * _BLOCK_TOKENS // (tokens - before + 1) + 1)
                bar.update(rows)
    if about["kinds"] is None or not (tokens or about["longest_whole"]):
        raise ValueError(
            f"{found.name} has no tokens to pack."
            if not about["longest_whole"]
            else f"All rows of {found.name} are too long. Raise max_length."
        )
    about["labels_are_ids"] &= collator.causal and about["kinds"].get("labels", [""])[0] == "int64"


def _taker(rows: Any) -> Callable[[int], Any]:
    """A function that gives the next so many rows."""
    if not isinstance(rows, Ragged):
        remaining = iter(rows)
        return lambda count: list(islice(remaining, count))
    taken = 0

    def take(count: int) -> Ragged:
        nonlocal taken
        start, taken = taken, min(taken + count, len(rows))
        return _slice(rows, start, taken)

    return take


def _slice(rows: Any, start: int, end: int) -> Any:
    if not isinstance(rows, Ragged):
        return rows[start:end]
    offsets = rows.offsets[start : end + 1]
    return Ragged(rows.values[offsets[0] : offsets[-1]], offsets - offsets[0])


def _finished(
    collator: Collator, block: Any, seed: int, about: dict[str, Any], first: int, locate: Callable[[int], str]
) -> Iterator[Arrays]:
    """A row that the collator refuses as too long is stored empty, so that the others can be found too."""
    waiting = [(0, len(block))]
    while waiting:
        start, end = waiting.pop()
        try:
            with keys_from(seed):
                rows, arrays, kinds = finish_block(collator, _slice(block, start, end))
        except (TypeError, ValueError) as error:
            if (row := vars(error).get("row")) is None:  # see core/errors.py
                raise
            if "max_length=" not in (problem := vars(error)["problem"]):
                raise type(error)(locate(first + start + row) + problem) from None
            if end - start > 1:
                ranges = [(start + row + 1, end), (start + row, start + row + 1), (start, start + row)]
                waiting += [(low, high) for low, high in ranges if low < high]
                continue
            about["longest_whole"], none = _REFUSED, np.zeros(2, np.int64)
            yield {"input_ids": none[:0], "offsets": none, "row_offsets": none, "whole_sizes": np.array([_REFUSED])}
            continue
        if about["kinds"] not in (None, kinds):
            raise ValueError(f"From about {locate(first + start)} on, the rows have other fields. Give all one form.")
        arrays["whole_sizes"] = longest = np.zeros(end - start, np.int64)  # of the documents that each row makes
        if rows.whole is not None:
            sources = rows.per_row["row_index"].cpu().numpy() if "row_index" in rows.per_row else np.arange(end - start)
            np.maximum.at(longest, sources, np.diff(arrays["offsets"]) * rows.whole.cpu().numpy())
        about["kinds"], about["whole"] = kinds, about["whole"] or rows.whole is not None
        about["longest_whole"] = max(about["longest_whole"], int(arrays["whole_sizes"].max()))
        about["labels_are_ids"] &= "labels" in arrays and not arrays["labels"].any()
        yield arrays


def _locate(found: _Input, about: dict[str, Any], row: int) -> str:
    number = bisect_right(about["first_rows"], row) - 1
    if isinstance(part := found.parts[number], FileReader):
        return part.locate(row - about["first_rows"][number])
    return f"Row {row} of the {found.name}" if not isinstance(part, TokenDataset) else f"{found.name}, document {row}"
