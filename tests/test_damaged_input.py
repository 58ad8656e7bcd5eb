"""A short run of tools/fuzz.py, and each kind of damage that has slipped through."""

import bz2
import json
import subprocess
import sys
from pathlib import Path

import anndata
import h5py
import numpy as np
import pytest
import torch
from hypothesis import settings
from scipy import sparse

import tokenpipe as tp

FUZZER = Path(__file__).parent.parent / "tools/fuzz.py"
BERT_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a"]


@pytest.fixture(scope="module")
def cells():
    return tp.GeneTokenizer.fit(["A", "B"]).for_genes(["A", "B"])


@pytest.mark.full
def test_the_fuzzer_finds_nothing():
    command = [sys.executable, FUZZER, "--cases", str(settings().max_examples * 5)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" 0 kinds of finding") == 9
    assert " 0 accepted" not in done.stdout


def saved_with(folder, change):
    """The path of a tokenizer.json after `change`."""
    tp.WordPieceTokenizer(BERT_TOKENS).save_pretrained(folder)
    path = folder / "tokenizer.json"
    data = json.loads(path.read_bytes())
    change(data)
    path.write_text(json.dumps(data))
    return path


@pytest.mark.parametrize(("claimed", "message"), [(10**12, "ids run from 0 to"), (2**21, "2,097,147 ids unused")])
def test_a_small_file_cannot_claim_a_huge_id(claimed, message, tmp_path):
    path = saved_with(tmp_path, lambda data: data["model"]["vocab"].update(b=claimed))
    with pytest.raises(ValueError, match=message):
        tp.from_pretrained(path)
    (tmp_path / "vocab.json").write_text(json.dumps(json.loads(path.read_bytes())["model"]["vocab"]))
    with pytest.raises(ValueError, match=message):
        tp.WordTokenizer(tmp_path / "vocab.json")


def test_an_empty_item_in_a_template(tmp_path):
    path = saved_with(tmp_path, lambda data: data["post_processor"]["pair"].append({}))
    with pytest.raises(ValueError, match=r"Cannot open .*tokenizer\.json"):
        tp.from_pretrained(path)


@pytest.mark.parametrize("name", ["vocab.txt", "vocab.json", "tokenizer.json", "tokenpipe.json"])
def test_the_files_of_a_tokenizer_are_not_decompressed(name, tmp_path):
    tp.WordPieceTokenizer(BERT_TOKENS).save_pretrained(tmp_path)
    path = tmp_path / name
    path.write_bytes(bz2.compress(path.read_bytes()))
    with pytest.raises(ValueError, match="not UTF-8"):
        (tp.Vocab.load if name.startswith("vocab") else tp.from_pretrained)(path)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_offsets_whose_differences_wrap_round(dtype, engine):
    offsets = torch.tensor([0, torch.iinfo(dtype).max, -2, 2], dtype=dtype)
    with pytest.raises(ValueError, match="never fall"):
        tp.DNATokenizer().forward_bytes(torch.tensor([65, 67], dtype=torch.uint8), offsets)


@pytest.mark.parametrize("collator", [tp.MaskedLM, tp.CausalLM, tp.Seq2Seq, tp.EdgePairs])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64])
def test_offsets_without_a_dimension(collator, dtype):
    with pytest.raises(ValueError, match=r"rows \+ 1 entries"):
        collator(tp.DNATokenizer())(tp.Ragged(torch.tensor([7], dtype=dtype), torch.tensor(1)))


@pytest.mark.parametrize(("indptr", "rows"), [([0, 1, 2], [0, 10**9]), ([0, 1, 2], [-1, 0]), ([0, 10**9, 2], [0, 1])])
def test_a_damaged_csc_matrix(indptr, rows, cells, tmp_path):
    with pytest.raises(ValueError, match="damaged"):
        cells(sparse.csc_matrix(([1, 1], rows, indptr), (2, 2)))
    with pytest.raises(ValueError, match="damaged"):
        cells(torch.sparse_csc_tensor(indptr, rows, [1, 1], (2, 2), check_invariants=False))

    anndata.AnnData(sparse.csc_matrix(np.eye(2))).write_h5ad(tmp_path / "cells.h5ad")
    with h5py.File(tmp_path / "cells.h5ad", "r+") as file:
        file["X/indptr"][:], file["X/indices"][:] = indptr, rows
    with pytest.raises(OSError, match=r"cells\.h5ad is damaged"):
        tp.CellDataset(tmp_path / "cells.h5ad")[0]


@pytest.mark.parametrize("row", [-1, 2, 10**12])
def test_a_coo_tensor_with_a_row_that_it_lacks(row, cells):
    with pytest.raises(ValueError, match="damaged"):
        cells(torch.sparse_coo_tensor([[row], [0]], [1], (2, 2), check_invariants=False))


def test_an_indptr_that_is_one_number(cells):
    parts = torch.tensor(1), torch.tensor([0]), torch.ones(1)
    with pytest.raises(ValueError, match=r"Row 0: .* rows \+ 1 entries"):
        cells([torch.sparse_csr_tensor(*parts, (1, 2), check_invariants=False)])
    with pytest.raises(ValueError, match=r"rows \+ 1 entries"):
        cells.forward_csr(*parts, {"sex": ["male"]})


def test_sound_sparse_tensors_of_other_kinds_pass(cells):
    dense = torch.tensor([[0, 3], [2, 1]])
    unsigned = torch.sparse_coo_tensor(dense.nonzero().T, dense[dense > 0].to(torch.uint64), check_invariants=True)
    for matrix in [unsigned, dense.to_sparse_csc(), dense.to_sparse_bsr((1, 1)), dense.to_sparse_bsc((1, 1))]:
        assert torch.equal(cells(matrix)["input_ids"], cells(dense)["input_ids"])


def test_a_list_in_a_file_named_jsonl(tmp_path):
    (tmp_path / "rows.jsonl").write_text(json.dumps(["a", "b"], indent=1))
    with pytest.raises(ValueError, match=r"name it \.json\."):
        list(tp.read_texts(tmp_path / "rows.jsonl"))
