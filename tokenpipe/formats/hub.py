"""Fetch a tokenizer's files from the Hugging Face hub."""

import errno
import re
import warnings
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from tokenpipe.core.files import StrPath
from tokenpipe.formats.chat_templates import DEFAULT_FILE, NAMED_FOLDER
from tokenpipe.formats.folder import OWN_FILE, STANDARD_FILE

_VOCABULARIES = [OWN_FILE, STANDARD_FILE, "vocab.txt", "merges.txt"]
_OTHER_FILES = [
    *["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "config.json"],
    *["vocab.json", "annotation_tokens.txt", DEFAULT_FILE, f"{NAMED_FOLDER}/*.jinja"],
]
# Other files that end with .model may be weights.
_MODEL_FILES = ["tokenizer.model", "spiece.model", "spm.model", "sentencepiece*.model", "*.spm"]


def local_path(source: StrPath, subfolder: str, revision: str | None, **settings: Any) -> Path:
    """`source` is a path, or else the name of a model. `settings` are those of the hub's client."""
    folder = Path(source)
    if not folder.exists():
        folder = _download(source, subfolder, revision, settings)
    elif revision not in (None, "main"):
        warnings.warn(f"{source} is a local path, so revision={revision!r} has no effect. Leave it out.", stacklevel=3)
    if not (folder / subfolder).exists():
        place = f" in the subfolder {subfolder!r}" if subfolder else ""
        raise FileNotFoundError(errno.ENOENT, f"No saved tokenizer{place}", str(source))
    return folder / subfolder


def _download(name: StrPath, subfolder: str, revision: str | None, settings: dict[str, Any]) -> Path:
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name)):
        raise FileNotFoundError(errno.ENOENT, "No saved tokenizer", str(name))
    from huggingface_hub import errors, hf_hub_download, model_info, snapshot_download  # slow to import

    def fetch(files: list[str], revision: str | None) -> Path:
        patterns = [str(PurePosixPath(subfolder, file)) for file in files]
        try:
            return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, **settings))
        except errors.LocalEntryNotFoundError as error:
            if not isinstance(error.__cause__, errors.HfHubHTTPError):
                raise
        # Some mirrors refuse to list a model's tree. Its description names the files too.
        listed = [
            file.rfilename for file in model_info(name, revision=revision, token=settings.get("token")).siblings or []
        ]
        wanted = [file for file in listed if any(fnmatch(file, pattern) for pattern in patterns)]
        paths = [Path(hf_hub_download(name, file, revision=revision, **settings)) for file in wanted]
        if not paths:
            raise FileNotFoundError(f"it has none of {patterns}")
        return paths[0].parents[wanted[0].count("/")]

    try:
        folder = fetch([*_VOCABULARIES, *_OTHER_FILES], revision)
        if not any((folder / subfolder / file).is_file() for file in _VOCABULARIES):
            fetch([*_MODEL_FILES, *_OTHER_FILES], folder.name)  # the client complains if no file matches
        return folder
    except Exception as error:  # the hub's client has error classes of its own
        raise OSError(f"{name!r} is not a folder here, and the Hugging Face hub did not give it: {error}") from error
