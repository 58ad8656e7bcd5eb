"""Folders of models of DNA. The ids of the classes in a folder's own code are those of their published sources."""

import json
import pickle

import pytest
import torch
import transformers
from engines import on_triton_too
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenpipe as tp
from tokenpipe.tables.alphabets import every_kmer

ROLES = {f"{role}_token": f"[{role.upper()}]" for role in ["bos", "cls", "mask", "pad", "sep", "unk"]}
ADDED = {0: "[CLS]", 1: "[SEP]", 2: "[BOS]", 3: "[MASK]", 4: "[PAD]", 6: "[UNK]"}
HYENA = ROLES | {
    "added_tokens_decoder": {str(at): {"content": token, "special": True} for at, token in ADDED.items()},
    "eos_token": "[SEP]",
    "model_max_length": 1026,
    "padding_side": "left",
}
EVO = {"auto_map": {"AutoTokenizer": ["a/b--tokenizer.ByteTokenizer", None]}, "byte_level": True}
NT_TOKENS = ["<unk>", "<pad>", "<mask>", "<cls>", *every_kmer(6), *"ATCGN", "<eos>", "<bos>"]


def folder_of(path, config, model=None):
    (path / "tokenizer_config.json").write_text(json.dumps(config))
    (path / "config.json").write_text(json.dumps(model or {}))
    return path


@pytest.mark.parametrize(("name", "lower_a"), [("HyenaDNATokenizer", 6), ("CaduceusTokenizer", 7)])
@pytest.mark.parametrize("config", [HYENA, {}])
def test_hyenadna_and_caduceus(tmp_path, name, lower_a, config):
    code = {"auto_map": {"AutoTokenizer": [f"tokenization.{name}", None]}}
    tok = tp.from_pretrained(folder_of(tmp_path, config | code | {"tokenizer_class": name}))
    assert (type(tok), tok.vocab_size, tok.mask_id, tok.eos_id) == (tp.DNATokenizer, 12, 3, 1)
    assert tok(["ACGTN", "aU "])["input_ids"].tolist() == [[7, 8, 9, 10, 11, 1], [4, 4, lower_a, 6, 6, 1]]
    assert tok.encode("A", "C") == [7, 1, 8, 1]
    assert tok.reverse_complement(tok(["AAC"]))["input_ids"].tolist() == [[9, 10, 10, 1]]


@pytest.mark.parametrize("config", [EVO, {"tokenizer_class": "ByteTokenizer"}])
def test_evo_gives_bytes(tmp_path, config):
    tok, text = tp.from_pretrained(folder_of(tmp_path, config, {"model_type": "stripedhyena"})), "|d__B; é|ACgtN\n"
    assert (tok.encode(text), tok.decode(tok.encode(text)), tok.vocab_size) == (list(text.encode()), text, 512)
    assert (tok.eos_id, tok(["AC", "G"])["input_ids"].tolist()) == (0, [[65, 67], [71, 1]])
    assert tok.decode(tok.reverse_complement(tok(["AAcG"]))["input_ids"][0]) == "CgTT"
    assert tok.one_hot(["ACgtN"])[0].tolist() == [*torch.eye(4).tolist(), [0] * 4]
    tok.save_pretrained(tmp_path / "saved")
    assert tp.from_pretrained(tmp_path / "saved").encode(text) == list(text.encode())


@pytest.mark.parametrize(
    ("config", "model", "message"),
    [
        ({"tokenizer_class": "CaduceusTokenizer", "added_tokens_decoder": {"1": {"content": "[EOS]"}}}, {}, "changed"),
        ({"tokenizer_class": "ByteTokenizer"}, {"model_type": "llama"}, "ByteTokenizer|No saved tokenizer"),
        ({"tokenizer_class": "ByteTokenizer", "pad_token": "<|pad|>"}, {}, "ByteTokenizer|No saved tokenizer"),
    ],
)
def test_another_class_of_the_same_name_is_refused(tmp_path, config, model, message):
    with pytest.raises((OSError, ValueError), match=message):
        tp.from_pretrained(folder_of(tmp_path, config, model))


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    folder = folder_of(tmp_path_factory.mktemp("nt"), {"tokenizer_class": "EsmTokenizer", "eos_token": None})
    (folder / "vocab.txt").write_text("\n".join(NT_TOKENS))
    tok = tp.from_pretrained(folder)
    return tok, transformers.EsmTokenizer.from_pretrained(folder), torch.jit.script(tok), tok.to_transformers()


@settings(deadline=None)
@given(st.lists(st.sampled_from(["ACGTA", "TTG", *"ACGTNnacRU \né"])).map("".join))
def test_the_nucleotide_transformer_has_the_ids_of_transformers(transformer, text):
    tok, reference, scripted, converted = transformer
    expected = reference.encode(text)
    assert tok.encode(text) == scripted([text])["input_ids"][0].tolist() == converted.encode(text) == expected


@on_triton_too
def test_it_is_a_tokenizer_of_kmers(transformer, engine):
    tok, reference, *_ = transformer
    rows = ["ACGTACGacgt RRN", "nnAAACCCG", "", "éé"]
    assert tok(rows)["input_ids"].tolist() == reference(rows, padding=True)["input_ids"]
    assert (type(tok), tok.k, tok.eos_id) == (tp.KmerTokenizer, 6, None)
    assert tok.reverse_complement(tok(["AAACCCG"]))["input_ids"].tolist() == [reference.encode("CGGGTTT")]


def test_its_spans_and_its_saved_forms(transformer, tmp_path):
    tok, reference, *_ = transformer
    assert tok(["Aacg N"], return_offsets=True)["offset_mapping"][0, 1:].tolist() == [[0, 1], [1, 4], [5, 6]]
    reference.save_pretrained(tmp_path)
    for other in [tp.from_pretrained(tmp_path), pickle.loads(pickle.dumps(tok))]:
        assert (type(other), other.encode("ACGTACGacgt")) == (tp.KmerTokenizer, reference.encode("ACGTACGacgt"))
    assert tp.from_pretrained(tmp_path, fold_case=True).encode("acgtac") == reference.encode("ACGTAC")
    assert not {4105, 4106} & set(
        tp.MaskedLM(tok, 1.0, mask_share=0, random_share=1)(["A" * 10**5])["input_ids"][0].tolist()
    )


def test_real_reads_have_the_ids_of_transformers(transformer, data):
    tok, reference, *_ = transformer
    reads = [bases for _, bases in tp.read_sequences(data / "dna/biopython/ls_orchid.fasta")]
    assert tok.encode_batch(reads).tolist() == reference(reads)["input_ids"]


@pytest.mark.full
def test_it_exports_to_onnx(transformer, tmp_path):
    tp.export.onnx(transformer[0], tmp_path / "tok.onnx")  # which compares the file's ids with the tokenizer's
