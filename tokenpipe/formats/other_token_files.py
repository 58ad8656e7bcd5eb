"""The token files of Megatron, llm.c and nanoGPT. Each is described by a manifest like ours, which is never written.

Unlike ours, they hold the ids that part their documents. The manifest names those as "opens_with" and "ends_with".
"""

import struct
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tokenpipe.core.files import replacing
from tokenpipe.core.storage.urls import is_url
from tokenpipe.formats.token_files import broken, mapped

MEGATRON, LLM_C, NANO_GPT = "Megatron", "llm.c", "nanoGPT"
ADVICE = "Copy it again, or write it again."
_INDEX_HEADER = struct.Struct("<9sQBQQ")  # the magic, the version, the type, and the counts of sequences and of bounds
_INDEX_MAGIC = b"MMIDIDX\0\0"
_INDEX_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_LLM_C_TYPES = {(20240520, 1): "<u2", (20240801, 7): "<u4"}  # by the magic number and the version
_LLM_C_HEADER = 1024  # bytes
_SAMPLED_IDS = 1 << 24  # of all files together, when they are opened


def with_ending(path: Path, ending: str) -> Path:
    """From a .bin, an .idx or their prefix, which may have dots of its own."""
    return path.with_name((path.name[:-4] if path.suffix in (".bin", ".idx") else path.name) + ending)


def describe_files(
    paths: list[Path],
    vocab_size: int,
    opening: int | None,
    closing: int | None,
    markers: Mapping[int, str],
    dtype: np.dtype | None,
) -> dict[str, Any]:
    """Both ends of each file are checked here, and the rest on use.

    `opening` and `closing` are the tokenizer's ids, and `markers` its special tokens that could part documents.
    """
    bins = _bin_files(paths)
    shards = [_describe(path, vocab_size, dtype) for path in bins]
    if len(kinds := {(shard["format"], shard["dtype"]) for shard in shards}) > 1:
        raise ValueError(f"The files from {bins[0]} to {bins[-1]} are of different kinds: {sorted(kinds)}.")
    kind, count = shards[0]["format"], _SAMPLED_IDS // len(shards) // 2
    is_seen, last_ids = np.zeros(vocab_size, bool), set()
    for shard in shards:
        for start in sorted({0, max(shard["tokens"] - count, 0)}):
            ids = _read(shard, start, count)
            check_ids(ids, vocab_size, shard["path"])
            if kind == NANO_GPT and dtype is None and start == 0:
                _check_width(ids, shard["path"])
            shard["sample_crc32"] = zlib.crc32(ids.data, shard.get("sample_crc32", 0))
            is_seen[ids] = True
        last_ids.update(ids[-1:].tolist())
    seen = {token_id for token_id in [opening, closing, *markers] if token_id is not None and is_seen[token_id]}
    _check_parting(last_ids if kind == MEGATRON else seen, opening, closing, markers, bins[0])
    if kind == MEGATRON:
        opens_with, ends_with = _stored_ends(shards, opening, closing)
    elif opening in seen - {closing} or closing is None:
        opens_with, ends_with = opening, None
    else:  # where one id stands between the documents, as in GPT-2, it ends each, whichever way it was meant
        opens_with, ends_with = None, closing
    facts = {"vocab_size": vocab_size, "closing_id": closing, "opens_with": opens_with, "ends_with": ends_with}
    return {"format": kind, "dtype": shards[0]["dtype"], "shards": shards} | facts


def _check_parting(
    found: set[int], opening: int | None, closing: int | None, markers: Mapping[int, str], path: Path
) -> None:
    """A base model and its instruct model have one vocabulary, and often not one eos."""
    if not found & {opening, closing} and (others := sorted(found & markers.keys())):
        raise ValueError(
            f"The documents of {path} seem to end with {markers[others[0]]}, which is not this tokenizer's eos. Pass "
            f"the tokenizer that wrote them, or first set tok.eos_token = {markers[others[0]]!r}."
        )


def check_sizes(paths: list[Path], dtype: np.dtype | None) -> None:
    """What can be checked without the tokenizer."""
    for path in _bin_files(paths):
        if (shard := _describe(path, 1 << 16, dtype))["format"] == MEGATRON and not is_url(path):
            megatron_offsets(with_ending(path, ".idx"), shard)


def _bin_files(paths: list[Path]) -> list[Path]:
    return list(dict.fromkeys(p if p.suffix != ".idx" and p.is_file() else with_ending(p, ".bin") for p in paths))


def check_ids(ids: np.ndarray, vocab_size: int, path: Path) -> None:
    if len(ids) and (wrong := int(ids.max() if ids.min() >= 0 else ids.min())) not in range(vocab_size):
        advice = f"Pass the tokenizer that wrote it; this one has {vocab_size:,} tokens. For a bare .bin, check dtype=."
        raise broken(path, f"the id {wrong} is not in the vocabulary", advice)


def _check_width(ids: np.ndarray, path: Path) -> None:
    """Wider ids would pass for these, each followed by zeros."""
    if len(ids) >= 32 and ids.any() and not ids[1::2].any():
        wider = "int64" if ids.itemsize == 4 or not ids[2::4].any() else "uint32"
        raise ValueError(f'As {ids.dtype}, every second id of {path} is 0. Name its type, probably dtype="{wider}".')


