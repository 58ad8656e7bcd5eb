"""Paths that may be URLs of fsspec, and patterns. The client and its retries are those of fsspec's file system."""

import errno
import glob
import io
import os
import re
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, cast

StorageOptions = Mapping[str, Any] | None
_SCHEME = re.compile(r"[a-z][a-z0-9+]+(::[a-z0-9+]+)*://")
_VERSION_KEYS = "ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "last_modified", "created"
_FIRST_REQUEST, _LARGEST_REQUEST = 1 << 16, 1 << 23  # bytes


def as_path(path: Any, storage_options: StorageOptions = None) -> Path:
    """A `Url` passes for a `Path`: it has the methods that we use."""
    if isinstance(path, str) and _SCHEME.match(path):
        if not path.startswith("file://"):
            return cast(Path, Url(path.rstrip("/"), dict(storage_options or {})))
        path = path.removeprefix("file://")
    return cast(Path, path) if isinstance(path, Url) else Path(path)


def is_url(path: Any) -> bool:
    return isinstance(path, Url) or (isinstance(path, str) and isinstance(as_path(path), Url))


def matching(pattern: Any, storage_options: StorageOptions = None) -> list[Path]:
    """The path itself, unless it has a wildcard and names no file. Then the files that match, sorted."""
    path = as_path(pattern, storage_options)
    if not re.search(r"[*?[]", str(path)) or path.exists():
        return [path]
    found = path.matches() if isinstance(path, Url) else map(Path, glob.glob(str(path), recursive=True))
    if not (paths := sorted(found, key=str)):
        raise FileNotFoundError(errno.ENOENT, "No file matches", str(path))
    return paths


@dataclass(frozen=True)
class Url:
    """It holds no connection, so it can go to a worker, forked or spawned."""

    url: str
    storage_options: dict[str, Any] = field(compare=False, repr=False)  # which may hold keys

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Url":
        return replace(self, url=f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return self.url.partition("?")[0].rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Url":
        return replace(self, url=self.url.rpartition("/")[0])

    def with_name(self, name: str) -> "Url":
        return self.parent / name

    def absolute(self) -> "Url":
        return self

    resolve = absolute

    def stat(self) -> Any:
        """In the place of its times, a number that changes with the file."""
        with self._client() as (system, path):
            system.invalidate_cache(path)
            info = system.info(path)
        version = zlib.crc32(str(next((info[key] for key in _VERSION_KEYS if key in info), "")).encode())
        mode = stat.S_IFDIR if info["type"] == "directory" else stat.S_IFREG
        return SimpleNamespace(st_size=info["size"], st_mode=mode, st_mtime_ns=version, st_ctime_ns=0)

    def exists(self) -> bool:
        return self._mode() != 0

    def is_file(self) -> bool:
        return stat.S_ISREG(self._mode())

    def is_dir(self) -> bool:
        return stat.S_ISDIR(self._mode())

    def glob(self, pattern: str) -> list[Any]:
        return (self / pattern).matches()

    def matches(self) -> list[Any]:
        with self._client() as (system, path):
            system.invalidate_cache()
            return [replace(self, url=system.unstrip_protocol(name)) for name in system.glob(path)]

    def open(self, mode: str = "rb") -> io.BufferedReader:
        return io.BufferedReader(_Ranges(self), _FIRST_REQUEST)

    def read_range(self, start: int, end: int) -> bytes:
        with self._client() as (system, path):
            return system.cat_file(path, start=start, end=end)

    def upload(self, source: Path) -> None:
        """An object store shows a file only once it is whole."""
        with self._client() as (system, path):
            system.put_file(str(source), path)

    def unlink(self, missing_ok: bool = True) -> None:
        with suppress(FileNotFoundError), self._client() as (system, path):
            system.rm_file(path)

    def _mode(self) -> int:
        try:
            return self.stat().st_mode
        except FileNotFoundError:
            return 0

    @contextmanager
    def _client(self) -> Iterator[tuple[Any, str]]:
        """fsspec keeps one for each process."""
        from fsspec.core import url_to_fs  # slow to import. If a scheme needs another package, it names that

        located = url_to_fs(self.url, **self.storage_options)
        try:
            yield located
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.url) from None
        except Exception as error:  # every client has error classes of its own
            kind = PermissionError if isinstance(error, PermissionError) else ConnectionError
            raise kind(f"{self.url}: {error}. Check the connection and storage_options=.") from error


class _Ranges(io.RawIOBase):
    """Each read is a request for a range. While a file is read in order, the requests grow."""

    def __init__(self, url: Url) -> None:
        self._url, self._size, self._at = url, url.stat().st_size, 0
        self._ahead, self._in_order = memoryview(b""), 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (at := offset + [0, self._at, self._size][whence]) != self._at:
            self._at, self._ahead, self._in_order = at, memoryview(b""), 0
        return at

    def readinto(self, buffer: Any) -> int:
        if not self._ahead and self._at < self._size:
            end = min(self._at + max(len(buffer), min(self._in_order // 8, _LARGEST_REQUEST)), self._size)
            self._ahead = memoryview(self._url.read_range(self._at, end))
            if len(self._ahead) != end - self._at:
                raise ConnectionError(f"{self._url} changed while it was being read, or its server gives no ranges.")
        count = min(len(buffer), len(self._ahead))
        buffer[:count], self._ahead = self._ahead[:count], self._ahead[count:]
        self._at, self._in_order = self._at + count, self._in_order + count
        return count
