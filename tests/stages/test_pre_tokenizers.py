"""The pre-tokenizers that go by single characters, against `tokenizers`."""

import random

import pytest
import torch
from reference import assert_rows, assert_same, both_from, sweep

import tokenpipe as tp
from tokenpipe.tables.merges import byte_alphabet

FRAGMENTS = [
    *"ab1_  \t\n.,!-$½é\u0301\u200d\xa0\u3000—。▁яΩ語かカー한😀\u0378\U0001e900",
    "<x>",
    "plain" * 14,
    "?!" * 33,
]
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
STEPS = {
    "words": {"type": "Whitespace"},
    "spaces": {"type": "WhitespaceSplit"},
    "scripts": {"type": "UnicodeScripts"},
    **{behavior: {"type": "Punctuation", "behavior": behavior} for behavior in BEHAVIORS},
    **{f"at_{ord(char):x}": {"type": "CharDelimiterSplit", "delimiter": char} for char in "a▁😀"},
    **{f"each_{length}": {"type": "FixedLength", "length": length} for length in [1, 3, 2**62]},
}


def pair(names):
    """The pieces show in the word ids, and in the merges that are made."""
    spelling = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    merges = [[left, right] for left in "ab1.!Ġ" for right in "ab1.!Ġ"]
    tokens = [*byte_alphabet(), *map("".join, merges)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tok, reference = both_from(
        {
            "added_tokens": [{"id": len(tokens), "content": "<x>", "special": True} | flags],
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*map(STEPS.get, names.split()), spelling]},
            "model": {"type": "BPE", "vocab": {token: at for at, token in enumerate(tokens)}, "merges": merges},
            "decoder": spelling,
        }
    )
    tok.pad_token = "<x>"
    return tok, reference


def texts(count):
    draw = random.Random(0)
    chosen = [draw.sample(FRAGMENTS, draw.choice([3, len(FRAGMENTS)])) for _ in range(count)]
    return ["", *("".join(draw.choices(some, k=draw.choice([1, 2, 5, 20]))) for some in chosen), ""]


@pytest.mark.parametrize("names", [*STEPS, "scripts Contiguous each_3", "at_61 each_3 words scripts"])
def test_pieces(names):
    assert_same(*pair(names), texts(300))
    assert_same(*pair(names), ["", " "])


@pytest.mark.full
@pytest.mark.parametrize("name", ["words", "scripts", "Contiguous"])
def test_every_character(name):
    tok, reference = tp.WordTokenizer(["<pad>", "<unk>"], pre_tokenizer=STEPS[name]), pair(name)[1]
    rows = [row for row in sweep("a_") if not "\U00040000" < row[1] < "\U000e0000" and row[1] < "\U000f0100"]
    expected = [[list(span) for _, span in reference.pre_tokenizer[0].pre_tokenize_str(row)] for row in rows]
    batch = tok(rows, return_offsets=True)
    spans = [
        row[:length].tolist()
        for row, length in zip(batch["offset_mapping"], batch["attention_mask"].sum(1), strict=True)
    ]
    assert_rows(rows, spans, expected)


@pytest.mark.full
@pytest.mark.skipif(torch.__version__ < "2.13", reason="open sizes need a newer torch.export")
@pytest.mark.parametrize("export", [tp.export.torchscript, tp.export.program])
def test_exported(export, tmp_path):
    """An export compares the file's results with the module's."""
    tok = tp.WordTokenizer.fit(texts(100), pre_tokenizer=[STEPS["scripts"], STEPS["each_3"]])
    export(tok, tmp_path / "tok", examples=texts(100))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"type": "FixedLength", "length": 0}, "at least 1"),
        ({"type": "CharDelimiterSplit", "delimiter": "ab"}, "one character"),
        ({"type": "Punctuation", "behavior": "Kept"}, "behavior"),
    ],
)
def test_bad_settings(step, message):
    with pytest.raises(ValueError, match=message):
        tp.WordTokenizer(["a"], pre_tokenizer=step)
