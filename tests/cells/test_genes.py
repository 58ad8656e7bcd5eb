"""GeneTokenizer on identifiers: its vocabularies, its files, and what it saves."""

import json
import pickle

import numpy as np
import pytest
import torch
import transformers

import tokenpipe as tp

VOCAB = ["<pad>", "<unk>", "<cls>", "<sep>", "ENSG00000000003", "MT-CO1", "RP11-34P13.3"]


@pytest.mark.parametrize(
    ("specials", "expected"),
    [
        (["<cls>", "<sep>", "<eos>"], ["<cls>", "A", "<sep>"]),
        (["<cls>", "<eos>"], ["<cls>", "A", "<eos>"]),
        (["<cls>"], ["<cls>", "A"]),
        (["<mask>"], ["A"]),
    ],
)
def test_a_row_has_the_special_tokens_that_exist(specials, expected):
    tok = tp.GeneTokenizer(["<pad>", "A", *specials])
    assert tok.vocab.lookup_tokens(tok.encode("A")) == expected
    assert tok.for_genes(["A"])([[1]])["input_ids"].tolist() == [tok.vocab(expected)]


def test_an_unknown_gene_never_becomes_pieces_of_another(engine):
    tok = tp.GeneTokenizer([*VOCAB, "Actb", "cell", "MT", "##s", "##l", "##1", "##-CO2"])
    words = ["MT-CO1", "cells", "MT-CO11", "MT-CO2", "ENSG000000000031", "Actbl", "RP11-34P13.3", "cellz"]
    expected = ["MT-CO1", "cell", "##s", "<unk>", "<unk>", "<unk>", "<unk>", "RP11-34P13.3", "<unk>"]
    assert tok.tokenize(" ".join(words)) == tok.tokenize(words) == expected
    assert tok.decode(tok.encode("cells MT-CO1"), skip_special_tokens=True) == "cells MT-CO1"
    tok.on_unknown = "error"
    with pytest.raises(ValueError, match="MT-CO11"):
        tok(["cells", "MT-CO11"])


def test_fit():
    rows = [["B", "C", "MT-CO1"], ["C", "<pad>"], ["C", "MT-CO1"]]
    specials = ["<pad>", "<unk>", "<cls>", "<sep>", "<mask>"]
    assert list(tp.GeneTokenizer.fit(rows).vocab) == [*specials, "B", "C", "MT-CO1"]
    assert list(tp.GeneTokenizer.fit(map(" ".join, rows), order="frequency").vocab) == [*specials, "C", "MT-CO1", "B"]
    assert list(tp.GeneTokenizer.fit(rows, min_freq=2).vocab) == [*specials, "C", "MT-CO1"]
    tok = tp.GeneTokenizer.fit(rows, max_size=7, specials=["<x>"], annotation_tokens=["<cell>"], medians={"C": 2})
    assert (list(tok.vocab), tok.medians) == ([*specials, "<x>", "C", "<cell>"], {"C": 2})


def test_annotation_tokens_move_no_id_and_are_special(tmp_path):
    (tmp_path / "annotation_tokens.txt").write_bytes("\ufeff<cell> \r\n\r\nwhite matter\r\n<cls>\r\n<cell>".encode())
    listed = ["<cell>", "white matter", "<cls>"]
    for given in [listed, np.array(listed), tmp_path / "annotation_tokens.txt"]:
        tok = tp.GeneTokenizer(VOCAB, annotation_tokens=given)
        assert list(tok.vocab) == [*VOCAB, "<cell>", "white matter"]
        assert tok.encode(["<cell>", "white matter", "<cls>", "MT-CO1"]) == [2, 7, 8, 1, 5, 3]
        assert tok.decode([2, 7, 8, 5], skip_special_tokens=True) == "MT-CO1"
    tok.annotation_tokens = [*tok.annotation_tokens, "male"]
    assert (tok.vocab["male"], tok.vocab_size) == (9, 10)


def test_a_folder_with_added_tokens(tmp_path):
    (tmp_path / "vocab.txt").write_text("<pad>\n<unk>\nA\n")
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<cls>": 3, "normal": 5, "NEW1": 4, "END": 6}))
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"sep_token": {"content": "END"}}))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "GeneTokenizer"}))
    (tmp_path / "annotation_tokens.txt").write_text("normal\n<disease>\n")
    tok = tp.GeneTokenizer(tmp_path, max_length=9)
    assert tok.encode("<disease> normal NEW1 A") == [3, 7, 5, 4, 2, 6]
    cells = tok.for_genes(["A", "NEW1"], annotations={"disease": None})
    assert cells([[1, 2]], {"disease": ["normal"]})["input_ids"].tolist() == [[3, 5, 4, 2, 6]]
    assert tp.from_pretrained(tmp_path).encode("<disease> normal NEW1 A") == [3, 7, 5, 4, 2, 6]
    more = tp.GeneTokenizer(tmp_path, annotation_tokens=["male"])
    assert more.vocab(list(more.annotation_tokens)[-3:]) == [5, 7, 8]

    tp.DNATokenizer().save_pretrained(tmp_path / "dna")
    with pytest.raises(ValueError, match="holds a dna tokenizer"):
        tp.GeneTokenizer(tmp_path / "dna")
    (tmp_path / "empty").mkdir()
    with pytest.raises(FileNotFoundError, match="empty"):
        tp.GeneTokenizer(tmp_path / "empty")


