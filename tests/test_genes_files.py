"""CellDataset and gene_medians, on files that anndata wrote and on real ones."""

import pickle
import tracemalloc

import anndata
import cell_oracle
import h5py
import numpy as np
import oracles
import pandas as pd
import pytest
import torch
from scipy import io, sparse
from tiers import full_except
from torch.utils.data import ConcatDataset, DataLoader, Subset

import tokenpipe as tp
from tokenpipe.data import cells as cells_module
from tokenpipe.readers import h5ad

GENES = [f"G{number}" for number in range(12)]
TOK = tp.GeneTokenizer.fit([GENES], annotation_tokens=["male", "female"])
COUNTS = np.random.default_rng(0).poisson(0.8, (30, 12)).astype(np.float32) * (np.arange(30) % 7 != 0)[:, None]
LAYOUTS = [sparse.csr_matrix, sparse.csc_matrix, np.asarray]


def write(path, matrix, genes=GENES, obs=None, **parts):
    obs = pd.DataFrame(obs, index=list(map(str, range(matrix.shape[0]))))
    anndata.AnnData(matrix, obs, pd.DataFrame(index=genes), **parts).write_h5ad(path)
    return path


def dense(rows):
    result = np.zeros((len(rows), len(rows[0]["gene_ids"])))
    for cell, row in zip(result, rows, strict=True):
        cell[row["columns"]] = row["counts"]
    return result


def unpadded(batches):
    return [ids[mask].tolist() for b in batches for ids, mask in zip(b["input_ids"], b["attention_mask"], strict=True)]


@pytest.mark.parametrize("block", [20, h5ad.BLOCK])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.filterwarnings("ignore:.*stored by gene")
def test_x_a_layer_or_raw_in_any_layout(layout, block, tmp_path, monkeypatch):
    monkeypatch.setattr(h5ad, "BLOCK", block)
    whole = anndata.AnnData(layout(COUNTS), var=pd.DataFrame({"symbol": [f"s{gene}" for gene in GENES]}, index=GENES))
    whole.raw = whole
    part = whole[:, 2:9].copy()
    part.X, part.layers["counts"] = layout(COUNTS[:, 2:9] * 2), layout(COUNTS[:, 2:9].astype(np.uint16) * 3)
    part.write_h5ad(tmp_path / "a.h5ad", compression="gzip")
    for layer, columns, factor in [(None, slice(2, 9), 2), ("counts", slice(2, 9), 3), ("raw", slice(None), 1)]:
        dataset, expected = tp.CellDataset(tmp_path / "a.h5ad", layer), COUNTS[:, columns] * factor
        assert (len(dataset), list(dataset.gene_ids)) == (30, GENES[columns])
        assert tp.CellDataset(tmp_path / "a.h5ad", layer, "symbol").gene_ids[0] == f"s{GENES[columns][0]}"
        assert np.array_equal(dense(list(dataset)), expected)
        for indices in [[29, 3, 3, -30, 17], list(range(5, 25)), [7]]:
            assert np.array_equal(dense(dataset.__getitems__(indices)), expected[indices])
        assert dataset.__getitems__([]) == []


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_files_with_different_genes(tmp_path, monkeypatch):
    monkeypatch.setattr(cells_module, "MOST_OPEN_FILES", 2)
    names = [GENES[:8], ["G11", "G2", "G2", "other", "G0"], GENES[:3], GENES[::-1]]
    parts = [COUNTS[:10, :8], COUNTS[10:20, :5], COUNTS[:0, :3], COUNTS[20:]]
    paths = [write(tmp_path / f"{n}.h5ad", LAYOUTS[n % 3](parts[n]), names[n]) for n in range(4)]
    dataset = tp.CellDataset(iter(paths))
    vocab = TOK.vocab.get_stoi()
    expected = [[2, *cell_oracle.row(cell, names[n], vocab)[0], 3] for n in range(4) for cell in parts[n]]
    batches = list(DataLoader(dataset, 8, shuffle=True, collate_fn=TOK.for_genes(dataset.gene_ids)))
    order = torch.cat([batch["cell_index"] for batch in batches]).tolist()
    assert sorted(order) == list(range(30))
    assert unpadded(batches) == [expected[index] for index in order]
    assert len(dataset._open) == 2


