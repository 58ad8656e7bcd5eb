"""Fetch a tokenizer's files from the Hugging Face hub."""

import errno
import re
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from tokenpipe.core.files import StrPath
from tokenpipe.formats.chat_templates import DEFAULT_FILE, NAMED_FOLDER
from tokenpipe.formats.folder import OWN_FILE, STANDARD_FILE
from tokenpipe.formats.model_files import MODEL_FILES

_NAME = r"\w[\w.-]*(/\w[\w.-]*)?"
_VOCABULARIES = [OWN_FILE, STANDARD_FILE, "vocab.txt", "merges.txt"]
_OTHER_FILES = [
    *["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", *MODEL_FILES],
    *["vocab.json", "annotation_tokens.txt", DEFAULT_FILE, f"{NAMED_FOLDER}/*.jinja"],
    *["token_dictionary*.pkl", "gene_median_dictionary*.pkl"],  # Geneformer's
]
_CONFIGS = [OWN_FILE, "tokenizer_config.json", "config.json"]
# Other files that end with .model may be weights.
_MODEL_FILES = ["tokenizer.model", "spiece.model", "spm.model", "sentencepiece*.model", "*.spm"]
TOKENIZER_FILES = [*_VOCABULARIES, *_MODEL_FILES, *_OTHER_FILES]  # as patterns


def local_path(source: StrPath, subfolder: str, revision: str | None, **settings: Any) -> Path:
    """`source` is a path, or else the name of a model. `settings` are those of the hub's client."""
    folder = Path(source)
    if not folder.exists():
        folder = _download(source, subfolder, revision, settings)
    elif revision not in (None, "main"):
        raise ValueError(f"{source} is a local path, which has no revision={revision!r}. Leave revision out.")
    if not (folder / subfolder).exists():
        place = f" in the subfolder {subfolder!r}" if subfolder else ""
        raise FileNotFoundError(errno.ENOENT, f"No saved tokenizer{place}", str(source))
    return folder / subfolder


def known_folder(name: str) -> Path | None:
    """Where the files of a model that transformers has opened lie. Nothing is fetched."""
    from huggingface_hub import try_to_load_from_cache

    if name and Path(name).is_dir():
        return Path(name)
    config = try_to_load_from_cache(name, "config.json") if re.fullmatch(_NAME, name) else None
    return Path(config).parent if isinstance(config, str) else None


def _download(name: StrPath, subfolder: str, revision: str | None, settings: dict[str, Any]) -> Path:
    if not (isinstance(name, str) and re.fullmatch(_NAME, name)):
        raise FileNotFoundError(errno.ENOENT, "No saved tokenizer", str(name))
    try:
        listing = None if settings["local_files_only"] else _listing(name, revision, settings["token"])
        if listing is None:
            return _from_cache(name, subfolder, revision, settings)
        return _fetch(name, subfolder, [file.rfilename for file in listing.siblings or []], revision, settings)
    except Exception as error:  # the hub's client has error classes of its own
        raise OSError(f"{name!r} is not a folder here, and the Hugging Face hub did not give it: {error}") from error


def _listing(name: str, revision: str | None, token: Any) -> Any:
    """The hub's description of the model, which names its files. Some mirrors refuse to list its tree."""
    from huggingface_hub import model_info  # slow to import

    try:
        return model_info(name, revision=revision, token=token)
    except Exception:  # the cache may have it. If not, the client says what is wrong
        return None


def _fetch(name: str, subfolder: str, listed: list[str], revision: str | None, settings: dict[str, Any]) -> Path:
    from huggingface_hub import hf_hub_download

    def matching(files: list[str]) -> list[str]:
        return [file for file in listed if any(fnmatch(file, pattern) for pattern in _inside(subfolder, files))]

    wanted = (matching(_VOCABULARIES) or matching(_MODEL_FILES)) + matching(_OTHER_FILES)
    if not wanted:
        raise FileNotFoundError(f"it has no tokenizer's files{f' in the subfolder {subfolder!r}' * bool(subfolder)}")
    folder = Path(hf_hub_download(name, wanted[0], revision=revision, **settings)).parents[wanted[0].count("/")]
    for file in wanted[1:]:
        hf_hub_download(name, file, revision=folder.name, **settings)  # of the same commit
    return folder


def _from_cache(name: str, subfolder: str, revision: str | None, settings: dict[str, Any]) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    patterns = _inside(subfolder, [*_VOCABULARIES, *_OTHER_FILES])
    folder = Path(snapshot_download(name, revision=revision, allow_patterns=patterns, **settings))

    def is_known(file: str) -> bool:  # the cache also records that a model has no such file
        return try_to_load_from_cache(name, file, settings["cache_dir"], folder.name) is not None

    if (folder / subfolder / STANDARD_FILE).is_file() and not any(map(is_known, _inside(subfolder, _CONFIGS))):
        raise FileNotFoundError(
            "the cache has its tokenizer.json, but not the config with its special tokens and chat template. Open it "
            f"once with a connection, or pass {str(folder / subfolder / STANDARD_FILE)!r} to do without them."
        )
    return folder


def _inside(subfolder: str, files: list[str]) -> list[str]:
    return [str(PurePosixPath(subfolder, file)) for file in files]
