"""Draw a tokenizer.json, and texts for it, from a seed."""

import json
import random

import tokenizers
from tokenizers import trainers

WORDS = "the cat sat on a mat The CAT it's DON'T naïve café Ångström хорошо ΟΔΟΣ 日本語 かな 한국어 ﬁn ＡＢ ½"
SIGNS = "1 23 4567 3.5 a1 , . !? ... - _ ' `` ( ) $ € 😀 ▁ ## </w> <x> <X> [new] ab ba aab | İ ß"
FRAGMENTS = [
    *WORDS.split(),
    *SIGNS.split(),
    *["e\u0301", "a\u0323\u0307", "\u1112\u1161\u11ab", "\u200d", "\x00", "\ufeff", "<0x41>"],
    *[" "] * 25,
    *["  ", "   ", "\t", "\n", "\r\n", "\n\n", "\xa0", "\u3000"],
]
REGEXES = [
    r"\s+",
    r" {2,}",
    r"\d{1,2}",
    r"[^\w\s]",
    r"\p{L}+",
    r"a+?b",
    r"^\s",
    r"\s$",
    r"\b",
    r"(?i:cat)|t(?!h)",
    r"x*",
]
STRINGS = [" ", "a", "ab", "▁", "é", "``", ""]
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
SPECIALS = ["<unk>", "<pad>", "<s>", "</s>"]


def texts(draw, count):
    return ["".join(draw.choices(FRAGMENTS, k=draw.choice([0, 1, 2, 5, 12, 40]))) for _ in range(count)]


def flag(draw):
    return draw.random() < 0.5


def pattern(draw):
    return {"Regex": draw.choice(REGEXES)} if flag(draw) else {"String": draw.choice(STRINGS)}


def metaspace(draw):
    scheme = draw.choice(["always", "first", "never"])
    return {"type": "Metaspace", "replacement": draw.choice("▁▁_"), "prepend_scheme": scheme, "split": flag(draw)}


def byte_level(draw):
    return {"type": "ByteLevel"} | {name: flag(draw) for name in ["add_prefix_space", "trim_offsets", "use_regex"]}