def test_each_file_has_to_match_the_vocabulary(tmp_path):
    symbols = [f"s{gene}" for gene in GENES]
    good, bad = write(tmp_path / "good.h5ad", COUNTS), write(tmp_path / "bad.h5ad", COUNTS, symbols)
    message = r"bad\.h5ad: Only 0 of 12 columns match.*sG0"
    for dataset in [tp.CellDataset([good, bad]), pickle.loads(pickle.dumps(tp.CellDataset([bad, good])))]:
        with pytest.raises(ValueError, match=message):
            TOK.for_genes(dataset.gene_ids)
        cells = TOK.for_genes(list(dataset.gene_ids))  # a copy does not know its files, but the rows do
        for collator in [cells, tp.MaskedLM(cells)]:
            with pytest.raises(ValueError, match=message):
                collator([dataset[0]])
    with pytest.raises(ValueError, match=r"bad\.h5ad: None of its matched genes has a median"):
        tp.GeneTokenizer.fit([GENES, symbols]).for_genes(dataset.gene_ids, medians=dict.fromkeys(GENES, 1))
    with_empty = tp.CellDataset([good, write(tmp_path / "empty.h5ad", COUNTS[:0], symbols)])
    assert TOK.for_genes(with_empty.gene_ids).report().matched == 12


def test_rows_of_other_columns_are_refused(tmp_path):
    first, same, other = (
        tp.CellDataset(write(tmp_path / f"{n}.h5ad", COUNTS, genes))
        for n, genes in enumerate([GENES, GENES, GENES[::-1]])
    )
    cells = TOK.for_genes(first.gene_ids)
    assert len(cells(list(ConcatDataset([first, same])))["input_ids"]) == 60
    with pytest.raises(ValueError, match="Row 1 is from a dataset with other columns"):
        cells([first[0], other[0]])


def test_obs_is_passed_on(tmp_path):
    obs = {
        "sex": pd.Categorical(["male", "female", "male"]),
        "donor": ["a", "b", "c"],
        "tissue": pd.Categorical(["x", None, "x"]),
        "age": [1, 2, 3],
        "score": np.array([0.5, 1, 2], np.float32),
        "good": [True, False, True],
        "cluster": pd.Categorical([7, 9, 7]),
        "gaps": pd.array([1, None, 3], "Int64"),
    }
    dataset = tp.CellDataset(write(tmp_path / "a.h5ad", COUNTS[:3], obs=obs), obs=obs)
    batch = TOK.for_genes(dataset.gene_ids, annotations={"sex": None})(dataset.__getitems__([2, 1]))
    assert TOK.vocab.lookup_tokens(batch["input_ids"][:, 1]) == batch["sex"] == ["male", "female"]
    assert (batch["donor"], batch["tissue"]) == (["c", "b"], ["x", None])
    expected = {"cell_index": [2, 1], "age": [3, 2], "score": [2.0, 1.0], "good": [True, False], "cluster": [7, 9]}
    for name, values in expected.items():
        torch.testing.assert_close(batch[name], torch.tensor(values))
    np.testing.assert_equal(batch["gaps"].numpy(), [3, np.nan])


