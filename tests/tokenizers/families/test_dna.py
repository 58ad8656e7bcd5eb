from functools import partial

import oracles
import pytest
import torch
from engines import on_triton_too
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import tokenpipe as tp

TOK = tp.DNATokenizer()


@on_triton_too
@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        (["ACGT", "A"], {}, [[2, 7, 8, 9, 10, 1], [2, 7, 1, 4, 4, 4]]),
        (["ACGT", "A"], {"padding_side": "left"}, [[2, 7, 8, 9, 10, 1], [4, 4, 4, 2, 7, 1]]),
        (["AC", "A"], {"padding_side": "left", "add_bos": False}, [[7, 8, 1], [4, 7, 1]]),
        (["ACGTAC"], {"max_length": 4}, [[2, 7, 8, 1]]),
        (["acgtRU"], {}, [[2, 7, 8, 9, 10, 6, 10, 1]]),
        (["acgtRU"], {"fold_case": False}, [[2, 6, 6, 6, 6, 6, 10, 1]]),
        (["nrYU"], {"ambiguous": "N"}, [[2, 11, 11, 11, 10, 1]]),
        (["AéC"], {}, [[2, 7, 6, 8, 1]]),
        ([("A", "C")], {}, [[2, 7, 1, 8, 1]]),
        (["uT"], {"alphabet": "ACGUN"}, [[2, 10, 10, 1]]),
        (["mkv"], {"alphabet": "ACDEFGHIKLMNPQRSTVWY"}, [[2, 17, 15, 24, 1]]),
    ],
)
def test_hybridna_ids(rows, options, expected, engine):
    assert tp.DNATokenizer(**options)(rows)["input_ids"].tolist() == expected


def test_the_vocabulary():
    assert " ".join(TOK.vocab) == "[CLS] [SEP] [BOS] [MASK] [PAD] [RESERVED] [UNK] A C G T N"
    assert TOK.eos_id == TOK.sep_id == 1
    assert TOK.complement_map == {index: index for index in range(12)} | {7: 10, 8: 9, 9: 8, 10: 7}
    assert TOK.decode([2, 7, 5, 8, 1], skip_special_tokens=True) == "AC"
    assert list(tp.DNATokenizer.fit(["acgrRy-"], 2, ["<x>"]).vocab)[7:] == [*"ACGTN", "<x>", "R"]
    assert tp.DNATokenizer.fit(["ACGTX\n"]).complement_map[7] == 10
    assert tp.DNATokenizer(["<bos>", "</s>", "[SEP]", "A"]).eos_id == 1
    for wrong in [{"alphabet": "AA"}, {"alphabet": ""}, {"ambiguous": "X"}, {"vocab": ["A"], "alphabet": "A"}]:
        with pytest.raises(ValueError, match=r"alphabet|ambiguous"):
            tp.DNATokenizer(**wrong)


@on_triton_too
def test_masks_and_types(engine):
    options = {"return_special_tokens_mask": True, "return_token_type_ids": True, "dtype": torch.uint8}
    batch = TOK([("AR", "C"), ("", "")], **options)
    assert batch["special_tokens_mask"].tolist() == [[1, 0, 0, 1, 0, 1], [1, 1, 1, 1, 1, 1]]
    assert batch["token_type_ids"].tolist() == [[0, 0, 0, 0, 1, 1], [0, 0, 1, 0, 0, 0]]
    assert batch["input_ids"].dtype == torch.uint8
    assert list(TOK([("A", "C")])) == ["input_ids", "attention_mask"]
    with pytest.raises(ValueError, match="no room for the 2 special tokens"):
        TOK(["A"], max_length=1)


@given(st.lists(st.tuples(*[st.text("ACGTNacgtR")] * 2), min_size=1, max_size=3), st.sampled_from(["left", "right"]))
def test_reverse_complement_equals_biopythons(pairs, side):
    other = pytest.importorskip("Bio.Seq").reverse_complement
    for rows, flipped in [
        (pairs, [tuple(map(other, pair)) for pair in pairs]),
        ([first for first, _ in pairs], [other(first) for first, _ in pairs]),
    ]:
        batch, expected = (TOK(texts, padding_side=side, dtype=torch.uint8) for texts in [rows, flipped])
        torch.testing.assert_close(TOK.reverse_complement(batch), expected)
        torch.testing.assert_close(TOK.reverse_complement(batch["input_ids"]), expected["input_ids"])