def _describe(path: Path, vocab_size: int, given: np.dtype | None) -> dict[str, Any]:
    size, index = path.stat().st_size, with_ending(path, ".idx")
    with path.open("rb") as file:
        magic, version, tokens = struct.unpack("<iiI", file.read(12).ljust(12, b"\0"))
    if index.exists():
        dtype, tokens, documents = _describe_index(index)
        kind, start = MEGATRON, 0
    elif (magic, version) in _LLM_C_TYPES:
        kind, start, dtype, documents = LLM_C, _LLM_C_HEADER, np.dtype(_LLM_C_TYPES[magic, version]), 1
    elif path.suffix == ".bin":
        dtype = np.dtype("<u2" if vocab_size <= 1 << 16 else "<u4") if given is None else given
        kind, start, tokens, documents = NANO_GPT, 0, max(-(-size // dtype.itemsize), 1), 1
    else:
        raise ValueError(f"{path} is not a token file. Those are a folder from encode_files, or .bin files.")
    if given is not None and given != dtype:
        raise ValueError(f"{path} says that its ids are {dtype.name}, not {given.name}. Leave dtype out.")
    if size != start + tokens * dtype.itemsize:
        problem = f"it is cut short or too long: {tokens:,} ids of {dtype.name} do not make its {size:,} bytes"
        raise broken(path, problem, ADVICE)
    return {"format": kind, "path": path, "start": start, "dtype": dtype.str, "tokens": tokens, "documents": documents}


def _describe_index(path: Path) -> tuple[np.dtype, int, int]:
    """The type of the ids, their number, and that of the documents."""
    with path.open("rb") as file:
        magic, version, code, sequences, bounds = _INDEX_HEADER.unpack(file.read(34).ljust(34, b"\0"))
        if (magic, version) != (_INDEX_MAGIC, 1) or code not in _INDEX_TYPES or bounds == 0:
            raise broken(path, "it does not start as Megatron's index of integer ids does", ADVICE)
        if path.stat().st_size < _INDEX_HEADER.size + 12 * sequences + 8 * bounds:
            raise broken(path, "it is cut short", ADVICE)
        dtype, last = np.dtype(_INDEX_TYPES[code]), []
        for end, width in [(4 * sequences, 4), (12 * sequences, 8)]:  # the last sequence's length, and its first byte
            file.seek(_INDEX_HEADER.size + end - width)
            last.append(int.from_bytes(file.read(width), "little") if sequences else 0)
    return dtype, last[0] + last[1] // dtype.itemsize, bounds - 1


def megatron_offsets(index: Path, shard: dict[str, Any]) -> np.ndarray:
    """Where each document starts, and the last one ends. A document may consist of several sequences."""
    data = mapped(index, np.dtype("u1"))
    sequences, bounds = _INDEX_HEADER.unpack_from(data.data)[3:]
    starts = np.frombuffer(data.data, "<i8", sequences, _INDEX_HEADER.size + 4 * sequences)
    firsts = np.frombuffer(data.data, "<i8", bounds, _INDEX_HEADER.size + 12 * sequences)
    if firsts[0] == 0 and firsts[-1] == sequences and (firsts[1:] >= firsts[:-1]).all():
        offsets = np.append(starts // np.dtype(shard["dtype"]).itemsize, shard["tokens"])
        if offsets[0] == 0 and (offsets[1:] >= offsets[:-1]).all():
            return offsets[firsts]
    raise broken(index, "its sequences or documents do not follow each other", ADVICE)


def _stored_ends(shards: list[dict[str, Any]], opening: int | None, closing: int | None) -> list[int | None]:
    """Megatron adds the closing id only under --append-eod. The first and the last ids of the files tell."""
    samples = [(_read(shard, 0, 1), _read(shard, shard["tokens"] - 1, 1)) for shard in shards if shard["tokens"]]
    found: list[int | None] = []
    for side, token_id in enumerate([None if opening == closing else opening, closing]):
        if len(has_it := {bool(sample[side][0] == token_id) for sample in samples}) > 1:
            raise ValueError(
                f"Of the files from {shards[0]['path']} on, only some have the id {token_id} at their documents' ends. "
                "Open each kind by itself, and put them in a tp.Mixture."
            )
        found.append(token_id if True in has_it else None)
    return found


def _read(shard: dict[str, Any], start: int, count: int) -> np.ndarray:
    dtype = np.dtype(shard["dtype"])
    with shard["path"].open("rb") as file:
        file.seek(shard["start"] + start * dtype.itemsize)
        return np.frombuffer(file.read(count * dtype.itemsize), dtype)


def write_megatron(prefix: Path, vocab_size: int, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
    """From the ids and the documents' lengths of each batch. The index gets its name first: a lone .bin would open."""
    code = 8 if vocab_size < 65500 else 4  # as Megatron chooses
    dtype, parts = np.dtype(_INDEX_TYPES[code]), [np.zeros(0, np.int64)]
    with replacing(with_ending(prefix, ".bin")) as new_ids, replacing(with_ending(prefix, ".idx")) as new_index:
        with new_ids.open("wb") as file:
            for ids, lengths in batches:
                file.write(ids.astype(dtype).data)
                parts.append(lengths)
        lengths = np.concatenate(parts)
        if lengths.max(initial=0) >= 1 << 31:
            raise ValueError(f"A document has {lengths.max():,} tokens, which Megatron's index cannot hold. Split it.")
        with new_index.open("wb") as file:
            file.write(_INDEX_HEADER.pack(_INDEX_MAGIC, 1, code, len(lengths), len(lengths) + 1))
            file.write(lengths.astype("<i4").data)
            file.write(((lengths.cumsum() - lengths) * dtype.itemsize).astype("<i8").data)
            file.write(np.arange(len(lengths) + 1, dtype="<i8").data)