def test_saving_keeps_everything_once_the_files_are_gone(tmp_path):
    medians, labels = tmp_path / "medians.pkl", tmp_path / "sex.json"
    medians.write_bytes(pickle.dumps({"MT-CO1": np.float64(0.1), "ENSG00000000003": 3, "RP11-34P13.3": np.nan}))
    labels.write_text('{"M": "male"}')
    options = {"annotation_tokens": ["male"], "annotations": {"sex": labels}, "expression": "rank"}
    tok = tp.GeneTokenizer(VOCAB, medians=medians, **options)
    medians.unlink(), labels.unlink()
    tok.save_pretrained(tmp_path / "saved")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")
    assert theirs("male MT-CO1 female").input_ids == tok.encode("male MT-CO1 female") == [2, 7, 5, 1, 3]
    restored = tp.GeneTokenizer(["<pad>"])
    restored.load_state_dict(tok.state_dict())
    theirs.save_pretrained(tmp_path / "again")
    opened = [how(tmp_path / name) for how in [tp.from_pretrained, tp.GeneTokenizer] for name in ["saved", "again"]]
    for other in [*opened, restored, tp.from_transformers(theirs), pickle.loads(pickle.dumps(tok))]:
        batch = other.for_genes(VOCAB[4:])([[9, 1, 99]], {"sex": ["M"]})
        assert batch["input_ids"].tolist() == [[2, 7, 5, 4, 3]]
        assert batch["expression"].tolist() == [[0, 0, 1, -1, 0]]
    assert tp.from_pretrained(tmp_path / "saved", medians={"MT-CO1": 2}).medians == {"MT-CO1": 2}


def test_a_vocabulary_with_pieces_comes_back_from_transformers():
    tok = tp.GeneTokenizer([*VOCAB, "cell", "##s"])
    theirs = tok.to_transformers()
    assert theirs("cells MT-CO1").input_ids == tp.from_transformers(theirs).encode("cells MT-CO1") == [2, 7, 8, 5, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"A": 0}', "the median of A is 0"),
        ('{"A": -1.5}', "the median of A is -1.5"),
        ('{"A": Infinity}', "the median of A is inf"),
        ('{"A": "1,5"}', "the median of A is '1,5'"),
        ('{"A": true}', "the median of A is True"),
        ("[1, 2]", "does not hold a gene id -> median mapping"),
        ('{"A": 1,}', "line 1: not valid JSON"),
    ],
)
def test_bad_medians_name_the_file(content, message, tmp_path):
    (tmp_path / "medians.json").write_text(content)
    with pytest.raises(ValueError, match=f"medians.json.*{message}"):
        tp.GeneTokenizer(VOCAB, medians=tmp_path / "medians.json")


def test_a_pickle_of_medians_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    (tmp_path / "medians.pkl").write_bytes(pickle.dumps({"A": Maker()}))
    with pytest.raises(ValueError, match="the median of A"):
        tp.GeneTokenizer(VOCAB, medians=tmp_path / "medians.pkl")
    assert not (tmp_path / "made").exists()


def test_geneformers_vocabulary(data):
    folder = data / "gene/geneformer_v1"
    tok = tp.GeneTokenizer(folder / "token_dictionary.pkl", medians=folder / "gene_median_dictionary.pkl")
    assert (tok.vocab_size, len(tok.medians), tok.pad_id, tok.mask_id, tok.cls_id) == (25426, 25424, 0, 1, None)
    assert tok(["ENSG00000000003 ENSG00000000005"])["input_ids"].tolist() == [[2, 3]]
    with pytest.raises(ValueError, match="TP53"):
        tok("TP53")


def test_scgpts_vocabulary(data):
    path = data / "gene/scgpt/default_census_vocab.json"
    with pytest.raises(ValueError, match=r'specials=\["<pad>"\]'):
        tp.GeneTokenizer(path).for_genes(["TP53"])
    ids, tok = json.loads(path.read_text()), tp.GeneTokenizer(path, specials=["<pad>", "<cls>", "<eoc>"])
    assert (tok.pad_id, tok.cls_id, tok.vocab_size) == (60694, 60695, 60697)
    assert tok.encode(" ".join(ids)) == [60695, *ids.values()]
    versions = ["ENSG00000283886.3", "ENSG00000283886"]  # it has both
    assert tok.for_genes(versions)(torch.tensor([[2, 1]]))["input_ids"].tolist() == [[60695, *map(ids.get, versions)]]


@pytest.mark.parametrize("close", [40, 3000])
def test_scores_that_differ_only_in_their_last_bits(close):
    """Beside one far larger, the kernel's radix sort does not tell them apart."""
    counts = np.append(2**23 + np.random.default_rng(0).integers(400, size=close), 1e30).astype(np.float32)
    genes = [f"G{number}" for number in range(len(counts))]
    cells = tp.GeneTokenizer(["<pad>", *genes], medians=dict.fromkeys(genes, 1.0)).for_genes(genes)
    assert cells(counts[None])["input_ids"][0].tolist() == (np.argsort(-counts, kind="stable") + 1).tolist()