KMERS = [tp.KmerTokenizer(1), tp.KmerTokenizer(3), tp.KmerTokenizer(4, rna=True), tp.KmerTokenizer(3, stride=1)]


@given(st.lists(st.text("ACGTACGTacgtNR", max_size=30), min_size=1, max_size=3), st.sampled_from(["left", "right"]))
def test_reverse_complement_of_kmers_equals_tokenizing_the_other_strand(texts, side):
    others = list(map(pytest.importorskip("Bio.Seq").reverse_complement, texts))
    for tok in KMERS:
        batch, expected = (tok(rows, padding_side=side, return_offsets=True) for rows in [texts, others])
        flipped, spans = tok.reverse_complement(batch), expected["offset_mapping"]
        assert torch.equal(flipped["input_ids"], expected["input_ids"])
        mirrored = torch.tensor(list(map(len, texts)))[:, None, None] - spans.flip(2)
        assert torch.equal(flipped["offset_mapping"], mirrored * spans.any(2, keepdim=True))
        torch.testing.assert_close(tok.reverse_complement(flipped), batch)


def test_reverse_complement_of_kmers_in_other_settings():
    tok = KMERS[1]
    batch = tok(["AAACCGT"], dtype=torch.uint8, return_offsets=True)
    torch.testing.assert_close(torch.jit.script(tok).reverse_complement(batch), tok.reverse_complement(batch))
    masked = torch.tensor(tok.vocab(["<cls>", "AAC", "<mask>", "CCG", "T"]))
    assert tok.vocab.lookup_tokens(tok.reverse_complement(masked)) == ["<cls>", "ACG", "G", "<mask>", "GTT"]
    assert tok.complement_map[tok.vocab["AAC"]] == tok.vocab["GTT"]
    few = tp.KmerTokenizer(2, vocab=["<unk>", "<pad>", "<cls>", "AC", "GT", "AA", *"ACGT"])
    assert few.decode(few.reverse_complement(few(["ACAA"]))["input_ids"][0]) == "<cls><unk>GT"


def test_reverse_complement_in_other_settings():
    flipped = torch.jit.script(TOK).reverse_complement(TOK(["AAC"], return_offsets=True))
    assert flipped["input_ids"].tolist() == [[2, 9, 10, 10, 1]]
    assert flipped["offset_mapping"].tolist() == [[[0, 0], [2, 3], [1, 2], [0, 1], [0, 0]]]
    rna = tp.DNATokenizer(alphabet="ACGU")
    assert rna.decode(rna.reverse_complement(torch.tensor(rna.encode("AAGU")))) == "[BOS]ACUU[SEP]"
    with pytest.raises(ValueError, match="no complement"):
        tp.DNATokenizer(alphabet="ACDEFG").reverse_complement(flipped)
    with pytest.raises(ValueError, match="targets would no longer fit"):
        TOK.reverse_complement(tp.EdgePairs(TOK)(["AC"]))
    with pytest.raises(ValueError, match="ids from 0 to 11"):
        TOK.reverse_complement(torch.tensor([-100]))


@on_triton_too
def test_the_nucleotide_transformers_layout(engine):
    tok = tp.KmerTokenizer(k=6)
    assert list(tok.vocab)[:9] == ["<unk>", "<pad>", "<mask>", "<cls>", "<eos>", "<bos>", "AAAAAA", "AAAAAT", "AAAAAC"]
    assert list(tok.vocab)[-6:] == ["GGGGGG", *"ATCGN"]
    batch = tok(["ACGTGTACNTGCACGGA"], return_offsets=True)
    assert batch["input_ids"].tolist() == [
        [3, 6 + int("023131", 4), 4102, 4104, 4106, 6 + int("132023", 4), 4105, 4102]
    ]
    assert batch["offset_mapping"][0, 1:, 1].tolist() == [6, 7, 8, 9, 15, 16, 17]
    assert tp.KmerTokenizer(2, ambiguous="N").tokenize("acgRt") == ["AC", "G", "N", "T"]
    assert tp.KmerTokenizer(2, fold_case=False).tokenize("ACgT") == ["AC", "<unk>", "T"]
    assert tp.KmerTokenizer(1).tokenize("AN") == ["A", "N"]
    for wrong in [{"k": 0}, {"k": 40}, {"stride": 2}, {"k": 3, "vocab": tok.vocab}]:
        with pytest.raises(ValueError, match=r"k must|stride must|no k-mer"):
            tp.KmerTokenizer(**wrong)


