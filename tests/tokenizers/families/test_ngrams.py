"""N-grams of words, as torchtext makes them, and the bags that `nn.EmbeddingBag` takes."""

import random
from collections import Counter
from itertools import chain

import pytest
import torch
from oracles import basic_english
from tiers import full_except

import tokenpipe as tp

LINES = ["The cat sat.", "the cat, the dog", "", "cat", "A dog<br />sat on the é" + "x" * 70]


def ngrams(words, longest):
    """What torchtext's `ngrams_iterator` gives."""
    return [" ".join(words[at : at + size]) for size in range(1, longest + 1) for at in range(len(words) - size + 1)]


def drawn(count):
    draw, words = random.Random(0), [*" ".join(LINES).split(" "), "new", "\t", "日本"]
    return [" ".join(draw.choices(words, k=draw.randrange(9))) for _ in range(count)]


def rows_of(batch):
    return [ids[mask].tolist() for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)]


@pytest.mark.parametrize("longest", [2, 4])
def test_fitting_and_ids(engine, longest):
    tok = tp.WordTokenizer.fit(LINES, split="basic_english", ngrams=longest)
    counts = Counter(chain.from_iterable(ngrams(basic_english(line), longest) for line in LINES))
    assert list(tok.vocab)[3:] == sorted(counts, key=lambda token: (-counts[token], token))
    rows = drawn(300)
    expected = [tok.vocab(ngrams(basic_english(row), longest)) for row in rows]
    assert rows_of(tok(rows)) == rows_of(torch.jit.script(tok)(rows)) == expected


def test_against_torchtext():
    utils = pytest.importorskip("torchtext.data.utils")
    split, rows = utils.get_tokenizer("basic_english"), drawn(100)
    tok = tp.WordTokenizer.fit(rows, split="basic_english", ngrams=3)
    assert list(map(tok.tokenize, rows)) == [list(utils.ngrams_iterator(split(row), 3)) for row in rows]


def test_hash_buckets(engine, tmp_path):
    tok = tp.WordTokenizer.fit(["a b c"], ngrams=2, hash_buckets=1000)
    assert (len(tok.vocab), tok.vocab_size, len(tok)) == (6, 1006, 1006)
    # Trained models depend on these ids.
    assert tok.encode("a b z достопримечательности") == [3, 4, 2, 2, 947, 588, 793]
    rows = [f"w{number} a" for number in range(20_000)]
    buckets = tok(rows)["input_ids"][:, 2]
    assert buckets.bincount()[6:].min() >= 4
    assert (buckets.min(), buckets.max()) == (6, 1005)
    assert torch.jit.script(tok)(rows)["input_ids"][:, 2].equal(buckets)
    assert tok.tokenize("a b") == ["a", "b", "<ngram>"] == tok.decode(tok.encode("a b")).split()
    assert "<ngram>" in str(tok.show("a b"))
    tok.save_pretrained(tmp_path)
    assert tp.from_pretrained(tmp_path).encode("c a z") == tok.encode("c a z")
    assert tp.WordTokenizer(["<unk>", "a", "a a"], ngrams=2, hash_buckets=1).encode("a a b") == [1, 1, 0, 2, 3]

    (tmp_path / "a.txt").write_text("a b\nc\n")
    stored = tp.encode_files(tok, tmp_path / "a.txt", tmp_path / "tokens")
    assert rows_of(tp.Collate(tok)(list(stored))) == [tok.encode("a b"), tok.encode("c")]


