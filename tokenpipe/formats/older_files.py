"""Read a folder without a tokenizer.json. There only the name of a class tells how the vocabulary is used."""

from pathlib import Path

from tokenpipe.formats import bare_files, configs
from tokenpipe.formats.description import Description
from tokenpipe.formats.dna_classes import read_dna_class
from tokenpipe.formats.sentencepiece import SUFFIXES, read_sentencepiece
from tokenpipe.formats.standard_classes import STANDARD_CLASSES, bos_and_eos, read_merges, vocabulary_file
from tokenpipe.formats.tiktoken import is_tiktoken
from tokenpipe.formats.tokenizer_json import with_added_tokens
from tokenpipe.tables.merges import byte_alphabet
from tokenpipe.vocab import Vocab

_VOCABULARIES = ["vocab.txt", "vocab.json"]
# Classes and model types that take a SentencePiece model as it is.
PLAIN_CLASSES = ["pretrained", "tokenizersbackend", "gemma", "gemma2", "gemma3", "gemma3_text", "mistral", "mixtral"]


def read_older_files(folder: Path, config: configs.Config) -> tuple[Description, configs.Config]:
    """Also returns the config, with what the vocabulary shows."""
    if found := read_dna_class(folder, config):
        return _with_listed_tokens(*found), found[1]
    models = _model_files(folder)
    if configs.class_of(config) is None and models and configs.name_of(config) in [None, *PLAIN_CLASSES]:
        if len(models) > 1:
            raise ValueError(f"it holds several models: {', '.join(path.name for path in models)}. Pass one of them.")
        description = read_sentencepiece(models[0])
        config = {key: description.options[key] for key in configs.ROLE_KEYS} | config
        description = description._replace(options=description.options | bos_and_eos(config))
        return _with_listed_tokens(description, config), config
    if configs.name_of(config) is None:
        config = _with_evident_class(folder, config)
    if (known := configs.class_of(config)) is None:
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


def _with_listed_tokens(description: Description, config: configs.Config) -> Description:
    """The added tokens of the class, and those of the config, which win."""
    known = set(description.tokens)
    own = [entry for entry in description.options.get("added_tokens", []) if entry["content"] in known or "id" in entry]
    listed = {entry["content"]: entry for entry in [*own, *configs.listed_added(config)]}
    if "added_tokens_decoder" not in config:  # then a special token's flags stand where it is named
        for token in [*map(config.get, configs.ROLE_KEYS), *configs.listed_specials(config)]:
            if isinstance(token, dict) and (token["content"] in known or token["content"] in listed):
                listed[token["content"]] = listed.get(token["content"], {}) | token | {"special": True}
    if description.family == "kmer":  # some versions of transformers list each of ESM's tokens as an added one
        listed = {token: entry for token, entry in listed.items() if entry.get("special") or token not in known}
    tokens, entries = with_added_tokens(description.tokens, list(listed.values()))
    options = {name: value for name, value in description.options.items() if name not in configs.ROLE_KEYS}
    return description._replace(tokens=tokens, options=options | {"added_tokens": entries})


def _with_evident_class(folder: Path, config: configs.Config) -> configs.Config:
    has_merges = (folder / "merges.txt").is_file()
    vocab = Vocab.load(vocabulary_file(folder, ["vocab.json"] if has_merges else _VOCABULARIES))
    tokens = bare_files.ordinary_tokens(vocab)
    if has_merges or all(char in vocab for char in byte_alphabet()):
        if name := _class_of_merges(vocab, read_merges(folder / "merges.txt")):
            config = {"tokenizer_class": name} | config
            return config if name == "GPT2Tokenizer" else configs.with_usual_roles(config)
    elif "[UNK]" in vocab and _has_pieces(tokens):
        case = bare_files.case_options(tokens)
        return {"tokenizer_class": "BertTokenizer", "do_lower_case": case.pop("lowercase")} | case | config
    raise ValueError(
        "no file names its tokenizer's class, and its vocabulary does not show how a text is split. "
        f'Name a "tokenizer_class" in tokenizer_config.json, or use {_constructor(folder)}.'
    )


def _class_of_merges(vocab: Vocab, merges: list[str]) -> str | None:
    if bare_files.ends_words(merges):
        return bare_files.class_of_word_ends(vocab)
    if not (set("".join(merges)) <= {" ", *byte_alphabet()} and bare_files.fits_gpt2_pattern(merges)):
        return None
    return "RobertaTokenizer" if vocab.get_itos()[:4] == ["<s>", "<pad>", "</s>", "<unk>"] else "GPT2Tokenizer"


def _has_pieces(tokens: list[str]) -> bool:
    return any(token.startswith("##") and len(token) > 2 for token in tokens)


def _constructor(folder: Path) -> str:
    """The call that fits the files best."""
    for path in _model_files(folder)[:1]:
        if is_tiktoken(path):
            return f"tp.BPETokenizer.from_tiktoken({str(path)!r}, pattern=..., specials=...)"
        return f"tp.from_pretrained({str(path)!r}), which gives the ids of `sentencepiece` (a class may shift them)"
    others = sorted(path.name for path in folder.glob("*vocab*") if path.suffix in (".txt", ".json"))
    path, merges = vocabulary_file(folder, list(dict.fromkeys(_VOCABULARIES + others))), folder / "merges.txt"
    if merges.is_file():
        return f"tp.BPETokenizer({str(path)!r}, {str(merges)!r}), with the pattern= or pre_tokenizer= that fits"
    tokens = bare_files.ordinary_tokens(Vocab.load(path))
    if _has_pieces(tokens):
        return f"tp.WordPieceTokenizer({str(path)!r})"
    longest = max(map(len, tokens), default=0)
    if longest == 1:
        return f"tp.CharTokenizer({str(path)!r})"
    if sum(len(token) == longest and not token.strip("ACGT") for token in tokens) == 4**longest:
        return f"tp.KmerTokenizer({longest}, vocab={str(path)!r})"
    return f"tp.WordTokenizer({str(path)!r}), with a pattern= if whitespace does not divide the tokens"
