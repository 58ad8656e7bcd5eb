"""Where indexes and copies of data files are kept: in the user's cache, since data is often in read-only folders."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tokenpipe.core.files import read_json
from tokenpipe.core.storage.cache import cache_folder, make_private
from tokenpipe.formats.token_files import broken, mapped, write_json

ABOUT = "about.json"


def cache_path(folder: str, files: Sequence[Path], part: str = "") -> Path:
    """A path without an ending, which changes when one of the files does."""
    versions = "".join(repr(_version(path)) for path in files)
    return cache_folder() / folder / hashlib.sha256((versions + part).encode()).hexdigest()[:32]


def _version(path: Path) -> tuple[Path, int, int, int]:
    status = path.stat()
    return path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def lock_of(path: Path) -> filelock.BaseFileLock:
    """One process makes an entry, and the others wait for it. The system releases the lock of one that is killed."""
    try:
        make_private(path.parent)
    except OSError as error:
        advice = "Set XDG_CACHE_HOME to a folder in which tokenpipe may write its cache"
        raise OSError(error.errno, f"{error.strerror}: {path.parent}. {advice}.") from None
    return filelock.FileLock(f"{path}.lock")


class CachedArrays(Mapping[str, np.ndarray]):
    """Flat arrays that are made once, and then memory-mapped. `make` gives parts of them, which are put end to end.

    It may add plain data to the dict that it gets, which is kept as `about`.
    """

    def __init__(self, folder: Path, name: str, make: Callable[[dict[str, Any]], Iterable[dict[str, Any]]]) -> None:
        if not (folder / ABOUT).exists():
            with lock_of(folder):
                if not (folder / ABOUT).exists():
                    _write(folder, {"name": name}, make)
        self.folder, self.about = folder, read_json(folder / ABOUT)
        self._open = {key: self._mapped(key) for key in self}

    def __getitem__(self, key: str) -> np.ndarray:
        if key not in self._open:
            self._open[key] = self._mapped(key)
        return self._open[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.about["arrays"])

    def __len__(self) -> int:
        return len(self.about["arrays"])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": {}}

    def _mapped(self, key: str) -> np.ndarray:
        name, dtype, size = self.about["arrays"][key]
        if not (path := self.folder / name).exists() or path.stat().st_size != size:
            raise broken(path, "it is missing or cut short", "Run `tokenpipe cache --clear`, and start again.")
        return mapped(path, np.dtype(dtype))


def _write(folder: Path, about: dict[str, Any], make: Callable[[dict[str, Any]], Iterable[dict[str, Any]]]) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # what a killed process left
    folder.mkdir()
    files: dict[str, Any] = {}
    about["arrays"] = {}
    with ExitStack() as closing, ExitStack() as on_failure:
        on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
        for parts in make(about):
            for key, part in parts.items():
                if key not in files:
                    about["arrays"][key] = [name := f"{len(files)}.bin", part.dtype.str]
                    files[key] = closing.enter_context((folder / name).open("wb"))
                part = np.ascontiguousarray(part).astype(about["arrays"][key][1], casting="same_kind", copy=False)
                files[key].write(part.data) if part.any() else files[key].seek(part.nbytes, os.SEEK_CUR)  # a hole
        for key, file in files.items():
            about["arrays"][key].append(file.truncate())
            os.fsync(file.fileno())
        write_json(folder / ABOUT, about)
        on_failure.pop_all()


def cache_entries() -> list[dict[str, Any]]:
    """The path, the bytes on disk and the source of everything in the cache."""
    entries = []
    for path in sorted(path for path in cache_folder().glob("*/*") if path.suffix != ".lock"):
        sizes = [file.stat() for file in [path, *path.rglob("*")] if file.is_file()]
        size = sum(min(each.st_size, getattr(each, "st_blocks", each.st_size) * 512) for each in sizes)
        name = json.loads((path / ABOUT).read_bytes())["name"] if (path / ABOUT).is_file() else ""
        entries.append({"path": str(path), "bytes": size, "source": name})
    return entries
