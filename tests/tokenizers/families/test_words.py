import json
import random
import re
import unicodedata
from collections import Counter

import oracles
import pytest
import torch
from engines import on_triton_too
from tiers import full_except

import tokenpipe as tp


def code_points_that_both_know():
    version = tuple(map(int, unicodedata.unidata_version.split(".")))
    data = unicodedata if version <= (15, 1, 0) else unicodedata.ucd_3_2_0
    changed = "\u1734" if version < (14, 0, 0) else ""  # case-ignorable until then
    chars = (char for char in map(chr, range(0x110000)) if char != changed)
    return [char for char in chars if data.category(char) not in ("Cn", "Cs", "Co")]


@pytest.mark.full
@pytest.mark.parametrize(
    ("family", "options", "split"),
    [
        (tp.WordTokenizer, {}, str.split),
        (tp.WordTokenizer, {"lowercase": True}, lambda text: text.lower().split()),
        (tp.CaptionTokenizer, {}, oracles.caption),
    ],
)
def test_every_code_point(family, options, split, engine):
    # The sigmas show whether a character is cased, case-ignorable or neither.
    chars = code_points_that_both_know()
    rows = ["".join(f"{c}Σ AΣ{c}a " for c in chars[start : start + 500]) for start in range(0, len(chars), 500)]
    expected = list(map(split, rows))
    tok = family(sorted({word for row in expected for word in row}), **options)
    assert tok.encode_batch(rows).tolist() == list(map(tok.vocab, expected))


def test_fit_orders_by_frequency_then_code_point(engine):
    tok = tp.WordTokenizer.fit(iter(["b a é Z c c <PAD> <unk>", "😀 \uffff c b"]))
    assert list(tok.vocab) == ["<PAD>", "<EDGE>", "<UNK>", "c", "b", "<unk>", "Z", "a", "é", "\uffff", "😀"]
    assert (tok.pad_id, tok.edge_id, tok.unk_id, tok.bos_id, tok.vocab_size) == (0, 1, 2, None, 11)


def test_fit_options():
    texts = ["a a a b b c <s>"]
    assert list(tp.WordTokenizer.fit(texts, min_freq=2).vocab)[3:] == ["a", "b"]
    assert list(tp.WordTokenizer.fit(texts, max_size=5, specials=["<x>"]).vocab)[3:] == ["<x>", "a"]
    assert tp.WordTokenizer.fit(texts).bos_id is None
    assert tp.WordTokenizer.fit([]).vocab_size == 3
    named = tp.WordTokenizer.fit(texts, pad_token="_", unk_token=None, bos_token="<s>")
    assert list(named.vocab) == ["_", "<EDGE>", "<s>", "a", "b", "c"]
    with pytest.raises(ValueError, match="max_size must be at least 3"):
        tp.WordTokenizer.fit(texts, max_size=2)
    with pytest.raises(TypeError, match="read_texts"):
        tp.WordTokenizer.fit("corpus.txt")
    with pytest.raises(TypeError, match="Row 200000 is NoneType"):
        tp.WordTokenizer.fit(["a b"] * 200_000 + [None])


@on_triton_too
def test_a_users_words_are_not_control_tokens(engine):
    tok = tp.WordTokenizer.fit(["a b c"])
    assert tok.encode("a <PAD>") == [3, 2]
    tok.parse_special_tokens = True
    assert tok.encode("a <PAD>") == [3, 0]


@on_triton_too
def test_words_that_came_split_stay_whole(engine):
    tok = tp.WordTokenizer.fit([["New York", "isn't"]], split="basic_english")
    assert list(tok.vocab)[3:] == ["isn't", "new york"]
    batch = tok([["NEW YORK", "z", "isn't"], []], return_offsets=True)
    assert batch["input_ids"].tolist() == [[4, 2, 3], [0, 0, 0]]
    assert batch["word_ids"].tolist() == [[0, 1, 2], [-1, -1, -1]]
    assert batch["offset_mapping"][0].tolist() == [[0, 8], [0, 1], [0, 5]]


def test_offsets_are_in_characters_of_the_original():
    tok = tp.WordTokenizer.fit(["i̇ é"], split="basic_english", parse_special_tokens=True)
    text = ' İ  "É"<br />x<PAD>,'
    spans = tok(["é", text], return_offsets=True)["offset_mapping"][1].tolist()
    assert [text[start:end] for start, end in spans] == ["İ", "É", "x", "<PAD>", ","]


