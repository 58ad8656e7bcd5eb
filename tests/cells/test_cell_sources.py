"""Selections of cells, .loom files, shuffling by blocks, the same on the command line, and Geneformer's folder."""

import json
import pickle
import shutil
import warnings

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from scipy import io, sparse
from torch.utils.data import DataLoader

import tokenpipe as tp
from tokenpipe.cli import main
from tokenpipe.readers.matrices import loom

pytestmark = [pytest.mark.usefixtures("cache"), pytest.mark.filterwarnings("ignore:.*zarr")]

GENES = [f"ENSG{number:011}" for number in range(30)]
TOK = tp.GeneTokenizer(["<pad>", "<mask>", *GENES])
CELLS = TOK.for_genes(GENES)


def random_cells(count):
    counts = np.random.default_rng(0).poisson(0.4, (count, len(GENES))).astype(np.float32)
    obs = pd.DataFrame({"donor": np.arange(count) % 3, "type": ["T, naïve", "B", "NK", None] * (count // 4)})
    obs.index, var = obs.index.astype(str), pd.DataFrame({"id": GENES}, index=GENES)
    return anndata.AnnData(sparse.csr_matrix(counts), obs=obs, var=var)


def ids_of(dataset):
    return CELLS(dataset.__getitems__(range(len(dataset))))["input_ids"].tolist()


def write_loom(path, adata, fixed_strings=False):
    """As the format's specification has it: version 2 with fixed strings, and else version 3."""

    def stored(column):
        if column.dtype.kind in "iuf":
            return column.to_numpy()
        texts = list(map(str, column))
        return np.array([text.encode("ascii", "xmlcharrefreplace") for text in texts]) if fixed_strings else texts

    with h5py.File(path, "w") as file:
        file.create_dataset("matrix", data=adata.X.toarray().T, chunks=(4, 4), compression="gzip")
        file["layers/twice"], file["col_attrs/umap"] = 2 * adata.X.toarray().T, np.zeros((len(adata), 2))
        file["row_attrs/Accession"], file["row_attrs/Gene"] = stored(adata.var_names), stored("s" + adata.var_names)
        for name, column in adata.obs.items():
            file[f"col_attrs/{name}"] = stored(column)
    return path


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"where": {"donor": 1}}, [1, 4, 7, 10]),
        ({"where": {"donor": ["0", 2.0], "type": "B"}}, [5, 9]),
        ({"where": {"donor": np.array([0])}, "exclude": {"type": ["T, naïve", None]}}, [6, 9]),
    ],
)
def test_a_selection_is_the_subset(options, expected):
    adata = random_cells(12)
    dataset = pickle.loads(pickle.dumps(tp.CellDataset([adata[:3], adata[3:]], obs="_index", **options)))
    assert ids_of(dataset) == CELLS(adata.X[expected])["input_ids"].tolist()
    assert [(int(row["_index"]), row["cell_index"]) for row in dataset] == [(at, n) for n, at in enumerate(expected)]
    assert dataset.lengths().tolist() == adata.X[expected].getnnz(1).tolist()


def test_a_label_that_reads_none_is_not_a_missing_value():
    adata = anndata.AnnData(np.eye(3), obs=pd.DataFrame({"drug": ["None", None, "aspirin"]}, index=list("abc")))
    for value, names in [("None", ["a"]), (None, ["b"]), (np.nan, ["b"]), ("", ["b"])]:
        assert [cell["_index"] for cell in tp.CellDataset(adata, obs="_index", where={"drug": value})] == names


def test_splits_have_the_same_classes():
    dataset = tp.CellDataset(random_cells(4), where={"donor": 1})
    assert (dataset.categories("type"), dataset.categories("donor")) == (["B", "NK", "T, naïve"], [1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": {"donor": [1, 7]}}, "donor '7', which no cell has. Choose from '0', '1', '2'"),
        ({"where": {"patient": 1}}, "no column 'patient'"),
        ({"where": {"donor": 1}, "exclude": {"donor": 1}}, "leaves no cell"),
        ({"where": "donor"}, "must be a dict"),
    ],
)
def test_a_mistaken_selection_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tp.CellDataset(random_cells(4), **options)


