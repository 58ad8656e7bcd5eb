"""The normalizers of tokenizer.json against `tokenizers`, and SentencePiece's rules against `sentencepiece`."""

import base64
import io
import random
from functools import cache

import pytest
import sentencepiece
import torch
from reference import EVERY_CHARACTER, assert_rows, assert_same, both_from, sweep
from sentencepiece.sentencepiece_model_pb2 import ModelProto, NormalizerSpec

import tokenpipe as tp
from tokenpipe.tables.merges import byte_alphabet

# Letters, marks of many classes, jamo, composites, and what joins or parts grapheme clusters.
FRAGMENTS = [
    *"aaeosAİΣ<=  \t\r\n\0\x1e\x7f\xa0\u3000\ufeff\u200b▁",
    *"\u0301\u0301\u0302\u0307\u0308\u0313\u031b\u0323\u0327\u0334\u0338\u0342\u0344\u0345\u05b0\u0f71\u0f72\u0f73",
    *"éạơậαᾆΐÅ\u212bｅﬁ½™©ﷺ㌀¨ẛｶﾞかゞ\u3099，語😀\U0001d160\U0002f800\U00011099\U000110ba",
    *"\u1100\u1161\u11a8가각ㄱㅏ\u0cc6\u0cc2\u0cd5\u0915\u0958\u093c\u094d\u093e\u0e33",
    *[
        "\u200d",
        "\u200c",
        "\ufe0f",
        "\u0600",
        "\u0d4e",
        "🇩",
        "\r\n",
        "\u0915\u094d",
        "©\u200d",
        "<x>",
        "plain text " * 7,
    ],
]
OWN_RULES = {
    "a": "b",
    "ab": "",
    "abc": "a long way",
    "e\u0301": "E",
    "o\u0301\u0301": "0",
    "\r": "R",
    "\n": "",
    "é": "ee",
}
OWN_RULES |= dict.fromkeys(["©", "\u0915", "\u0301", "\u0600", "\u1161", "\u11a8", "가", "😀"], "#")


@cache
def charsmap(name):
    given = {"norm_map": [*OWN_RULES.items()]} if name == "own" else {"rule_name": name}
    spec = sentencepiece.SentencePieceNormalizer(**given).serialized_normalizer_spec()
    return base64.b64encode(NormalizerSpec.FromString(spec).precompiled_charsmap).decode()


def step(name):
    kind, _, detail = name.partition(":")
    settings = {
        "Precompiled": lambda: {"precompiled_charsmap": charsmap(detail)},
        "Strip": lambda: {"strip_left": detail != "right", "strip_right": detail != "left"},
        "BertNormalizer": lambda: {"clean_text": True, "handle_chinese_chars": True, "lowercase": True},
    }
    return {"type": kind} | settings.get(kind, dict)()


def byte_by_byte(names, pre_tokenizers=()):
    """Its ids are the bytes of the normalized text, so its offsets are those of each."""
    spelling = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tok, reference = both_from(
        {
            "added_tokens": [{"id": 256, "content": "<x>", "special": True} | flags],
            "normalizer": {"type": "Sequence", "normalizers": list(map(step, names.split()))},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*pre_tokenizers, spelling]},
            "model": {"type": "BPE", "vocab": {char: byte for byte, char in enumerate(byte_alphabet())}, "merges": []},
            "decoder": spelling,
        }
    )
    tok.pad_token = "<x>"
    return tok, reference


def texts(count, fragments=FRAGMENTS):
    draw = random.Random(0)
    chosen = [draw.sample(fragments, draw.choice([3, 8, len(fragments)])) for _ in range(count)]
    return ["", *("".join(draw.choices(some, k=draw.choice([1, 2, 4, 12]))) for some in chosen), ""]


STEPS = ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "Strip", "Strip:left", "Strip:right"]
STEPS += ["Precompiled:nmt_nfkc", "Precompiled:nfkc_cf", "Precompiled:own"]
SEQUENCES = [
    "NFKD StripAccents Lowercase Precompiled:nmt_nfkc Strip",
    "Strip Nmt NFKC Strip:right",
    "ByteLevel NFD BertNormalizer NFC",
    "NFKC BertNormalizer Strip ByteLevel Lowercase",
]


@pytest.mark.parametrize("names", STEPS + SEQUENCES)
def test_ids_and_offsets(names):
    tok, reference = byte_by_byte(names)
    assert_same(tok, reference, texts(1000))
    assert_same(tok, reference, ["plain text", ""])


@pytest.mark.full
@pytest.mark.parametrize("name", ["NFC", "NFKD", "Lowercase", "StripAccents", "Nmt", "Precompiled:nmt_nfkc"])
def test_every_character(name):
    tok, reference = byte_by_byte(name)
    rows = sweep("_")
    expected = [list(reference.normalizer.normalize_str(row).encode()) for row in rows]
    assert_rows(rows, tok.encode_batch(rows).tolist(), expected)


@pytest.mark.parametrize("form", ["NFC", "NFKC"])
def test_every_composite_is_composed_again(form):
    tok, reference = byte_by_byte(form)
    decompose = byte_by_byte("NFD")[1].normalizer.normalize_str
    assert_same(tok, reference, [decompose("".join(EVERY_CHARACTER[at : at + 256])) for at in range(0, 0x3400, 256)])