def normalizer(draw):
    plain = ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "ByteLevel"]
    bert = {name: flag(draw) for name in ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"]}
    return draw.choice(
        [
            *({"type": name} for name in plain),
            {"type": "Strip", "strip_left": flag(draw), "strip_right": flag(draw)},
            {"type": "Prepend", "prepend": draw.choice(["▁", "a "])},
            *(
                {"type": "Replace", "pattern": pattern(draw), "content": draw.choice(["", " ", "▁", "xy"])}
                for _ in "ab"
            ),
            {"type": "BertNormalizer"} | bert,
        ]
    )


def pre_tokenizer(draw):
    return draw.choice(
        [
            *({"type": name} for name in ["Whitespace", "WhitespaceSplit", "UnicodeScripts", "BertPreTokenizer"]),
            *(
                {"type": "Split", "pattern": pattern(draw), "behavior": draw.choice(BEHAVIORS), "invert": flag(draw)}
                for _ in range(3)
            ),
            *[metaspace(draw), metaspace(draw), byte_level(draw), byte_level(draw)],
            {"type": "Punctuation", "behavior": draw.choice(BEHAVIORS)},
            {"type": "Digits", "individual_digits": flag(draw)},
            {"type": "CharDelimiterSplit", "delimiter": draw.choice(" a▁")},
            {"type": "FixedLength", "length": draw.randint(1, 5)},
        ]
    )


def decoder(draw):
    return draw.choice(
        [
            *[{"type": "ByteFallback"}, {"type": "Fuse"}, metaspace(draw), byte_level(draw)],
            {"type": "WordPiece", "prefix": "##", "cleanup": flag(draw)},
            {"type": "BPEDecoder", "suffix": "</w>"},
            {"type": "CTC", "pad_token": "<pad>", "word_delimiter_token": "|", "cleanup": flag(draw)},
            {"type": "Replace", "pattern": pattern(draw), "content": draw.choice(["", " ", "é"])},
            {"type": "Strip", "content": draw.choice(" ▁a"), "start": draw.randint(0, 2), "stop": 0},
        ]
    )


def sequence(draw, step, key):
    steps = [step(draw) for _ in range(draw.choice([0, 1, 1, 2, 3]))]
    return {"type": "Sequence", key: steps} if steps else None


def template(draw):
    def items(names):
        names = [*names, *draw.choices(SPECIALS[2:], k=draw.randint(0, 3))]
        draw.shuffle(names)
        kinds = ["Sequence" if name in "AB" else "SpecialToken" for name in names]
        return [{kind: {"id": name, "type_id": draw.randint(0, 3)}} for kind, name in zip(kinds, names, strict=True)]

    tokens = {token: {"id": token, "ids": [SPECIALS.index(token)], "tokens": [token]} for token in SPECIALS[2:]}
    return {"type": "TemplateProcessing", "single": items("A"), "pair": items("AB"), "special_tokens": tokens}


def trained(draw, data):
    """With a model that the reference has learnt, so that it fits the steps before it."""
    settings = {"special_tokens": SPECIALS, "show_progress": False, "vocab_size": draw.choice([150, 260])}
    kind = draw.choice(["BPE", "BPE", "Unigram", "WordPiece", "WordLevel"])
    model = {"type": kind, "vocab": {}, "unk_token": "<unk>"}
    if kind == "BPE":
        affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
        affixes = {name: affix for name, affix in affixes.items() if draw.random() < 0.2}
        model, settings = (
            model | {"merges": [], "fuse_unk": flag(draw), "ignore_merges": flag(draw)},
            settings | affixes,
        )
    elif kind == "WordPiece":
        model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    elif kind == "Unigram":
        model, settings = {"type": kind, "vocab": [["<unk>", 0]], "unk_id": 0}, settings | {"unk_token": "<unk>"}
        settings["vocab_size"] = 400
    learner = tokenizers.Tokenizer.from_str(json.dumps(data | {"model": model}))
    learner.train_from_iterator(texts(draw, 12), getattr(trainers, f"{kind.replace('BPE', 'Bpe')}Trainer")(**settings))
    data = json.loads(learner.to_str())
    model = data["model"]
    has_affixes = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if kind in ["BPE", "Unigram"] and not has_affixes and flag(draw):  # with both, its offsets leave the text
        model["byte_fallback"], missing = True, [f"<0x{byte:02X}>" for byte in range(256)]
        if kind == "BPE":
            size = len(model["vocab"])
            model["vocab"] |= {
                token: size + at for at, token in enumerate(t for t in missing if t not in model["vocab"])
            }
        else:
            model["vocab"] += [[token, -20.0] for token in missing if token not in dict(model["vocab"])]
    return data


def pipeline(seed):
    """The reference, and the source of further random draws."""
    draw = random.Random(seed)
    while True:
        try:
            return drawn_pipeline(draw), draw
        except BaseException as error:
            if not is_panic(error):
                raise


def is_panic(error):
    """The reference fails like this on some orders of normalizers."""
    return type(error).__name__ == "PanicException"


def drawn_pipeline(draw):
    data = {
        "normalizer": sequence(draw, normalizer, "normalizers"),
        "pre_tokenizer": sequence(draw, pre_tokenizer, "pretokenizers"),
        "decoder": sequence(draw, decoder, "decoders") or {"type": "Fuse"},
    }
    data = trained(draw, data) | {"post_processor": draw.choice([None, template(draw), template(draw)])}
    reference = tokenizers.Tokenizer.from_str(json.dumps(data))
    for content in draw.sample(["<x>", "[new]", "cat", "本語"], draw.randint(0, 2)):
        flags = {name: draw.random() < 0.3 for name in ["lstrip", "rstrip", "single_word", "normalized"]}
        reference.add_tokens([tokenizers.AddedToken(content, **flags)])
    return reference
