"""A saved tokenizer's folder, which it may share with a model."""

import errno
from pathlib import Path

from tokenpipe.files import StrPath, read_json, replacing
from tokenpipe.formats.description import Description, from_plain, to_json

OWN_FILE = "tokenpipe.json"


def write_folder(description: Description, folder: StrPath) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    with replacing(Path(folder, OWN_FILE)) as temporary:
        temporary.write_bytes(to_json(description))


def read_folder(source: StrPath) -> Description:
    path = Path(source) if Path(source).is_file() else Path(source, OWN_FILE)
    if not path.is_file():
        raise FileNotFoundError(errno.ENOENT, "No saved tokenizer", str(path))
    return from_plain(read_json(path), path)
