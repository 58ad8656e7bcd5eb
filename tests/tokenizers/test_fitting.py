"""Counting pieces, and learning subwords from the counts."""

import json
import random
import signal
import warnings
from collections import Counter
from functools import cache

import pytest
import tokenizers
from click.testing import CliRunner
from tiers import full_except
from tokenizers import models, pre_tokenizers, trainers

import tokenpipe as tp
from tokenpipe.cli import main
from tokenpipe.cli.language_model import python_reference
from tokenpipe.engines.numba import counting
from tokenpipe.tokenizers.trainers import fitting

SUBWORDS = [tp.BPETokenizer, tp.WordPieceTokenizer, tp.UnigramTokenizer]
BPE_SETTINGS = {
    "bytes": ({}, pre_tokenizers.ByteLevel(False), {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}),
    "characters": ({"pre_tokenizer": {"type": "Metaspace"}}, pre_tokenizers.Metaspace(), {}),
}


@cache
def prose():
    return python_reference()[:300]


def bases(size, seed=0):
    return "".join(random.Random(seed).choices("ACGT", k=size))


def test_counts_that_outgrow_the_table(engine, monkeypatch):
    monkeypatch.setattr(counting, "FIRST_CAPACITY", 8)
    monkeypatch.setattr(fitting, "CHUNK_SIZE", 500)
    rows = [*prose()[:60], "é" * 2000, "", "a\0 a\0\0 " + "日" * 6, "é" * 2000]
    assert fitting.count_pieces(tp.WordTokenizer(["<unk>"]), rows, 1) == Counter(" ".join(rows).split())
    assert fitting.count_characters(tp.CharTokenizer.fit([]), rows, 1) == Counter("".join(rows))


@pytest.mark.parametrize(("min_freq", "size"), [(1, 3000), (20, 900)])
@pytest.mark.parametrize("name", BPE_SETTINGS)
def test_merges_are_those_of_tokenizers(name, min_freq, size):
    options, splitting, settings = BPE_SETTINGS[name]
    rows = [*prose(), "aaaaaaa aaaa abababa", "日本語 日本"]
    tok, reference = tp.BPETokenizer.fit(rows, size, min_freq, **options), tokenizers.Tokenizer(models.BPE())
    reference.pre_tokenizer = splitting
    specials = ["<|endoftext|>", *["<unk>"] * (name != "bytes")]
    trainer = trainers.BpeTrainer(
        vocab_size=size, min_frequency=min_freq, special_tokens=specials, show_progress=False, **settings
    )
    reference.train_from_iterator(rows, trainer)
    assert tok.vocab.get_stoi() == reference.get_vocab()
    assert tok.encode_batch(rows).tolist() == [row.ids for row in reference.encode_batch(rows)]


def test_a_dna_vocabulary_spends_no_ids_on_bytes():
    tok = tp.BPETokenizer.fit([bases(5000)], 64, byte_level=False)
    assert (list(tok.vocab)[:6], tok.vocab_size) == (["<|endoftext|>", "<unk>", *"ACGT"], 64)
    assert tok.decode(tok.encode("GATTACANGATTACA"), skip_special_tokens=False) == "GATTACA<unk>GATTACA"


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (tp.BPETokenizer, {"byte_level": False, "byte_fallback": True}),
        (tp.BPETokenizer, {"suffix": "</w>", "pre_tokenizer": [{"type": "WhitespaceSplit"}], "byte_level": True}),
        (tp.UnigramTokenizer, {"byte_fallback": True}),
    ],
)
def test_nothing_is_unknown_where_bytes_are_tokens(family, options, tmp_path):
    text = "the naïve <0x41> 😀 <unk>"
    family.fit([*prose(), "<unk> <0x"] * 2, 900, **options).save_pretrained(tmp_path)
    tok, reference = tp.from_pretrained(tmp_path), tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert tok.decode(tok.encode(text)) == text
    assert tok.encode(text[:-5]) == reference.encode(text[:-5]).ids


@pytest.mark.parametrize("family", [tp.BPETokenizer, tp.UnigramTokenizer])
def test_no_special_token_is_learnt_from_its_spelling(family):
    tok = family.fit(["a<unk>b<unk>c<unk>d"] * 9, 60, pre_tokenizer=[])
    assert tok.unk_id not in tok.encode("<unk>")