@pytest.mark.parametrize("encoding", ["ascii", "utf-8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_strings_of_fixed_length(layout, encoding, tmp_path):
    """As Julia and R write them."""

    def fixed(strings):
        encoded = np.char.encode(np.array(strings, str))
        return encoded.astype(h5py.string_dtype(encoding, encoded.itemsize))

    obs = {"sex": pd.Categorical(["male", "female", "male"]), "donor": ["a", "b", "c"], "age": [1, 2, 3]}
    whole = anndata.AnnData(layout(COUNTS[:3]), obs, pd.DataFrame({"symbol": GENES[::-1]}, GENES))
    whole.raw, whole.layers["counts"] = whole, whole.X
    whole.write_h5ad(tmp_path / "a.h5ad")
    with h5py.File(tmp_path / "a.h5ad", "r+") as file:
        names = ["/"]
        file.visit(names.append)
        for name in names:
            attributes = dict(file[name].attrs)
            if isinstance(file[name], h5py.Dataset) and file[name].dtype.kind == "O":
                strings = file.pop(name).asstr()[...]
                file[name] = fixed(strings)
            for key, value in attributes.items():
                file[name].attrs[key] = fixed(value) if np.asarray(value).dtype.kind in "UO" else value
    for layer in [None, "raw", "counts"]:
        dataset = tp.CellDataset(tmp_path / "a.h5ad", layer, obs=[*obs, "_index"])
        assert list(dataset.gene_ids) == GENES
        assert np.array_equal(dense(list(dataset)), COUNTS[:3])
        assert [dataset[1][name] for name in [*obs, "_index"]] == ["female", "b", 2, "1"]
    assert tp.CellDataset(tmp_path / "a.h5ad", genes="symbol").gene_ids[0] == "G11"
    with pytest.raises(ValueError, match=r"Choose from \['symbol'\]"):
        tp.CellDataset(tmp_path / "a.h5ad", genes="id")


def test_the_labels_of_anndata_0_7(tmp_path):
    path = write(tmp_path / "a.h5ad", COUNTS[:2], obs={"sex": [1, 0]})
    with h5py.File(path, "r+") as file:
        file["obs"].attrs["encoding-version"] = "0.1.0"
        labels = file["obs"].create_dataset("__categories/sex", data=["female", "male"], dtype=h5py.string_dtype())
        labels.attrs["ordered"] = False
        file["obs/sex"].attrs["categories"] = labels.ref
    with pytest.warns(anndata.OldFormatWarning):
        assert [row["sex"] for row in tp.CellDataset(path, obs="sex")] == ["male", "female"]


@pytest.mark.parametrize("context", full_except(["fork", "spawn"], "fork"))
def test_workers(context, tmp_path):
    path = write(tmp_path / "a.h5ad", sparse.csr_matrix(COUNTS), obs={"sex": ["male", "female"] * 15})
    dataset = tp.CellDataset(path, obs=["sex"])
    cells = TOK.for_genes(dataset.gene_ids, annotations={"sex": None}, expression="bins")
    expected = list(DataLoader(dataset, 4, collate_fn=cells))  # so the file is open when the workers start
    found = list(DataLoader(dataset, 4, collate_fn=cells, num_workers=2, multiprocessing_context=context))
    assert unpadded(found) == unpadded(expected)
    assert [batch["sex"] for batch in found] == [batch["sex"] for batch in expected]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_is_never_loaded_whole(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(h5ad, "BLOCK", 1 << 14)
    matrix = layout(np.ones((4000, 500), np.float32))
    path = write(tmp_path / "a.h5ad", matrix, list(map(str, range(500))), layers={"counts": matrix})
    tracemalloc.start()
    try:
        with pytest.warns(UserWarning, match="tocsr") if layout is sparse.csc_matrix else torch.no_grad():
            dataset = tp.CellDataset(path, "counts")
        assert dense(dataset.__getitems__([3999, 0, 2000])).all()
        assert tracemalloc.get_traced_memory()[1] < 1_500_000  # the counts alone have 8 MB
    finally:
        tracemalloc.stop()
    assert len(pickle.dumps(dataset)) < 10_000


def test_bad_files(tmp_path):
    path = write(tmp_path / "a.h5ad", COUNTS, obs={"sex": ["male"] * 30}, layers={"counts": COUNTS})
    (tmp_path / "cut.h5ad").write_bytes(path.read_bytes()[:3000])
    h5py.File(tmp_path / "other.h5", "w").close()
    anndata.AnnData(COUNTS[:, :2], var={"id": pd.Categorical(["G0", None])}).write_h5ad(tmp_path / "gap.h5ad")
    anndata.AnnData(shape=(30, 12), layers={"counts": COUNTS}).write_h5ad(tmp_path / "no_x.h5ad")
    for source, options, error, message in [
        (tmp_path / "absent.h5ad", {}, FileNotFoundError, "absent.h5ad"),
        (tmp_path / "cut.h5ad", {}, OSError, "cut.h5ad is not an .h5ad file, or is cut short"),
        (tmp_path / "other.h5", {}, ValueError, "other.h5 is not an .h5ad file"),
        (tmp_path / "gap.h5ad", {"genes": "id"}, ValueError, "gap.h5ad: the gene id of column 1 is nan"),
        (tmp_path / "no_x.h5ad", {}, ValueError, "has no X. Choose from layer='counts'"),
        (path, {"layer": "raw"}, ValueError, "a.h5ad has no 'raw'. Choose from layer=None, layer='counts'"),
        (path, {"genes": "id"}, ValueError, "a.h5ad has no column 'id' in var"),
        (path, {"obs": ["age"]}, ValueError, r"no column 'age' in obs. Choose from \['sex'\]"),
        (path, {"obs": ["input_ids"]}, ValueError, "its own 'input_ids'"),
        ([], {}, ValueError, "no paths"),
        (anndata.AnnData(COUNTS), {}, TypeError, "not AnnData"),
    ]:
        with pytest.raises(error, match=message):
            tp.CellDataset(source, **options)
    dataset = tp.CellDataset(path)
    with pytest.raises(IndexError, match="no cell 30"):
        dataset[30]
    write(path, COUNTS[:5])
    with pytest.raises(ValueError, match="has changed"):
        dataset[0]


@pytest.mark.filterwarnings("ignore:Some counts are not whole")
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("kind", ["counts", "close", "far apart"])
def test_medians_equal_numpys(kind, normalize, tmp_path):
    random = np.random.default_rng(1)
    shape, names = (1100, 60), [f"ENSG{number:011}" for number in range(59)]
    values = {
        "counts": random.poisson(3, shape),
        "close": 1 + random.integers(0, 600, shape) * 2.0**-23,
        "far apart": np.exp(random.normal(0, 4, shape)),
    }[kind]
    counts = (values * (random.random(shape) < np.geomspace(1e-4, 1, 60))).astype(np.float32)
    columns = [*(f"{name}.1" for name in names), f"{names[-1]}.1_PAR_Y"]
    dataset = tp.CellDataset(write(tmp_path / "a.h5ad", sparse.csr_matrix(counts), columns))
    merged = np.column_stack([counts[:, :58], counts[:, 58] + counts[:, 59]]).astype(np.float64)
    if normalize:
        merged = (merged * (10_000 / counts.sum(1, np.float64, keepdims=True))).astype(np.float32).astype(np.float64)
    for source, cells in [(dataset, merged), (Subset(dataset, range(0, 1100, 50)), merged[::50])]:
        expected = {name: np.median(gene[gene > 0]) for name, gene in zip(names, cells.T, strict=True) if gene.any()}
        assert tp.gene_medians(source, normalize=normalize) == expected


def test_medians_of_what_is_no_corpus(tmp_path):
    with pytest.raises(TypeError, match="takes a CellDataset"):
        tp.gene_medians(COUNTS)
    with pytest.raises(ValueError, match=r"Cell 1 of the dataset has the value -"):
        tp.gene_medians(tp.CellDataset(write(tmp_path / "a.h5ad", -COUNTS)))
    assert tp.gene_medians(tp.CellDataset(write(tmp_path / "empty.h5ad", COUNTS[:0]))) == {}


def test_10x_with_geneformer(data, tmp_path):
    folder, model = data / "gene/10x_v3_chr21", data / "gene/geneformer_v1"
    counts, features = io.mmread(folder / "matrix.mtx.gz").T, pd.read_table(folder / "features.tsv.gz", header=None)
    tok = tp.GeneTokenizer(model / "token_dictionary.pkl", medians=model / "gene_median_dictionary.pkl")
    dataset = tp.CellDataset(write(tmp_path / "chr21.h5ad", counts.tocsr(), list(features[0])))
    cells = tok.for_genes(dataset.gene_ids, max_length=32)
    vocab, names = tok.vocab.get_stoi(), list(features[0])
    expected = [cell_oracle.row(cell, names, vocab, 32, medians=tok.medians)[0] for cell in counts.toarray()]
    assert unpadded(DataLoader(dataset, 100, collate_fn=cells)) == unpadded([cells(counts.tocsc())]) == expected
    assert cells.report().matched == len(vocab.keys() & names) > 200
    with pytest.raises(ValueError, match=f"{features[1][0]}.*ENSG00000000003.*symbols"):
        tok.for_genes(features[1])


def test_mouse_with_ids_in_a_column_and_annotations(data):
    path, names = data / "gene/mouse_val.h5ad", ["disease", "tissue", "cell_type", "sex"]
    dataset, whole = tp.CellDataset(path, genes="ensembl_id", obs=names), anndata.read_h5ad(path)
    labels = sorted({label for name in names for label in whole.obs[name]})
    tok = tp.GeneTokenizer.fit(dataset.gene_ids, annotation_tokens=labels, medians=tp.gene_medians(dataset))
    cells = tok.for_genes(dataset.gene_ids, annotations=dict.fromkeys(names), expression="bins", max_length=64)
    batch, vocab = cells(dataset.__getitems__(range(1000))), tok.vocab.get_stoi()
    genes = list(whole.var["ensembl_id"])
    rows = [cell_oracle.row(cell, genes, vocab, 58, "bins", medians=tok.medians) for cell in whole.X.toarray()]
    leading = [tok.vocab(list(row)) for row in whole.obs[names].to_numpy()]
    assert unpadded([batch]) == [[2, *first, *ids, 3] for first, (ids, _) in zip(leading, rows, strict=True)]
    assert batch["expression"].tolist() == oracles.pad([[0] * 5 + bins + [0] for _, bins in rows], 0)
    with pytest.raises(ValueError, match=r"ENSMUSG.*ENSG.*another species"):
        tp.GeneTokenizer(data / "gene/geneformer_v1/token_dictionary.pkl").for_genes(dataset.gene_ids)


def test_pbmc_values_that_are_not_counts(data):
    path = data / "gene/10x_pbmc68k_reduced.h5ad"
    scaled, logged = tp.CellDataset(path), tp.CellDataset(path, "raw")
    tok = tp.GeneTokenizer(data / "gene/scgpt/default_census_vocab.json", specials=["<pad>"])
    with pytest.raises(ValueError, match=r'Cell 5 of the dataset has the value -.*layer="raw"'):
        tok.for_genes(scaled.gene_ids)([scaled[5]])
    with pytest.warns(UserWarning, match="not whole numbers"):
        batch = tok.for_genes(logged.gene_ids, expression="bins")(logged.__getitems__(range(700)))
    vocab = tok.vocab.get_stoi()
    rows = [cell_oracle.row(cell, logged.gene_ids, vocab, None, "bins") for cell in dense(list(logged))]
    assert batch["input_ids"].tolist() == oracles.pad([ids for ids, _ in rows], tok.pad_id)
    assert batch["expression"].tolist() == oracles.pad([bins for _, bins in rows], 0)
