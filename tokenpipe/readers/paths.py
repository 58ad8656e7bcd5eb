"""The argument "a path or several", and the ending of a file's name."""

import os
from collections.abc import Iterable
from pathlib import Path

from tokenpipe.core.files import COMPRESSIONS, StrPath

Paths = StrPath | Iterable[StrPath]


def list_paths(paths: Paths) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def ending_of(path: Path) -> str:
    """In lower case, and without the ending of the compression: ".txt" for `A.TXT.gz`."""
    if path.suffix.lower() in COMPRESSIONS:
        path = path.with_suffix("")
    return path.suffix.lower()
