"""Read a folder without a tokenizer.json. There only the name of a class tells how the vocabulary is used."""

import re
import warnings
from pathlib import Path

from tokenpipe.formats.configs import (
    ROLE_KEYS,
    Config,
    class_of,
    listed_added,
    listed_specials,
    name_of,
    with_usual_roles,
)
from tokenpipe.formats.description import Description
from tokenpipe.formats.sentencepiece import SUFFIXES, read_sentencepiece
from tokenpipe.formats.standard_classes import END_OF_WORD, STANDARD_CLASSES, bos_and_eos, read_merges, vocabulary_file
from tokenpipe.formats.tiktoken import is_tiktoken
from tokenpipe.formats.tokenizer_json import with_added_tokens
from tokenpipe.tables.merges import byte_alphabet
from tokenpipe.vocab import Vocab

_VOCABULARIES = ["vocab.txt", "vocab.json"]
# Classes and model types that take a SentencePiece model as it is.
_PLAIN = ["pretrained", "tokenizersbackend", "gemma", "gemma2", "gemma3", "gemma3_text", "mistral", "mixtral"]
_MARKER = re.compile(r"<.+>|\[.+\]")


def read_older_files(folder: Path, config: Config) -> tuple[Description, Config]:
    """Also returns the config, with what was guessed."""
    models = _model_files(folder)
    if class_of(config) is None and models and name_of(config) in [None, *_PLAIN]:
        if len(models) > 1:
            raise ValueError(f"it holds several models: {', '.join(path.name for path in models)}. Pass one of them.")
        description = read_sentencepiece(models[0])
        config = {key: description.options[key] for key in ROLE_KEYS} | config
        description = description._replace(options=description.options | bos_and_eos(config))
        return _with_listed_tokens(description, config), config
    if name_of(config) is None:
        config = _guessed(folder, config)
    if (known := class_of(config)) is None:
        name = config.get("tokenizer_class") or config["model_type"]
        raise ValueError(
            f"it has no tokenizer.json, and names {name}, whose rules tokenpipe does not know. "
            f"To open its vocabulary with rules of your choice, use {_constructor(folder)}."
        )
    return _with_listed_tokens(STANDARD_CLASSES[known](folder, config), config), config


def _model_files(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if path.suffix.lower() in (*SUFFIXES, ".tiktoken") and path.is_file()
    )


def _with_listed_tokens(description: Description, config: Config) -> Description:
    """The added tokens of the class, and those of the config, which win."""
    known = set(description.tokens)
    own = [entry for entry in description.options.get("added_tokens", []) if entry["content"] in known or "id" in entry]
    listed = {entry["content"]: entry for entry in [*own, *listed_added(config)]}
    if "added_tokens_decoder" not in config:  # then a special token's flags stand where it is named
        for token in [*map(config.get, ROLE_KEYS), *listed_specials(config)]:
            if isinstance(token, dict) and (token["content"] in known or token["content"] in listed):
                listed[token["content"]] = listed.get(token["content"], {}) | token | {"special": True}
    tokens, entries = with_added_tokens(description.tokens, list(listed.values()))
    options = {name: value for name, value in description.options.items() if name not in ROLE_KEYS}
    return description._replace(tokens=tokens, options=options | {"added_tokens": entries})


def _guessed(folder: Path, config: Config) -> Config:
    """The config with the class that the vocabulary looks like. That is no proof, so it comes with a warning."""
    has_merges = (folder / "merges.txt").is_file()
    vocab = Vocab.load(vocabulary_file(folder, ["vocab.json"] if has_merges else _VOCABULARIES))
    if has_merges or all(char in vocab for char in byte_alphabet()):
        merges = "".join(read_merges(folder / "merges.txt"))
        if END_OF_WORD in merges:
            name, what = ("CLIP", "CLIP's") if "<|startoftext|>" in vocab else ("OpenAIGPT", "GPT-1's")
            guess = with_usual_roles({"tokenizer_class": f"{name}Tokenizer"} | config)
        elif set(merges) <= {" ", *byte_alphabet()}:
            guess, what = {"tokenizer_class": "GPT2Tokenizer"} | config, "GPT-2's byte-level BPE"
        else:
            raise ValueError(
                "no file says how its text is split, and its merges are not of bytes. "
                f"Use {_constructor(folder)}, with byte_level=False or a pre_tokenizer=."
            )
    else:
        has_capitals = any(re.search("[A-Z]", token) for token in _ordinary(vocab))
        guess = {"tokenizer_class": "BertTokenizer", "do_lower_case": not has_capitals} | config
        what = f"BERT's WordPiece, {'lower-casing' if guess['do_lower_case'] else 'cased'}"
    warnings.warn(
        f"No file in {folder} names the tokenizer's class. The guess is {what}, and a wrong guess gives wrong ids. "
        f'Name a "tokenizer_class" in tokenizer_config.json, or use {_constructor(folder)}.',
        stacklevel=2,
    )
    return guess


def _ordinary(vocab: Vocab) -> list[str]:
    return [token for token in vocab if not _MARKER.fullmatch(token)]


def _constructor(folder: Path) -> str:
    """The call that fits the files best."""
    for path in _model_files(folder)[:1]:
        if is_tiktoken(path):
            return f"tp.BPETokenizer.from_tiktoken({str(path)!r}, pattern=..., specials=...)"
        return f"tp.from_pretrained({str(path)!r}), which gives the ids of `sentencepiece` (a class may shift them)"
    others = sorted(path.name for path in folder.glob("*vocab*") if path.suffix in (".txt", ".json"))
    path, merges = vocabulary_file(folder, list(dict.fromkeys(_VOCABULARIES + others))), folder / "merges.txt"
    if merges.is_file():
        return f"tp.BPETokenizer({str(path)!r}, {str(merges)!r})"
    tokens = _ordinary(Vocab.load(path))
    if any(token.startswith("##") and len(token) > 2 for token in tokens):
        return f"tp.WordPieceTokenizer({str(path)!r}, lowercase=...)"
    longest = max(map(len, tokens), default=0)
    if longest == 1:
        return f"tp.CharTokenizer({str(path)!r})"
    if sum(len(token) == longest and not token.strip("ACGT") for token in tokens) == 4**longest:
        return f"tp.KmerTokenizer({longest}, vocab={str(path)!r})"
    return f"tp.WordTokenizer({str(path)!r}), with a pattern= if whitespace does not divide the tokens"
