"""The real tokenizers among the test data."""

import tarfile
import tempfile
from functools import cache
from pathlib import Path


@cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="tokenpipe-tests-")


@cache
def real_folder(data, name):
    """Unpacked once for each process."""
    with tarfile.open(data / "tokenizers" / f"{name}.tar.xz") as archive:
        folder = Path(_scratch().name, name)
        folder.mkdir()
        for member in archive:
            if member.isfile():
                (folder / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    return folder
