"""A tokenizer's folder at a URL. It is read and written as a local copy."""

import errno
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenpipe.core.files import replacing
from tokenpipe.formats.chat_templates import NAMED_FOLDER
from tokenpipe.formats.folder import write_folder
from tokenpipe.formats.hub import TOKENIZER_FILES

_UNFINISHED = "tokenpipe.unfinished"  # a store cannot replace several files at once


@contextmanager
def downloaded(url: Path) -> Iterator[Path]:
    """A local copy of the folder; or of the file, among the tokenizer's files beside it."""
    is_file = url.is_file()
    folder = url.parent if is_file else url
    if (folder / _UNFINISHED).exists():
        raise ValueError(f"The upload of {folder} was interrupted, or is still running. Save the tokenizer again.")
    with TemporaryDirectory() as local:
        if not _download(folder, Path(local), [url.name] * is_file):
            raise FileNotFoundError(errno.ENOENT, "No saved tokenizer", str(url))
        yield Path(local, url.name) if is_file else Path(local)


def upload_folder(files: Mapping[str, bytes], folder: Path) -> None:
    """`write_folder` on a copy, which then takes the place of the tokenizer's files."""
    with TemporaryDirectory() as local:
        before = _download(folder, Path(local), [])
        write_folder(files, local)
        paths = [path for path in Path(local).rglob("*") if path.is_file()]
        after = {path.relative_to(local).as_posix(): path.read_bytes() for path in paths}
    for name, content in ({_UNFINISHED: b""} | after).items():
        if before.get(name) != content:
            with replacing(folder / name) as temporary:
                temporary.write_bytes(content)
    for name in [*(before.keys() - after.keys()), _UNFINISHED]:
        (folder / name).unlink(missing_ok=True)


def _download(folder: Path, local: Path, names: list[str]) -> dict[str, bytes]:
    """The folder may also hold a model's weights."""
    listed = [f"{inner}{path.name}" for inner in ["", f"{NAMED_FOLDER}/"] for path in folder.glob(f"{inner}*")]
    files = {}
    for name in {*names, *(name for name in listed if any(fnmatch(name, pattern) for pattern in TOKENIZER_FILES))}:
        with (folder / name).open("rb") as file:
            files[name] = file.read()
        (local / name).parent.mkdir(exist_ok=True)
        (local / name).write_bytes(files[name])
    return files
