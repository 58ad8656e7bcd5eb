"""Checksums of source code, for the keys under which compiled kernels are cached.

Neither Numba nor Triton notices a change in a constant that a kernel reads from another module.
"""

import re
import zlib
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (tokenpipe[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_NAME = re.compile(r"\w+")


@cache
def stamp(module: str) -> str:
    """A checksum of the module and of all that it imports from this package, directly or not."""
    found, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += _source(name)[1]
    checksums = repr([_source(name)[0] for name in sorted(found)])
    return f"{zlib.crc32(checksums.encode()):x}"


@cache
def _source(module: str) -> tuple[int, list[str]]:
    """Its checksum, and the names that it imports. A name that is no file of the package has neither."""
    try:
        source = (_ROOT / f"{module.replace('.', '/')}.py").read_bytes()
    except OSError:
        return 0, []
    imports = [(package.decode(), _NAME.findall(names.decode())) for package, names in _IMPORT.findall(source)]
    return zlib.crc32(source), [name for package, names in imports for name in _modules(package, names)]


def _modules(package: str, names: list[str]) -> list[str]:
    is_folder = (_ROOT / package.replace(".", "/")).is_dir()
    return [f"{package}.{name}" for name in names] if is_folder else [package]