def test_offsets_and_added_tokens(engine):
    tok = tp.WordTokenizer(["<pad>", "<unk>", "<x>", "é", "b", "é b", "b é"], ngrams=2, specials=["<x>"])
    batch = tok(["é  b"], return_offsets=True)
    assert batch["offset_mapping"].tolist() == [[[0, 1], [3, 4], [0, 4]]]
    rows = ["é b <x> é b é<x>", "<x>", "b é"]
    assert rows_of(tok(rows, parse_special_tokens=True)) == [[3, 4, 2, 3, 4, 3, 2, 5, 5, 6], [2], [4, 3, 6]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tp.WordTokenizer(["a"], ngrams=0), "ngrams"),
        (lambda: tp.WordTokenizer(["a"], ngrams=17), "up to 16"),
        (lambda: tp.WordTokenizer(["a"], hash_buckets=8), "needs ngrams=2"),
        (lambda: tp.WordTokenizer(["a"], ngrams=2, fuse_unk=True), "fuse_unk"),
        (lambda: tp.WordTokenizer(["a"], ngrams=2, hash_buckets=200, dtype=torch.int8), "dtype"),
        (lambda: tp.WordTokenizer(["a"], ngrams=2, hash_buckets=8).add_tokens("b"), "would move"),
        (lambda: tp.WordTokenizer.fit(["a"], ngrams=2)([["a", "a"]]), "whole texts"),
        (lambda: tp.WordTokenizer.fit([["a", "a"]], ngrams=2), "whole texts"),
        (lambda: tp.WordTokenizer.fit([["a", "a"]], ngrams=2, hash_buckets=8)([["a", "a"]]), "whole texts"),
        (lambda: tp.WordTokenizer.fit(["a"], ngrams=2).to_transformers(), "ngrams"),
        (lambda: tp.CausalLM(tp.WordTokenizer.fit(["a"]), padding="none"), "always pads"),
        (lambda: tp.Collate(tp.WordTokenizer.fit(["a"]), padding="none", pad_to_multiple_of=8), "no effect"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_bags_need_no_pad_token(engine):
    tok = tp.WordTokenizer(["<unk>", "a", "b", "a b"], ngrams=2)
    collator = tp.Classification(tok, ["no", "yes"], padding="none")
    rows = [("a b", "yes"), ("", "no"), ("b z", "no")]
    expected = {"input_ids": [1, 2, 3, 2, 0, 0], "offsets": [0, 3, 3], "labels": [1, 0, 0]}
    texts, labels = map(list, zip(*rows, strict=True))
    for batch in [collator(rows), torch.jit.script(collator)(texts, None, labels)]:
        assert {key: value.tolist() for key, value in batch.items()} == expected
    cut = tp.Regression(tok, padding="none", max_length=1)([("a b", 0.5), ("b", 1.0)])
    assert (cut["input_ids"].tolist(), cut["offsets"].tolist()) == ([1, 2], [0, 1])


class BagOfNgrams(torch.nn.Module):
    def __init__(self, tok):
        super().__init__()
        self.bags, self.embedding = tp.Collate(tok, padding="none"), torch.nn.EmbeddingBag(tok.vocab_size, 4)

    def forward(self, texts: list[str]) -> torch.Tensor:
        batch = self.bags(texts)
        return self.embedding(batch["input_ids"], batch["offsets"])


@pytest.mark.parametrize("route", full_except(["torchscript", "program", "onnx"], "torchscript"))
def test_a_model_exports_with_its_ngrams(tmp_path, route):
    if route != "torchscript" and torch.__version__ < "2.13":
        pytest.skip("open sizes need a newer torch.export")
    model = BagOfNgrams(tp.WordTokenizer.fit(LINES, ngrams=3, hash_buckets=97))
    getattr(tp.export, route)(model, tmp_path / "model", examples=drawn(50))  # which compares the file with the model
    assert (tmp_path / "model").stat().st_size > 0


def test_what_needs_the_order_of_the_text_refuses_ngrams():
    tok = tp.WordTokenizer.fit(["a b"], ngrams=2, mask_token="<M>")
    tagger = tp.Classification(tok, ["O", "B-X", "I-X"])
    for use in [
        lambda: tp.CausalLM(tok),
        lambda: tp.MaskedLM(tok),
        lambda: tp.QuestionAnswering(tok),
        lambda: tp.Seq2Seq(tp.WordTokenizer.fit(["a b"]), tok),
        lambda: tagger([("a b", [(0, 1, "X")])]),
        lambda: tagger.spans(["a b"], [[1, 0, 1]]),
    ]:
        with pytest.raises(ValueError, match="in the order of the text"):
            use()
    assert tp.Contrastive(tok)([("a b", "b")])