def test_basic_english_cases_from_torchtext(data, engine):
    cases = json.loads((data / "torchtext/expected.json").read_text(encoding="utf-8"))["basic_english"]
    tok = tp.WordTokenizer.fit(list(cases), split="basic_english")
    assert {text: tok.tokenize(text) for text in cases} == cases


def test_against_the_real_torchtext(data):
    utils = pytest.importorskip("torchtext.data.utils")
    build = pytest.importorskip("torchtext.vocab").build_vocab_from_iterator
    lines = [*tp.read_texts(data / "text/wikitext2.valid.txt"), *tp.read_texts(data / "text/udhr.tsv", 1)]
    words = list(map(utils.get_tokenizer("basic_english"), lines))
    vocab = build(words, min_freq=2, specials=["<unk>", "<pad>"])
    vocab.set_default_index(0)
    assert tp.WordTokenizer(vocab, split="basic_english").encode_batch(lines).tolist() == list(map(vocab, words))


@pytest.mark.parametrize("name", full_except(["wikitext2.test.txt", "tinyshakespeare.txt", "udhr.tsv"], "udhr.tsv"))
def test_real_text(data, name, engine):
    lines = (data / "text" / name).read_text(encoding="utf-8").split("\n")
    tok = tp.WordTokenizer.fit(lines, min_freq=2, lowercase=True)
    counts = Counter(" ".join(lines).lower().split())
    assert list(tok.vocab)[3:] == sorted((w for w in counts if counts[w] >= 2), key=lambda w: (-counts[w], w))
    assert tok.encode_batch(lines).tolist() == [tok.vocab(line.lower().split()) for line in lines]


@pytest.mark.parametrize("most", [None, 3, 100])
@pytest.mark.parametrize("prefix", ["", "é" * 70])
def test_words_that_tie_are_in_the_order_of_their_code_points(prefix, most):
    draw = random.Random(0)
    words = [prefix + "".join(draw.choices("\0ab\x7fé\uffff\U0010ffff", k=draw.randint(1, 5))) for _ in range(5000)]
    counts = Counter(words)
    expected = sorted(counts, key=lambda word: (-counts[word], word))
    assert list(tp.WordTokenizer.fit(words, max_size=most).vocab)[3:] == expected[: most and most - 3]


def test_a_torchtext_file_serves_as_a_vocabulary(data):
    tok = tp.WordTokenizer(data / "torchtext/tt006_unk.pt")
    assert (tok.unk_id, tok.pad_id) == (0, 1)
    assert tok.encode("the <UNK> zzz") == [2, 9, 0]


@on_triton_too
def test_captions(engine):
    tok = tp.CaptionTokenizer.fit(["b [MASK] a.", "It's 3,5"], max_length=4, padding="max_length")
    assert list(tok.vocab) == ["[PAD]", "[MASK]", ",", ".", "3", "5", "a", "b", "it", "s"]
    assert tok.tokenize("It's 3.5, [mask]!") == ["it", "s", "3", ".", "5", ",", "[MASK]"]
    batch = tok(["", "A[pAd]b"])
    assert batch["input_ids"].tolist() == [[0, 0, 0, 0], [6, 0, 7, 0]]
    assert batch["attention_mask"].tolist() == [[False] * 4, [True, True, True, False]]
    assert tok.decode([6, 1, 3, 0]) == "a [MASK] . [PAD]"
    assert tok.decode(torch.tensor([6, 1, 3, 0]), skip_special_tokens=True) == "a ."
    with pytest.raises(ValueError, match="Row 2 has the token 'Zébra'"):
        tok(["a", "", "b Zébra"])
    with pytest.raises(torch.jit.Error, match="Row 1 has the token 'Zébra'"):
        torch.jit.script(tok)(["a", "b Zébra"])


def test_real_captions(data, engine):
    captions = list(tp.read_texts(data / "captions/Mar1and2_RandomTest-regular.json", "caption"))
    tok = tp.CaptionTokenizer(data / "captions/Mar1and2_Tokenizer-regular.pkl", max_length=100, padding="max_length")
    expected = [tok.vocab(re.findall(r"\w+|\.", caption)) for caption in captions]
    assert tok(captions)["input_ids"].tolist() == oracles.pad(expected, 0, 100)


@on_triton_too
def test_a_special_token_spelled_like_a_word_is_not_found_inside_one(engine):
    tok = tp.CaptionTokenizer.fit(["a drunk person"], unk_token="UNK")
    assert tok.tokenize("a drunk unk") == ["a", "drunk", "UNK"]
