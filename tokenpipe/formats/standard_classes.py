"""How transformers' classes build a tokenizer from the files that came before tokenizer.json.

Each function takes a folder and its config. It gives the model's tokens, and the options that spell out the class.
"""

import errno
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenpipe.core.checks import check_count
from tokenpipe.core.files import StrPath, read_json, read_lines
from tokenpipe.formats.configs import ROLE_KEYS, Config, content_of
from tokenpipe.formats.description import Description
from tokenpipe.formats.dna_classes import as_kmers
from tokenpipe.formats.sentencepiece import CONTROL, SPACE, USER_DEFINED, ModelFile, read_model_file
from tokenpipe.formats.steps import Component, Unsupported, replacement
from tokenpipe.formats.templates import FIRST, SECOND
from tokenpipe.vocab import Vocab

Options = dict[str, Any]
Scored = list[tuple[str, float]]

END_OF_WORD = "</w>"
_CLIP_PATTERN = r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
_MOST_EXTRA_IDS = 1 << 16


def read_merges(path: StrPath) -> list[str]:
    lines = [line.strip() for line in read_lines(path, unpack=False)]
    if not lines:
        raise ValueError(f"{path} is empty. Fetch or write it again.")
    return [line for line in lines if line and not line.startswith("#version")]


def vocabulary_file(folder: Path, names: list[str]) -> Path:
    path = next((folder / name for name in names if (folder / name).is_file()), None)
    if path is None:
        message = f"No saved tokenizer (nor tokenizer.json, nor {' or '.join(names)})"
        raise FileNotFoundError(errno.ENOENT, message, str(folder))
    return path


def bos_and_eos(config: Config) -> Options:
    """The template of a class that has none of its own."""
    opening, closing = (_tokens(config, role) if config.get(f"add_{role}_token") else [] for role in ["bos", "eos"])
    single = [*opening, FIRST, *closing]
    types = [0] * len(single) + [1] * len(single)
    return {"template": [*single, *opening, SECOND, *closing], "template_types": types} if len(single) > 1 else {}


def _tokens(config: Config, *roles: str) -> list[str]:
    return [content_of(token) for role in roles if (token := config.get(f"{role}_token")) is not None]


def _bert_template(config: Config) -> Options:
    opening, closing = _tokens(config, "cls"), _tokens(config, "sep")
    return {"template": [*opening, FIRST, *closing, SECOND, *closing]}


def _roberta_template(opening: list[str], closing: list[str]) -> Options:
    template = [*opening, FIRST, *closing, *closing, SECOND, *closing]
    return {"template": template, "template_types": [0] * len(template)}


def _added(token: str, special: bool = True, **flags: bool) -> dict[str, Any]:
    return {"content": token, "special": special, "normalized": False, **flags}


# A vocabulary alone.


def _bert(folder: Path, config: Config) -> Description:
    if config.get("never_split") or not config.get("do_basic_tokenize", True):
        raise Unsupported("never_split or do_basic_tokenize=false")
    tokens = Vocab.load(vocabulary_file(folder, ["vocab.txt", "vocab.json"])).get_itos()
    return Description("wordpiece", tokens, None, {"lowercase": True})


def _esm(folder: Path, config: Config) -> Description:
    """Each token counts wherever it stands, and what lies between tokens and whitespace is unknown."""
    tokens = [token and token.strip() for token in Vocab.load(vocabulary_file(folder, ["vocab.txt"])).get_itos()]
    template = [*_tokens(config, "cls"), FIRST, *_tokens(config, "eos"), SECOND, *_tokens(config, "eos")]
    added = [_added(token, special=False) for token in tokens if token]
    return as_kmers(tokens, template) or Description(
        "word", tokens, None, {"template": template, "added_tokens": added}
    )


def _wav2vec2(folder: Path, config: Config) -> Description:
    """Characters, with nothing around them. The padding token is CTC's blank too."""
    path, language = vocabulary_file(folder, ["vocab.json"]), config.get("target_lang")
    tokens = (Vocab.load(path) if language is None else Vocab(read_json(path)[language])).get_itos()
    if config.get("replace_word_delimiter_char", " ") != " ":
        raise Unsupported("replace_word_delimiter_char")
    delimiter = content_of(config.get("word_delimiter_token", "|"))
    if delimiter not in tokens or delimiter is None:
        delimiter = " " if " " in tokens else None
    special = {content_of(config.get(key)) for key in ROLE_KEYS}
    long_tokens = [token for token in tokens if token and len(token) > 1 and token not in special]
    options = {
        "word_delimiter": delimiter,
        "blank_token": content_of(config["pad_token"]),
        "template": [FIRST, SECOND],
        "added_tokens": [_added(token, special=False, lstrip=True, rstrip=True) for token in long_tokens],
    }
    if config.get("do_lower_case"):  # in spite of its name: a text is put in capitals, and decoded in lower case
        capitals = [token for token in tokens if token and len(token) == 1 and token.isupper()]
        options["normalizer"] = [replacement({"String": letter.lower()}, letter) for letter in capitals]
        spellings = {letter: letter.lower() for letter in capitals} | {delimiter or " ": " "}
        options["decoder"] = [*(replacement({"String": old}, new) for old, new in spellings.items()), {"type": "Fuse"}]
    return Description("char", tokens, None, options)


