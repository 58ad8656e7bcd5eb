"""Where indexes and copies of data files are kept: in the user's cache, since data is often in read-only folders."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path


def cache_path(folder: str, files: Sequence[Path], part: str = "") -> Path:
    """A path without an ending, which changes when one of the files does."""
    versions = "".join(repr(_version(path)) for path in files)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "tokenpipe" / folder / hashlib.sha256((versions + part).encode()).hexdigest()[:32]


def _version(path: Path) -> tuple[Path, int, int, int]:
    status = path.stat()
    return path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
