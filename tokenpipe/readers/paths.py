"""The argument "a path or several", the ending of a file's name, and how many files may be open."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenpipe.core.files import StrPath
from tokenpipe.core.storage.compression import COMPRESSIONS
from tokenpipe.core.storage.urls import StorageOptions, Url, matching

Paths = StrPath | Iterable[StrPath]


def list_paths(paths: Paths, storage_options: StorageOptions = None) -> list[Path]:
    """Each may be a URL, and a pattern."""
    listed: Any = [paths] if isinstance(paths, str | os.PathLike | Url) else paths
    return [path for pattern in listed for path in matching(pattern, storage_options)]


def files_in(path: Path) -> list[Path]:
    """A file itself, or all that a local folder holds, as a zarr store does."""
    return sorted(filter(Path.is_file, path.rglob("*"))) if isinstance(path, Path) and path.is_dir() else [path]


def open_file_limit() -> int:
    """`ulimit -n`, or a large number where there is no such limit."""
    limit = os.sysconf("SC_OPEN_MAX") if os.name == "posix" else -1
    return limit if limit > 0 else 1 << 20


def ending_of(path: Path) -> str:
    """In lower case, and without the ending of the compression: ".txt" for `A.TXT.gz`."""
    name = Path(path.name.lower())
    return (name.with_suffix("") if name.suffix in COMPRESSIONS else name).suffix