@pytest.mark.parametrize("name", ["NFC", "NFKD", "Precompiled:own", "Strip"])
def test_long_runs(name, engine):
    tok, reference = byte_by_byte(name)
    rows = [
        "a" + "\u0301\u0323\u0334" * 20_000,
        "\u0915" + "\u094d" * 50_000 + "\u0915\u0301",
        " " * 99_999,
        "ﷺ" * 9999,
    ]
    expected = [list(reference.normalizer.normalize_str(row).encode()) for row in rows]
    assert_rows(rows, tok.encode_batch(rows).tolist(), expected)


@pytest.mark.parametrize("name", ["NFKC", "Precompiled:nmt_nfkc", "Strip"])
def test_the_start_of_a_row_is_where_the_reference_has_it(name):
    first = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": True}
    assert_same(*byte_by_byte(name, [first]), texts(300))


def sentencepiece_pair(name, symbols):
    """A model that does nothing to spaces, and ours."""
    file = io.BytesIO()
    settings = {"model_type": "char", "user_defined_symbols": symbols, "minloglevel": 2, "hard_vocab_limit": False}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(["text"]), model_writer=file, **settings)
    model = ModelProto.FromString(file.getvalue())
    spec = model.normalizer_spec
    spec.add_dummy_prefix = spec.remove_extra_whitespaces = spec.escape_whitespaces = False
    spec.precompiled_charsmap = base64.b64decode(charsmap(name))
    ours = {"type": "SentencePieceCharsmap", "precompiled_charsmap": charsmap(name), "user_symbols": symbols}
    reference = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
    return tp.BPETokenizer([*byte_alphabet(), "<pad>"], [], normalizer=ours, pad_token="<pad>"), reference


@pytest.mark.parametrize("symbols", [[], ["ﬁ½", "<x>", "\u0301a", "bc", "ｅ"]])
@pytest.mark.parametrize("name", ["nmt_nfkc", "own"])
def test_rules_as_sentencepiece_applies_them(name, symbols, engine):
    tok, reference = sentencepiece_pair(name, symbols)
    rows = texts(1000, [*FRAGMENTS, *OWN_RULES, *symbols * 4])
    assert_rows(rows, tok.encode_batch(rows).tolist(), [list(reference.normalize(row).encode()) for row in rows])


def test_a_replacement_stands_for_the_start_of_its_key():
    tok, _ = sentencepiece_pair("nmt_nfkc", [])
    assert tok(["\x1eaﬁe\u0301b"], return_offsets=True)["offset_mapping"][0, :, 0].tolist() == [1, 2, 2, 3, 3, 5]


def test_saving_says_that_tokenizer_json_has_other_rules(tmp_path):
    tok, _ = sentencepiece_pair("nmt_nfkc", ["ﬁ½"])
    with pytest.warns(UserWarning, match="how SentencePiece normalizes"):
        tok.save_pretrained(tmp_path)
    assert tp.from_pretrained(tmp_path).encode("ｅ\u0301ﬁ½") == list("éﬁ½".encode())
    assert tp.from_pretrained(tmp_path / "tokenizer.json").encode("ｅ\u0301ﬁ") == list(b"efi")


def test_damaged_rules_are_refused_or_do_no_harm():
    draw, sound, rows = random.Random(0), base64.b64decode(charsmap("own")), texts(50, [*OWN_RULES, "c"])
    refusals = []
    for _ in range(30):
        data = bytearray(sound[: draw.choice([len(sound)] * 4 + [draw.randrange(len(sound))])])
        for at in draw.choices(range(len(data)), k=8):
            data[at] = draw.randrange(256)
        normalizer = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(data).decode()}
        try:
            ids = tp.BPETokenizer(list(byte_alphabet()), [], normalizer=normalizer).encode_batch(rows)
            bytes(ids.values.tolist()).decode()
        except ValueError as error:
            refusals.append(str(error))
    assert refusals
    assert all("precompiled_charsmap is not" in refusal for refusal in refusals)


def every_stage():
    names = ["NFKC", "Strip", "Precompiled:own"]
    own = {"type": "SentencePieceCharsmap", "precompiled_charsmap": charsmap("nmt_nfkc"), "user_symbols": ["a\u0301"]}
    return tp.BPETokenizer([*byte_alphabet(), "<pad>"], [], normalizer=[*map(step, names), own], pad_token="<pad>")


@pytest.mark.full
def test_scripted():
    tok, rows = every_stage(), texts(200)
    scripted = torch.jit.script(tok)
    for some in [rows, ["plain"], [""]]:
        assert torch.equal(scripted(some)["input_ids"], tok(some)["input_ids"])


@pytest.mark.full
@pytest.mark.skipif(torch.__version__ < "2.13", reason="open sizes need a newer torch.export")
def test_exported(tmp_path):
    """An export compares the file's results with the module's."""
    tok = tp.CharTokenizer.fit(texts(200), normalizer=[step("Precompiled:own"), step("NFKC")])
    tp.export.onnx(tok, tmp_path / "tok.onnx", examples=texts(200))