@pytest.mark.parametrize("is_old", [False, True])
def test_loom(tmp_path, monkeypatch, is_old):
    monkeypatch.setattr(loom, "BLOCK", 200 if is_old else loom.BLOCK)  # so the copy is made in parts, and cached
    path = write_loom(tmp_path / "cells.loom", adata := random_cells(20), is_old)
    dataset = pickle.loads(pickle.dumps(tp.CellDataset(path, obs=["type", "donor"])))
    assert (dataset.gene_ids, ids_of(dataset)) == (tuple(GENES), ids_of(tp.CellDataset(adata)))
    assert (dataset[4]["type"], dataset[4]["donor"]) == ("T, naïve", 1)
    other = tp.CellDataset(path, "twice", "Gene", where={"donor": 2})
    assert (other.gene_ids[0], other[0]["counts"].tolist()) == (f"s{GENES[0]}", (2 * adata.X[2].data).tolist())
    with pytest.raises(ValueError, match="no column 'umap'"):
        tp.CellDataset(path, obs="umap")


def test_real_cells_from_loom(data, tmp_path):
    adata = anndata.read_h5ad(data / "gene/mouse_val.h5ad")[:200]
    rows = tp.CellDataset(write_loom(tmp_path / "mouse.loom", adata[:, :2000])).__getitems__(range(200))
    for row, cell in zip(rows, adata.X[:, :2000].toarray(), strict=True):
        assert np.array_equal(row["columns"], cell.nonzero()[0])
        assert np.array_equal(row["counts"], cell[cell != 0])


@pytest.fixture(scope="module", params=["h5ad", "zarr"])
def compressed(request, tmp_path_factory):
    adata, path = random_cells(12_000), tmp_path_factory.mktemp("cells") / f"cells.{request.param}"
    adata.write_zarr(path) if request.param == "zarr" else adata.write_h5ad(path, compression="gzip")
    return path, adata