# A vocabulary with merges.


def _merging(folder: Path, options: Options) -> Description:
    tokens = Vocab.load(vocabulary_file(folder, ["vocab.json"])).get_itos()
    usual = {"merges": read_merges(folder / "merges.txt"), "pattern": "gpt2", "suffix": ""}
    return Description("bpe", tokens, None, usual | options)


def _gpt_neox(folder: Path, config: Config) -> Description:
    return _merging(folder, {"on_unknown": "drop", "normalizer": [{"type": "NFC"}]} | bos_and_eos(config))


def _qwen2(folder: Path, config: Config) -> Description:
    if config.get("add_prefix_space"):
        raise Unsupported("add_prefix_space with Qwen's class")
    description = _gpt_neox(folder, config)
    return description._replace(options=description.options | {"pattern": "cl100k_single_digits"})


def _roberta(folder: Path, config: Config) -> Description:
    options = _roberta_template(_tokens(config, "cls"), _tokens(config, "sep"))
    options["added_tokens"] = [_added(mask, lstrip=True) for mask in [config["mask_token"]] if isinstance(mask, str)]
    return _merging(folder, options | {"on_unknown": "drop", "trim_offsets": "all"})


def clip_options(config: Config) -> Options:
    words = {"type": "Split", "pattern": {"Regex": _CLIP_PATTERN}, "behavior": "Removed", "invert": True}
    options = {
        "normalizer": [{"type": "NFC"}, replacement({"Regex": r"\s+"}, " "), {"type": "Lowercase"}],
        "pre_tokenizer": [words, {"type": "ByteLevel", "add_prefix_space": False}],
        "suffix": END_OF_WORD,
    }
    return options | _roberta_template(_tokens(config, "bos"), _tokens(config, "eos"))


def openai_gpt_options(config: Config) -> Options:
    options = {
        "normalizer": [{"type": "BertNormalizer", "lowercase": True}],
        "pre_tokenizer": [{"type": "BertPreTokenizer"}],
        "decoder": [{"type": "BPEDecoder", "suffix": END_OF_WORD}],
        "suffix": END_OF_WORD,
    }
    return options | bos_and_eos(config)


# A SentencePiece model. These classes take its pieces, and have their own rules for whitespace.


def _model_file(folder: Path, name: str) -> ModelFile:
    return read_model_file(vocabulary_file(folder, [name, "tokenizer.model"]))


def _scored(model: ModelFile) -> Scored:
    return [(piece.text, piece.score) for piece in model.pieces]


def _unscored(tokens: list[str]) -> Scored:
    return [(token, 0.0) for token in tokens]


def _charsmap(model: ModelFile) -> list[Component]:
    charsmap = model.normalizer.charsmap
    return [{"type": "Precompiled", "precompiled_charsmap": charsmap}] if charsmap else []


def _unigram(model: ModelFile, scored: Scored, config: Config, options: Options) -> Description:
    metaspace = {"type": "Metaspace", "prepend_scheme": "always" if config.get("add_prefix_space", True) else "never"}
    usual = {
        "scores": [score for _, score in scored],
        "normalizer": _charsmap(model),
        "pre_tokenizer": [{"type": "WhitespaceSplit"}, metaspace],
        "decoder": [metaspace],
        "added_tokens": list(map(_added, model.texts(CONTROL))),
    }
    return Description("unigram", [token for token, _ in scored], None, usual | options)


def _t5(folder: Path, config: Config) -> Description:
    model, count = _model_file(folder, "spiece.model"), config.get("extra_ids", 100)
    check_count("extra_ids", count, 0)
    if count > _MOST_EXTRA_IDS:
        raise ValueError(f"it asks for {count:,} extra_ids, and the most is {_MOST_EXTRA_IDS:,}.")
    sentinels, end = [f"<extra_id_{number}>" for number in reversed(range(count))], _tokens(config, "eos")
    template = [FIRST, *end, SECOND, *end]
    options = {"template": template, "template_types": [0] * len(template)}
    options["added_tokens"] = list(map(_added, [*model.texts(CONTROL), *sentinels]))
    return _unigram(model, _scored(model) + _unscored(sentinels), {}, options)


def _xlm_roberta(folder: Path, config: Config) -> Description:
    """The ids are fairseq's, whose first four are its own."""
    model = _model_file(folder, "sentencepiece.bpe.model")
    first, last = _unscored(_tokens(config, "bos", "pad", "eos", "unk")), _unscored(_tokens(config, "mask"))
    template = _roberta_template(_tokens(config, "bos"), _tokens(config, "eos"))
    return _unigram(model, first + _scored(model)[3:] + last, config, template)