@pytest.mark.parametrize("k", [3, 6])
def test_dnaberts_vocabularies_are_the_default(data, k):
    assert tp.KmerTokenizer(k, 1).vocab == tp.Vocab.load(data / f"dna/dnabert/vocab-{k}.txt")


def test_dnaberts_rows(data, engine):
    tok = tp.KmerTokenizer(k=6, stride=1, vocab=data / "dna/dnabert/vocab-6.txt", ambiguous="N")
    rows = list(tp.read_texts(data / "dna/dnabert/ft6_dev.tsv", "sequence"))
    split = [row.split() for row in rows]
    expected = [tok.vocab(["[CLS]", *kmers, "[SEP]"]) for kmers in split]
    for form in [rows, split, [kmers[0] + "".join(kmer[-1] for kmer in kmers[1:]) for kmers in split]]:
        assert tok.encode_batch(form).tolist() == expected


def test_a_real_genome(data, engine):
    (_, genome), *_ = tp.read_sequences(data / "dna/GCF_001457455.1_NCTC11397_genomic.fna.gz")
    assert TOK.encode(genome) == [2, *TOK.vocab(list(genome)), 1]
    assert tp.KmerTokenizer().tokenize(genome) == oracles.kmers(genome, 6)


def test_windows_go_straight_into_a_loader(data, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    ((_, genome),) = tp.read_sequences(data / "dna/MT-human.fa")
    loader = DataLoader(tp.GenomeWindows(data / "dna/MT-human.fa", 1000), 8, collate_fn=TOK, num_workers=1)
    decoded = [text for batch in loader for text in TOK.decode_batch(batch["input_ids"], skip_special_tokens=True)]
    assert "".join(decoded) == genome[:16000].upper()


@pytest.mark.parametrize("make", [tp.DNATokenizer, partial(tp.KmerTokenizer, 3), partial(tp.KmerTokenizer, 3, 1)])
def test_u_and_t_are_one_base_by_default(make, engine):
    rna, dna = ["AUGGCUaguU", "U"], ["ATGGCTagtT", "T"]
    expected = make().encode_batch(dna).tolist()
    for tok in [make(), make(rna=True), make(vocab=make(rna=True).vocab)]:
        assert tok.encode_batch(rna).tolist() == tok.encode_batch(dna).tolist() == expected
    assert make().unk_id in make(rna=False).encode(rna[0])


def test_u_is_no_t_where_it_is_a_letter_of_its_own():
    assert tp.DNATokenizer(alphabet="ACDEFGHIKLMNPQRSTVWY").tokenize("TU") == ["T", "[UNK]"]
    assert tp.DNATokenizer(alphabet="ACGTU").tokenize("TU") == ["T", "U"]


@pytest.mark.parametrize("k", [3, 6])
def test_dnaberts_vocabulary_overlaps_by_default(k, data, tmp_path):
    path, text = data / f"dna/dnabert/vocab-{k}.txt", "ACGTTGCAAC"
    assert tp.KmerTokenizer(k, vocab=path).tokenize(text) == [text[at : at + k] for at in range(11 - k)]
    tp.KmerTokenizer(k, None, path).save_pretrained(tmp_path)  # the stride that earlier releases saved
    assert tp.from_pretrained(tmp_path).tokenize(text[: 2 * k])[:2] == [text[:k], text[3:6] if k == 3 else "[UNK]"]


def test_a_vocabulary_that_does_not_show_its_stride():
    tokens = list(tp.KmerTokenizer(3, 1).vocab)
    assert tp.KmerTokenizer(3, vocab=tokens).stride == 1
    with pytest.raises(ValueError, match=r"stride=1.*stride=3"):
        tp.KmerTokenizer(3, vocab=sorted(tokens))
    assert tp.KmerTokenizer(3, 3, sorted(tokens)).tokenize("ACGTTT") == ["ACG", "TTT"]