def test_a_stream_shuffles_blocks_and_mixes_many_places(compressed):
    path, adata = compressed
    stream = tp.TextStream(tp.CellDataset(path), CELLS, 256, shuffle_buffer=2048, seed=0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", tp.TokenpipeWarning)
        first, second = list(stream), list(stream)
    order = torch.cat([batch["cell_index"] for batch in first]).tolist()
    assert sorted(order) == list(range(len(adata)))
    assert not torch.equal(first[0]["cell_index"], second[0]["cell_index"])
    assert all(len((batch["cell_index"] // 120).unique()) >= 20 for batch in first)
    assert torch.equal(first[3]["input_ids"], CELLS(adata.X[first[3]["cell_index"].numpy()])["input_ids"])
    in_order = torch.cat([batch["cell_index"] for batch in tp.TextStream(tp.CellDataset(path), CELLS, 256)])
    assert in_order.tolist() == list(range(len(adata)))


def test_a_stream_of_cells_is_sharded_and_resumes(compressed):
    def stream(donor=0, **options):
        dataset = tp.CellDataset(compressed[0], where={"donor": donor})
        return tp.TextStream(dataset, CELLS, 100, shuffle_buffer=1500, seed=0, **options)

    def cells(batches):
        return [cell for batch in batches for cell in batch["cell_index"].tolist()]

    ranks = [stream(rank=rank, world_size=2, uneven_ranks=True) for rank in range(2)]
    assert sorted(cells(batch for each in ranks for batch in DataLoader(each, None, num_workers=2))) == [*range(4000)]
    running, resumed = iter(stream()), iter(pickle.loads(pickle.dumps(stream())))
    for _ in range(17):
        next(running)
    resumed.load_state_dict(state := running.state_dict())
    assert cells(resumed) == cells(running)
    (other := iter(stream(donor=1))).load_state_dict(state)
    with pytest.raises(ValueError, match="other data"):
        next(other)


def test_random_reading_of_a_compressed_file_is_told_the_quick_way(compressed):
    loader = iter(DataLoader(tp.CellDataset(compressed[0]), 32, shuffle=True, collate_fn=CELLS))
    with pytest.warns(tp.TokenpipeWarning, match="shuffle_buffer=") as caught:
        next(loader), next(loader)
    assert len(caught) == 1


def run(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


@pytest.mark.parametrize("name", ["cells.zarr", "store", "store.zip", "cells.loom", "10x", "10x/matrix.mtx"])
def test_the_commands_take_every_source(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    adata = random_cells(12)
    adata.write_zarr("cells.zarr")
    shutil.make_archive("store", "zip", shutil.copytree("cells.zarr", "store"))
    write_loom("cells.loom", adata)
    (tmp_path / "10x").mkdir()
    io.mmwrite("10x/matrix.mtx", adata.X.T)
    (tmp_path / "10x/genes.tsv").write_text("\n".join(GENES))
    run("fit", name, "--kind", "gene", "--out", "tok")
    run("encode", "tok", name, "--out", "tokens", "--shard-bytes", 5000)
    expected = tp.from_pretrained("tok").for_genes(GENES, add_special_tokens=False)(adata.X)
    rows = [ids[mask].tolist() for ids, mask in zip(expected["input_ids"], expected["attention_mask"], strict=True)]
    assert [row.tolist() for row in tp.TokenDataset("tokens")] == rows
    assert json.loads(run("stats", "tok", name, "--json").splitlines()[-1])["tokens"] >= adata.X.nnz


def test_the_commands_select_cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adata = random_cells(12)
    adata[:2].copy().write_h5ad("a.h5ad")
    write_loom("b.loom", adata[2:])
    TOK.save_pretrained("tok")
    files = ["a.h5ad", "b.loom", "--genes", "id", "--genes", "Accession"]
    chosen = ["--where", "donor=0", "--where", "donor=2", "--exclude", "type=T, naïve"]
    for _ in range(2):  # the second time, it finds its own job
        run("encode", "tok", *files, *chosen, "--out", "tokens", "--shard-bytes", 3000)
    assert list(map(len, tp.TokenDataset("tokens"))) == adata.X[[2, 3, 5, 6, 9, 11]].getnnz(1).tolist()
    assert "other options" in run("encode", "tok", *files, "--out", "tokens", "--shard-bytes", 3000, code=1)
    assert "6 documents" in run("stats", "tok", *files, *chosen)
    assert "--where names the donor '5'" in run(
        "fit", *files, "--where", "donor=5", "--kind", "gene", "--out", "o", code=1
    )


@pytest.mark.parametrize("ending", ["", "_gc104M"])
def test_geneformers_dictionaries_belong_together(tmp_path, ending):
    tokens, medians = (tmp_path / f"{name}_dictionary{ending}.pkl" for name in ["token", "gene_median"])
    tokens.write_bytes(pickle.dumps({"<pad>": 0, "<mask>": 1, "<cls>": 2, "<eos>": 3, "A": 4, "B": 5}))

    def ranked(tok, **options):
        return tok.for_genes(["A", "B"], **options)(torch.tensor([[3, 2]]))["input_ids"].tolist()

    for tok in [
        tp.GeneTokenizer(tokens),
        tp.from_pretrained(tmp_path),
        pickle.loads(pickle.dumps(tp.GeneTokenizer(tmp_path))),
    ]:
        with pytest.raises(ValueError, match="medians="):
            ranked(tok)
        assert ranked(tok, medians={"A": 4, "B": 1}) == [[2, 5, 4, 3]]
    medians.write_bytes(pickle.dumps({"A": 4.0, "B": 1.0}))
    for tok in [tp.GeneTokenizer(tokens), tp.GeneTokenizer(tmp_path), tp.from_pretrained(tmp_path)]:
        assert ranked(tok) == [[2, 5, 4, 3]]
    for tok in [tp.GeneTokenizer(tokens, medians=None), tp.from_pretrained(tmp_path, medians=None)]:
        assert ranked(tok) == [[2, 4, 5, 3]]
    shutil.copy(tokens, tmp_path / "token_dictionary_gc95M.pkl")
    with pytest.raises(ValueError, match="several models"):
        tp.from_pretrained(tmp_path)


def test_geneformers_real_folder(data):
    folder, dataset = data / "gene/geneformer_v1", tp.CellDataset(data / "gene/10x_v3_chr21")
    tok, rows = tp.from_pretrained(folder), dataset.__getitems__(range(50))
    tokens = tok.vocab.get_stoi()
    expected = tp.GeneTokenizer(tokens, medians=folder / "gene_median_dictionary.pkl").for_genes(dataset.gene_ids)(rows)
    assert torch.equal(tok.for_genes(dataset.gene_ids)(rows)["input_ids"], expected["input_ids"])
    with pytest.raises(ValueError, match="Geneformer's vocabulary"):
        tp.GeneTokenizer(tokens).for_genes(dataset.gene_ids)
    run("stats", folder / "token_dictionary.pkl", data / "gene/10x_v3_chr21")  # which fails without the medians