def _camembert(folder: Path, config: Config) -> Description:
    model, unused = _model_file(folder, "sentencepiece.bpe.model"), "NOTUSED"
    first = _unscored([f"<s>{unused}", *_tokens(config, "pad"), f"</s>{unused}", *_tokens(config, "unk")])
    scored = [*first, (f"<unk>{unused}", -100.0), *_scored(model)[1:], *_unscored(_tokens(config, "mask"))]
    options = _roberta_template(_tokens(config, "bos"), _tokens(config, "eos"))
    options["added_tokens"] = [_added(mask, lstrip=True) for mask in [config["mask_token"]] if isinstance(mask, str)]
    return _unigram(model, scored, config, options)


def _plain_letters(model: ModelFile, keep_accents: bool, lowercase: bool) -> list[Component]:
    quotes = [replacement({"String": pair}, '"') for pair in ["``", "''"]]
    kinds = ["NFKD", "StripAccents"] * (not keep_accents) + ["Lowercase"] * bool(lowercase)
    return [*quotes, *({"type": kind} for kind in kinds), *_charsmap(model)]


def _albert(folder: Path, config: Config) -> Description:
    model = _model_file(folder, "spiece.model")
    normalizer = _plain_letters(model, config.get("keep_accents", False), config.get("do_lower_case", True))
    return _unigram(model, _scored(model), config, {"normalizer": normalizer} | _bert_template(config))


def _xlnet(folder: Path, config: Config) -> Description:
    model, (sep, cls) = _model_file(folder, "spiece.model"), _tokens(config, "sep", "cls")
    options = {
        "normalizer": _plain_letters(model, False, config.get("do_lower_case", False)),
        "template": [FIRST, sep, SECOND, sep, cls],
        "template_types": [0, 0, 1, 1, 2],
        "single_template": [FIRST, sep, cls],
        "single_template_types": [0, 0, 2],
    }
    return _unigram(model, _scored(model), {}, options)


def _deberta_v2(folder: Path, config: Config) -> Description:
    model = _model_file(folder, "spm.model")
    strip = {"type": "Strip", "strip_left": False, "strip_right": True}
    normalizer = [replacement({"Regex": r"\s{2,}|[\n\r\t]"}, " "), {"type": "NFC"}, strip]
    if model.normalizer.charsmap:
        normalizer = [*_charsmap(model), strip, replacement({"Regex": " {2,}"}, " ")]
    metaspace = {"type": "Metaspace", "prepend_scheme": "always" if config.get("add_prefix_space", True) else "first"}
    options = {
        "normalizer": [{"type": "Lowercase"}] * bool(config.get("do_lower_case")) + normalizer,
        "pre_tokenizer": [{"type": "Punctuation"}] * bool(config.get("split_by_punct")) + [metaspace],
        "decoder": [metaspace],
        "added_tokens": [
            *map(_added, model.texts(CONTROL)),
            *(_added(mask) | {"id": len(model.pieces)} for mask in _tokens(config, "mask")),  # it may have no piece
        ],
    }
    return _unigram(model, _scored(model), config, options | _bert_template(config))


def _llama(folder: Path, config: Config) -> Description:
    """The merges are in the order of the ids, whatever the scores are."""
    model = _model_file(folder, "tokenizer.model")
    tokens: list[Any] = [piece.text for piece in model.pieces]
    splits, known = ((token[:at], token[at:]) for token in tokens for at in range(1, len(token))), set(tokens)
    prefixed = config.get("add_prefix_space") is not False
    scheme = "never" if not prefixed else "always" if config.get("legacy") else "first"
    decoder = [replacement({"String": SPACE}, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    symbols = [_added(token, special=False) for token in model.texts(USER_DEFINED)]
    options = {
        "merges": [pair for pair in splits if known.issuperset(pair)],
        "byte_fallback": True,
        "on_unknown": "drop",
        "pre_tokenizer": [{"type": "Metaspace", "prepend_scheme": scheme, "split": False}],
        "decoder": decoder + [{"type": "Strip", "content": " ", "start": 1}] * prefixed,
        "added_tokens": [*map(_added, model.texts(CONTROL)), *symbols],
    }
    return Description("bpe", tokens, None, options | bos_and_eos({"bos_token": "<s>", "eos_token": "</s>"} | config))


STANDARD_CLASSES: dict[str, Callable[[Path, Config], Description]] = {
    "albert": _albert,
    "bert": _bert,
    "camembert": _camembert,
    "clip": lambda folder, config: _merging(folder, clip_options(config)),
    "debertav2": _deberta_v2,
    "esm": _esm,
    "gpt2": lambda folder, config: _merging(folder, {"on_unknown": "drop"} | bos_and_eos(config)),
    "gptneox": _gpt_neox,
    "llama": _llama,
    "openaigpt": lambda folder, config: _merging(folder, openai_gpt_options(config)),
    "qwen2": _qwen2,
    "roberta": _roberta,
    "t5": _t5,
    "wav2vec2": _wav2vec2,
    "xlmroberta": _xlm_roberta,
    "xlnet": _xlnet,
}
