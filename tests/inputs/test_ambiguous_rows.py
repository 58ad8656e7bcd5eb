"""Input that could be read as something else: records, pairs as lists, split words, and RNA."""

import pickle
import warnings

import pytest
import torch
import transformers
from engines import on_triton_too
from families import BYTE_TOKENS, LETTER_MERGES, LETTERS, MERGES, SCORED, WORDPIECES
from hypothesis import given
from hypothesis import strategies as st
from reference import GPT2, ROBERTA, standard_file
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import tokenpipe as tp

pytestmark = pytest.mark.filterwarnings("error::UserWarning:tokenpipe")
assert_same = torch.testing.assert_close
SEQUENCES = ["ACGT", "GGNR"]


@pytest.fixture
def reads(tmp_path):
    (tmp_path / "reads.fa").write_text(">chr1\nACGT\n>chr2\nGGNR\n")
    return tp.read_sequences(tmp_path / "reads.fa")


def test_a_tokenizer_takes_a_record_as_its_sequence(reads):
    tok, records = tp.DNATokenizer(), list(reads)
    assert records == [("chr1", "ACGT"), ("chr2", "GGNR")]
    columns = next(iter(DataLoader(records, batch_size=2)))
    for rows in [reads, records, tuple(records), pickle.loads(pickle.dumps(records)), columns]:
        assert_same(tok(rows), tok(SEQUENCES))
    assert_same(tok(records[0]), tok("ACGT"))
    for mates in [tok(reads, reads), tok(list(zip(reads, reads, strict=True)))]:
        assert_same(mates, tok(SEQUENCES, SEQUENCES))
    assert tok.tokenize(records[0]) == list("ACGT")
    assert tok.show(records[1]) == tok.show("GGNR")
    assert list(IterableWrapper(records).tokenize(tok)) == list(IterableWrapper(SEQUENCES).tokenize(tok))
    with pytest.raises(TypeError, match="Row 1 is not a pair"):
        tok([("A", "C"), records[0]])


def test_fit_collators_and_streams_take_records(reads):
    for family in [tp.DNATokenizer, tp.CharTokenizer, tp.BPETokenizer]:
        assert family.fit(reads).vocab == family.fit(SEQUENCES).vocab
    tok = tp.DNATokenizer()
    packer, classifier = (
        tp.CausalLM(tok, pack="concat", max_length=4, return_attention_mask=True),
        tp.Classification(tok, 2),
    )
    for collator in [tok, tp.MaskedLM(tok).eval(), tp.EdgePairs(tok), tp.CausalLM(tok), packer, classifier]:
        assert_same(collator(list(reads)), collator(SEQUENCES))
        assert_same(*(list(tp.TextStream(source, collator, 2)) for source in [reads, SEQUENCES]))
    assert_same(*(classifier([(row, 1) for row in rows]) for rows in [reads, SEQUENCES]))


@pytest.mark.parametrize(
    "row",
    [
        ["what is it", "it is a cat"],
        ["cats", "a cat"],
        ["Answer: ", "yes"],
        ["这是什么", "这是一只很可爱的小猫咪呀"],
        ["a cat", "the dog", "birds"],
        ["Paris", "New York City", "Rome"],
        ["猫在这里。", "狗在那里。", "鸟飞了。"],
    ],
    ids=str,
)
def test_a_list_of_sentences_is_refused_in_any_row_of_any_batch(row):
    tok = tp.WordPieceTokenizer(WORDPIECES)
    for call in [
        tok,
        tp.CausalLM(tok),
        tok.encode_batch,
        lambda rows: tp.Collate(tok)([{"text": each} for each in rows]),
    ]:
        for _ in range(2):
            with pytest.raises(ValueError, match=r"Row 1 is a list.*tuple\(row\)"):
                call([["a", "cat"], row])
        call([["a", "cat"], tp.Words(row)])


def test_words_are_not_taken_for_texts():
    tok, link = tp.WordTokenizer.fit([["New York", "is"]], lowercase=True), "https://example.org/" + "a" * 30
    for rows in [
        [["a", "cat"]],
        [["New York", "is"]],
        [["San José", "is"], ["a", "big", "city"]],
        [["see", link, "!"]],
    ]:
        assert tok(rows)["attention_mask"].sum(1).tolist() == list(map(len, rows))
    assert tp.Classification(tok, 2)([(["San Luis Obispo", "is"], [1, 0])])["labels"].tolist() == [[1, 0]]


