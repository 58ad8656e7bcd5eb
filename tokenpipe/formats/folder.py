"""A saved tokenizer's folder, which it may share with a model."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from tokenpipe.core.files import StrPath, read_json, replacing
from tokenpipe.formats.chat_templates import chat_template_files, chat_template_paths
from tokenpipe.formats.configs import read_config
from tokenpipe.formats.description import Description, from_plain
from tokenpipe.formats.errors import refusing
from tokenpipe.formats.hugging_face import Writer, check_needs_no_code, read_hugging_face, with_later_changes
from tokenpipe.formats.large_json import read_tokenizer_file
from tokenpipe.formats.sentencepiece import SUFFIXES, read_sentencepiece
from tokenpipe.formats.standard_files import plain_text_files
from tokenpipe.formats.tiktoken import is_tiktoken

FolderReader = Callable[[Path, dict[str, Any]], Description]  # takes the folder and its config

OWN_FILE = "tokenpipe.json"
STANDARD_FILE = "tokenizer.json"
_VOCABULARY_SUFFIXES = (".txt", ".pkl", ".pickle", ".pt", ".pth")
# transformers 5 never updates this file, yet lets it override the config that it saves.
_OUTDATED = "special_tokens_map.json"


def write_folder(files: Mapping[str, bytes], folder: StrPath) -> None:
    """All files are written in full before any replaces an old one, and ours goes last."""
    folder = Path(folder)
    for parent in {(folder / name).parent for name in files}:
        parent.mkdir(parents=True, exist_ok=True)
    stale = _written_earlier(folder) - set(files)
    with ExitStack() as stack:
        for name in sorted(files, key=lambda name: name != OWN_FILE):
            stack.enter_context(replacing(folder / name)).write_bytes(files[name])
    for name in [*stale, _OUTDATED]:
        (folder / name).unlink(missing_ok=True)
    if any(name.endswith(".jinja") for name in files):  # other templates would be read along with ours
        for name in set(chat_template_paths(folder).values()) - set(files):
            with suppress(FileNotFoundError):  # another rank was first
                (folder / name).replace(folder / f"{name}.bak")


def _written_earlier(folder: Path) -> set[str]:
    """The files that not every tokenizer has, as far as they hold just what we wrote for the one in the folder."""
    try:
        with refusing(folder):
            _, tokens, _, options = from_plain(read_json(folder / OWN_FILE), folder)
            texts = plain_text_files([*tokens], options.get("merges")) | chat_template_files(
                options.get("chat_template")
            )
        present = [name for name in texts if (folder / name).is_file()]
        return {name for name in present if (folder / name).read_bytes() == texts[name].encode()}
    except (OSError, ValueError):  # there is none, or it is damaged
        return set()


def holds_tokenizer(folder: Path) -> bool:
    names = [OWN_FILE, STANDARD_FILE, "tokenizer_config.json", "vocab.json", "vocab.txt", "merges.txt"]
    return any((folder / name).exists() for name in names)


def is_bare_vocabulary(path: Path) -> bool:
    """Whether this is a file for `Vocab.load`, which has tokens but no steps."""
    if not path.is_file() or path.name in (OWN_FILE, STANDARD_FILE) or is_tiktoken(path):
        return False
    if path.suffix.lower() != ".json":
        return path.suffix.lower() in _VOCABULARY_SUFFIXES
    content = read_json(path)
    return not (isinstance(content, dict) and isinstance(content.get("model"), dict))


def read_source(path: Path, readers: Mapping[str, FolderReader], write: Writer | None = None) -> Description:
    """From a folder, or a file in one.

    `readers` open the folders without a tokenizer.json whose config names one of these classes. With `write`, steps
    that transformers has changed in a folder of ours are noticed.
    """
    if path.is_file():
        if path.name == OWN_FILE:
            return from_plain(read_tokenizer_file(path), path)
        if path.suffix.lower() in SUFFIXES or is_tiktoken(path):
            with refusing(path):
                return read_sentencepiece(path)
        if path.suffix.lower() in _VOCABULARY_SUFFIXES:
            raise ValueError(f"{path} is not a whole tokenizer. Pass its folder, or give it to a tokenizer's class.")
        return read_hugging_face(path.parent, path)
    standard = path / STANDARD_FILE if (path / STANDARD_FILE).is_file() else None
    if (path / OWN_FILE).is_file():
        description = from_plain(read_tokenizer_file(path / OWN_FILE), path / OWN_FILE)
        try:
            with refusing(path):
                return with_later_changes(description, path, standard, write)
        except ValueError as error:
            raise ValueError(f"{error} To open only what tokenpipe saved, pass {str(path / OWN_FILE)!r}.") from None
    config = read_config(path)
    if standard:
        with refusing(path):
            check_needs_no_code(config, standard)
    elif config.get("tokenizer_class") in readers:
        return readers[config["tokenizer_class"]](path, config)
    return read_hugging_face(path, standard)
