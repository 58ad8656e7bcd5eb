"""A folder of token files: two .npy arrays a shard, and a manifest, which is written last."""

import json
import os
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from tokenpipe.core.files import read_json, replacing
from tokenpipe.formats.description import check_format

FORMAT = "tokenpipe-tokens"
VERSION = 1
MANIFEST = "manifest.json"
UNFINISHED = "unfinished.json"  # the job, until there is a manifest
LOCK = "unfinished.lock"  # held by the process that runs the job
ID_TYPES: dict[str, np.dtype] = {"uint8": np.dtype("u1"), "uint16": np.dtype("<u2"), "uint32": np.dtype("<u4")}
OFFSET_TYPE = np.dtype("<i8")
_CHECKSUM_BLOCK = 1 << 18
_SYNCED_AT_ONCE = 1 << 21  # ids


def closing_id_of(tokenizer: Any) -> int | None:
    """The id with which a language model's collator would end each document."""
    return next((id for id in [tokenizer.edge_id, tokenizer.eos_id, tokenizer.sep_id] if id is not None), None)


def smallest_type(vocab_size: int) -> str:
    return np.min_scalar_type(max(vocab_size - 1, 0)).name


def shard_paths(folder: Path, number: int) -> tuple[Path, Path]:
    """Of its ids and its offsets."""
    return folder / f"{number:05}.ids.npy", folder / f"{number:05}.offsets.npy"


def holds_shards(folder: Path) -> bool:
    return any(folder.glob("[0-9]*.offsets.npy"))


def write_shard(folder: Path, number: int, dtype: str, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
    """From the ids and offsets of each batch. The offsets get their name last, so they mark a whole shard."""
    ids_path, offsets_path = shard_paths(folder, number)
    with (
        replacing(offsets_path, tidy=False) as new_offsets,  # the job does that once, as it may write many thousands
        replacing(ids_path, tidy=False) as new_ids,
        new_offsets.open("wb") as offsets_file,
        new_ids.open("wb") as ids_file,
        ThreadPoolExecutor(1) as waiting,
    ):
        ids, offsets = _GrowingArray(ids_file, ID_TYPES[dtype]), _GrowingArray(offsets_file, OFFSET_TYPE)
        offsets.extend(np.zeros(1, np.int64))
        syncs = []
        for values, bounds in batches:
            offsets.extend(bounds[1:] + ids.size)
            ids.extend(values)
            if ids.size % _SYNCED_AT_ONCE < len(values):  # so that the disk works while the next ones are encoded
                syncs.append(waiting.submit(os.fsync, ids_file.fileno()))
        for sync in syncs:
            sync.result()  # the system reports a failed write only once
        ids.write_header()
        offsets.write_header()


class _GrowingArray:
    def __init__(self, file: IO[bytes], dtype: np.dtype) -> None:
        self.file, self.dtype, self.size = file, dtype, 0
        self.write_header()

    def extend(self, values: np.ndarray) -> None:
        self.file.write(values.astype(self.dtype, copy=False).data)
        self.size += len(values)

    def write_header(self) -> None:
        """NumPy pads a header so that its size does not depend on the length."""
        self.file.seek(0)
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": (self.size,)}
        np.lib.format.write_array_header_1_0(self.file, header)


def open_shard(folder: Path, number: int, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Its ids and offsets, memory-mapped."""
    ids_path, offsets_path = shard_paths(folder, number)
    ids = open_array(ids_path, ID_TYPES[dtype])
    return ids, open_offsets(offsets_path, len(ids))


def open_offsets(path: Path, tokens: int) -> np.ndarray:
    offsets = open_array(path, OFFSET_TYPE)
    if len(offsets) == 0 or offsets[0] != 0 or offsets[-1] != tokens:
        raise broken(path, f"its offsets do not run from 0 to {tokens}")
    return offsets


def describe_shard(folder: Path, number: int, dtype: str) -> dict[str, Any]:
    """Its entry in the manifest. This reads both files in full."""
    ids, offsets = open_shard(folder, number, dtype)
    ids_path, offsets_path = shard_paths(folder, number)
    return {
        "ids": ids_path.name,
        "offsets": offsets_path.name,
        "documents": len(offsets) - 1,
        "tokens": len(ids),
        "ids_crc32": _checksum(ids_path),
        "offsets_crc32": _checksum(offsets_path),
    }


def changed_files(folder: Path, number: int, entry: dict[str, Any]) -> list[str]:
    """The names of a shard's files that do not match the checksums in its entry."""
    checksums = entry.get("ids_crc32"), entry.get("offsets_crc32")
    if checksums == (None, None):
        raise ValueError(f"{folder} has no checksums, as an older tokenpipe wrote it. Encode into a new folder.")
    paths = shard_paths(folder, number)
    return [path.name for path, checksum in zip(paths, checksums, strict=True) if _checksum(path) != checksum]


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_CHECKSUM_BLOCK):
            checksum = zlib.crc32(block, checksum)
    return checksum


def open_array(path: Path, dtype: np.dtype) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except FileNotFoundError:
        raise broken(path, "it is missing") from None
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
        raise broken(path, str(error)) from None
    if array.dtype != dtype or array.ndim != 1:
        raise broken(path, f"it is not a flat array of {dtype.name}")
    return np.asarray(array)


def mapped(path: Path, dtype: np.dtype, start: int = 0) -> np.ndarray:
    """A file of bare numbers from the byte `start` on. The system cannot map an empty one."""
    return np.asarray(np.memmap(path, dtype, "r", start)) if path.stat().st_size > start else np.zeros(0, dtype)


def broken(path: Path, problem: str, advice: str = "Copy the folder again, or encode into a new one.") -> ValueError:
    return ValueError(f"{path} is damaged ({problem}). {advice}")


def write_json(path: Path, data: dict[str, Any]) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(data, indent=1) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.exists() and (folder / UNFINISHED).exists():
        raise ValueError(f"{folder} is unfinished. Run the command that began it again, and it will go on from there.")
    manifest = read_json(path)
    check_format(manifest, FORMAT, VERSION, path, "a manifest of token files")
    kinds = {"fingerprint": str, "vocab_size": int, "dtype": str, "documents": int, "tokens": int, "shards": list}
    for name, kind in kinds.items():
        if type(manifest.get(name)) is not kind:
            raise broken(path, f'its "{name}" is missing or of the wrong type')
    if type(manifest.get("closing_id")) not in (int, type(None)):
        raise broken(path, 'its "closing_id" is not a number')
    if manifest["dtype"] not in ID_TYPES:
        raise broken(path, f'its "dtype" is none of {", ".join(ID_TYPES)}')
    for name in ["documents", "tokens"]:
        counts: list[Any] = [shard.get(name) if isinstance(shard, dict) else None for shard in manifest["shards"]]
        if not all(type(count) is int for count in counts) or sum(counts) != manifest[name]:
            raise broken(path, f"the {name} of its shards do not add up")
    return manifest