@pytest.mark.parametrize("name", [ROBERTA, GPT2])
def test_each_split_word_has_its_space(name):
    words, tok = [["Hello", "unbelievable", "", "wörld", "!"]], tp.from_pretrained(standard_file(name))
    assert tok.encode(["Hello", " world"]) == tok.encode("Hello world")
    theirs = transformers.AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    expected = theirs(words, is_split_into_words=True, return_offsets_mapping=True)
    tok.pad_token = tok.pad_token or tok.vocab.lookup_token(0)
    batch = tok(words, return_offsets=True)
    assert batch["input_ids"].tolist() == expected.input_ids
    assert batch["offset_mapping"][0].tolist() == list(map(list, expected.offset_mapping[0]))
    assert batch["word_ids"][0].tolist() == [-1 if word is None else word for word in expected.word_ids()]


def test_split_words_have_the_ids_that_they_have_inside_a_text():
    never = {"pre_tokenizer": {"type": "Metaspace", "prepend_scheme": "never"}}
    for tok in [
        tp.BPETokenizer(BYTE_TOKENS, MERGES, pattern="cl100k"),
        tp.BPETokenizer(LETTERS, LETTER_MERGES, **never),
    ]:
        assert tok.encode(["cat", "the"]) == tok.encode(" cat the")
    for tok in [tp.UnigramTokenizer(SCORED), tp.WordPieceTokenizer(WORDPIECES)]:
        assert tok.encode(["cat", "the"]) == tok.encode("cat the")


NUCLEOTIDES = [
    tp.DNATokenizer,
    lambda **options: tp.KmerTokenizer(3, **options),
    lambda **options: tp.KmerTokenizer(3, 1, **options),
]


@on_triton_too
@pytest.mark.parametrize("make", NUCLEOTIDES)
def test_rna_has_the_ids_of_its_dna(make, engine):
    dna, rna = make(), make(rna=True)
    rows = ["AUGGCUAGA", "uuNUacgu", "U"]
    as_dna = [row.replace("U", "T").replace("u", "t") for row in rows]
    assert rna.tokenize(rows[0]) == [token.replace("T", "U") for token in dna.tokenize(as_dna[0])]
    for tok in [rna, make(vocab=rna.vocab), make(vocab=dna.vocab, rna=True)]:
        assert_same(tok(rows), dna(as_dna))
    assert_same(rna(as_dna), dna(as_dna))


@pytest.fixture(scope="module")
def rna_both_ways():
    toks = [make(vocab=vocab, rna=True) for make in NUCLEOTIDES[:2] for vocab in [None, make().vocab]]
    toks += [tp.KmerTokenizer(3, vocab=toks[2].vocab), tp.KmerTokenizer(3, rna=True, fold_case=False)]
    return [(tok, tok.to_transformers()) for tok in toks]


@given(st.text("ACGUUTNacgut", max_size=20))
def test_rna_goes_out_to_transformers(rna_both_ways, text):
    for tok, theirs in rna_both_ways:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The text has the base T")
            assert theirs.encode(text) == tok.encode(text)


def test_the_other_strand_of_rna():
    tok = tp.DNATokenizer(rna=True, add_special_tokens=False)
    assert tok.decode_batch(tok.reverse_complement(tok("AAUG"))["input_ids"]) == ["CAUU"]
    with pytest.raises(ValueError, match="either U or T"):
        tp.DNATokenizer(alphabet="ACGTU", rna=True)


@pytest.mark.parametrize("row", [["Answer:", " yes"], ["Answer:", "yes"], ["a", " cat"], ["2+2=", "4"]], ids=str)
def test_a_short_prompt_in_a_list_is_not_learnt(row):
    collator = tp.CausalLM(tp.WordPieceTokenizer(WORDPIECES))
    with pytest.raises(ValueError, match=r"Row 1 is a list.*tuple\(row\)"):
        collator([["a", "cat"], row])
    for rows in [[tp.Words(row)], [row, ["a", "cat", "sat"]], [["a", "cat"]]]:
        assert (collator(rows)["labels"][0, 1:3] != -100).all()