def test_unigram_rows_are_no_longer_than_those_of_tokenizers():
    tok, reference = tp.UnigramTokenizer.fit(prose(), 500, specials=["<x>"]), tokenizers.Tokenizer(models.Unigram())
    assert (list(tok.vocab)[:5], tok.vocab_size) == (["<pad>", "<unk>", "<s>", "</s>", "<x>"], 500)
    again = tp.UnigramTokenizer.fit(reversed(prose()), 500, specials=["<x>"])
    assert (again.vocab, again.scores) == (tok.vocab, tok.scores)
    reference.pre_tokenizer = pre_tokenizers.Metaspace()
    reference.train_from_iterator(prose(), trainers.UnigramTrainer(vocab_size=500, show_progress=False))
    ids = tok.encode_batch(prose()).tolist()
    assert sum(map(len, ids)) <= sum(len(row.ids) for row in reference.encode_batch(prose()))
    assert ids == tok.to_transformers()(prose())["input_ids"]


@pytest.mark.parametrize("family", SUBWORDS)
@pytest.mark.parametrize("rows", [[], [""], ["a"]])
def test_hardly_any_text(family, rows):
    assert family.fit(rows, 300).encode("", add_special_tokens=False) == []


@pytest.mark.parametrize("size", full_except([20_000, 300_000], 20_000))
@pytest.mark.parametrize("family", SUBWORDS)
def test_one_long_word(family, size):
    tok, text = family.fit([bases(size), "A" * (size // 20)], 400), bases(3000, seed=1)
    ids = tok.encode(text, add_special_tokens=False)
    assert tok.decode(ids) == text
    assert len(ids) < len(text) / 2


def test_wordpiece_keeps_its_limit_unless_long_words_are_common():
    assert tp.WordPieceTokenizer.fit([*prose(), bases(101)], 300).max_word_length == 100
    with pytest.warns(UserWarning, match="100% of the text is in words over max_word_length=50"):
        assert tp.WordPieceTokenizer.fit([bases(60)], 30, max_word_length=50).max_word_length == 50


@pytest.mark.full
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
@pytest.mark.parametrize("family", SUBWORDS)
def test_a_signal_is_handled_while_learning(family):
    def interrupt(_, frame):
        if "trainers" in frame.f_code.co_filename:
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            family.fit([bases(500_000)], 4096)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def fit_command(file, kind, size, out):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        done = CliRunner().invoke(
            main, [*f"fit --kind {kind} --vocab-size {size} --json --out".split(), str(out), str(file)]
        )
    assert json.loads(done.stdout)["vocab_size"] == size
    return tp.from_pretrained(out)


def test_the_command_fits_unigram(tmp_path):
    (tmp_path / "prose.txt").write_text("\n".join(prose()), encoding="utf-8")
    assert "▁the" in fit_command(tmp_path / "prose.txt", "unigram", 300, tmp_path / "tok").tokenize("in the end")


@pytest.mark.full
def test_the_command_fits_a_genome(data, tmp_path):
    tok = fit_command(data / "dna/GCF_001457455.1_NCTC11397_genomic.fna.gz", "bpe", 4096, tmp_path)
    assert len(tok.encode(bases(1000))) < 250


@pytest.mark.parametrize(
    "family", [*SUBWORDS, tp.WordTokenizer, tp.CaptionTokenizer, tp.CharTokenizer, tp.DNATokenizer, tp.GeneTokenizer]
)
def test_the_names_of_files_are_not_learnt(family, tmp_path):
    (path := tmp_path / "my corpus").write_text("a b")
    for names in [["corpus.txt"], ("a.jsonl.gz", str(path)), [path], iter([str(path)])]:
        with pytest.raises(ValueError, match=r"name of a file.*tp\.read_texts"):
            family.fit(names)
    for texts in [["corpus.txt", "see corpus.txt"], ["corpus.txt\n"]]:
        tok = family.fit(texts)
        assert tok.unk_id not in tok.encode("corpus.txt")


@pytest.mark.parametrize("max_size", [None, 3, 1000])
def test_many_words_that_tie_are_in_the_order_of_their_code_points(max_size):
    """There are more than the first table of counts holds, and some share long beginnings."""
    draw = random.Random(0)
    words = [
        draw.choice(["", "", "x" * 20, "é" * 90]) + "".join(draw.choices("ab\0é日😀", k=draw.randint(1, 9)))
        for _ in range(400_000)
    ]
    words += ["<PAD>", "<UNK>"] * 9
    counts = Counter(words)
    assert len(counts) > 1 << 17
    expected = sorted(counts.keys() - {"<PAD>", "<UNK>"}, key=lambda word: (-counts[word], word))
    rows = [" ".join(words[start : start + 500]) for start in range(0, len(words), 500)]
    tok = tp.WordTokenizer.fit(rows, max_size=max_size)
    assert tok.vocab.get_itos() == ["<PAD>", "<EDGE>", "<UNK>", *expected][:max_size]
    assert tok.encode(f"a <PAD> {expected[0]}")[1:] == [2, 2 if max_size == 3 else 3]
