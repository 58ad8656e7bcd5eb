"""Token files from an object store, in a local cache of bounded size that all processes of a machine share."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenpipe.core.storage.urls import is_url
from tokenpipe.formats.token_files import broken
from tokenpipe.readers.cache import cache_path, lock_of

CACHE_BYTES = 50_000_000_000
_BLOCK = 1 << 24


@contextmanager
def fetched(file: Path, checksum: int | None, cache_bytes: int) -> Iterator[Path]:
    """A local file that stays during the block. A memory map of it also outlives its removal."""
    if not is_url(file):
        yield file
        return
    path = cache_path("shards", [file] if checksum is None else [], f"{file} {checksum}")
    with lock_of(path):
        if not path.exists():
            _download(file, path, checksum, cache_bytes)
        os.utime(path)
        yield path


def _download(file: Path, path: Path, checksum: int | None, cache_bytes: int) -> None:
    part, size, found = path.with_suffix(".part"), file.stat().st_size, 0
    try:
        with part.open("wb") as target, file.open("rb") as source:
            with lock_of(path.parent / "room"):
                _make_room(path.parent, cache_bytes - size)
                target.truncate(size)  # so that the others count it
            while block := source.read(_BLOCK):
                target.write(block)
                found = zlib.crc32(block, found)
            target.flush()
            os.fsync(target.fileno())
        if checksum not in (None, found):
            raise broken(file, "its checksum is wrong")
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def _make_room(folder: Path, most_bytes: int) -> None:
    """Remove the files that were opened longest ago."""
    files = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # it has just been renamed
            if (status := path.stat()).st_size and path.suffix != ".lock":
                files.append((status.st_mtime_ns, status.st_size, path))
    total = sum(size for _, size, _ in files)
    for _, size, path in sorted(files):
        if total <= most_bytes:
            return
        with suppress(OSError), lock_of(path.with_suffix("")).acquire(blocking=False):  # or it is being fetched
            path.unlink(missing_ok=True)
            total -= size
