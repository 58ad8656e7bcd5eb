"""The argument "a path or several", the ending of a file's name, and how many files may be open."""

import os
from collections.abc import Iterable
from pathlib import Path

from tokenpipe.core.compression import COMPRESSIONS
from tokenpipe.core.files import StrPath

Paths = StrPath | Iterable[StrPath]


def list_paths(paths: Paths) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def open_file_limit() -> int:
    """`ulimit -n`, or a large number where there is no such limit."""
    limit = os.sysconf("SC_OPEN_MAX") if os.name == "posix" else -1
    return limit if limit > 0 else 1 << 20


def ending_of(path: Path) -> str:
    """In lower case, and without the ending of the compression: ".txt" for `A.TXT.gz`."""
    if path.suffix.lower() in COMPRESSIONS:
        path = path.with_suffix("")
    return path.suffix.lower()
