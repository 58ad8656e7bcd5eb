"""A saved tokenizer's folder, which it may share with a model."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tokenpipe.core.files import StrPath, read_json, replacing
from tokenpipe.formats.chat_templates import chat_template_paths
from tokenpipe.formats.configs import read_config
from tokenpipe.formats.description import Description, from_plain
from tokenpipe.formats.errors import refusing
from tokenpipe.formats.hugging_face import read_hugging_face, with_later_settings
from tokenpipe.formats.sentencepiece import SUFFIXES, read_sentencepiece
from tokenpipe.formats.tiktoken import is_tiktoken
from tokenpipe.formats.tokenizer_json import tokens_of_model, with_added_tokens

FolderReader = Callable[[Path, dict[str, Any]], Description]  # takes the folder and its config

OWN_FILE = "tokenpipe.json"
STANDARD_FILE = "tokenizer.json"
_SOMETIMES_WRITTEN = ["vocab.txt", "merges.txt"]
_VOCABULARY_SUFFIXES = (".txt", ".pkl", ".pickle", ".pt", ".pth")
# transformers 5 never updates this file, yet lets it override the config that it saves.
_OUTDATED = "special_tokens_map.json"


def write_folder(files: Mapping[str, bytes], folder: StrPath) -> None:
    """All files are written in full before any replaces an old one, and ours goes last."""
    folder = Path(folder)
    for parent in {(folder / name).parent for name in files}:
        parent.mkdir(parents=True, exist_ok=True)
    stale = set(_SOMETIMES_WRITTEN) if (folder / OWN_FILE).exists() else set()
    if stale or any(name.endswith(".jinja") for name in files):  # other templates would be read along with ours
        stale |= set(chat_template_paths(folder).values())
    stale -= set(files)
    with ExitStack() as stack:
        for name in sorted(files, key=lambda name: name != OWN_FILE):
            stack.enter_context(replacing(folder / name)).write_bytes(files[name])
    for name in [*stale, _OUTDATED]:
        (folder / name).unlink(missing_ok=True)


def holds_tokenizer(folder: Path) -> bool:
    names = [OWN_FILE, STANDARD_FILE, "tokenizer_config.json", "vocab.json", *_SOMETIMES_WRITTEN]
    return any((folder / name).exists() for name in names)


def is_bare_vocabulary(path: Path) -> bool:
    """Whether this is a file for `Vocab.load`, which has tokens but no steps."""
    if not path.is_file() or path.name in (OWN_FILE, STANDARD_FILE) or is_tiktoken(path):
        return False
    if path.suffix.lower() != ".json":
        return path.suffix.lower() in _VOCABULARY_SUFFIXES
    content = read_json(path)
    return not (isinstance(content, dict) and isinstance(content.get("model"), dict))


def read_source(path: Path, readers: Mapping[str, FolderReader]) -> Description:
    """From a folder, or a file in one.

    `readers` open the folders without a tokenizer.json whose config names one of these classes.
    """
    if path.is_file():
        if path.name == OWN_FILE:
            return from_plain(read_json(path), path)
        if path.suffix.lower() in SUFFIXES or is_tiktoken(path):
            with refusing(path):
                return read_sentencepiece(path)
        if path.suffix.lower() in _VOCABULARY_SUFFIXES:
            raise ValueError(f"{path} is not a whole tokenizer. Pass its folder, or give it to a tokenizer's class.")
        return read_hugging_face(path.parent, path)
    standard = path / STANDARD_FILE if (path / STANDARD_FILE).is_file() else None
    if not (path / OWN_FILE).is_file():
        if not standard and (config := read_config(path)).get("tokenizer_class") in readers:
            return readers[config["tokenizer_class"]](path, config)
        return read_hugging_face(path, standard)
    description = from_plain(read_json(path / OWN_FILE), path / OWN_FILE)
    if standard and not _has_the_tokens(standard, description):
        message = f"{standard} no longer has the vocabulary in {OWN_FILE}, which is used. To use it, pass that file."
        warnings.warn(message, stacklevel=3)
    return with_later_settings(description, path)


def _has_the_tokens(standard: Path, description: Description) -> bool:
    """Another library may have saved over its own files, and left ours."""
    try:
        with refusing(standard):
            data = read_json(standard)
            tokens, _ = with_added_tokens(tokens_of_model(data["model"]), data["added_tokens"])
            return len(tokens) <= len(description.tokens) and {*tokens, None} == {*description.tokens, None}
    except ValueError:
        return False
