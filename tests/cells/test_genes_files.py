"""CellDataset and gene_medians, on files that anndata wrote and on real ones."""

import gzip
import pickle
import shutil
import tracemalloc
from unittest.mock import Mock

import anndata
import cell_oracle
import h5py
import numpy as np
import oracles
import pandas as pd
import pytest
import torch
import zarr
from scipy import io, sparse
from tiers import full_except
from torch.utils.data import ConcatDataset, DataLoader, Subset

import tokenpipe as tp
from tokenpipe.data import cells as cells_module
from tokenpipe.readers.matrices import by_cell
from tokenpipe.readers.matrices import counts as counts_module

GENES = [f"G{number}" for number in range(12)]
TOK = tp.GeneTokenizer.fit([GENES], annotation_tokens=["male", "female"])
COUNTS = np.random.default_rng(0).poisson(0.8, (30, 12)).astype(np.float32) * (np.arange(30) % 7 != 0)[:, None]
LAYOUTS = [sparse.csr_matrix, sparse.csc_matrix, np.asarray]


pytestmark = pytest.mark.filterwarnings("ignore:(?i).*zarr")  # anndata's notices about the format's versions


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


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


@pytest.mark.parametrize("block", [20, counts_module.BLOCK])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_x_a_layer_or_raw_in_any_layout(layout, block, tmp_path, monkeypatch):
    monkeypatch.setattr(counts_module, "BLOCK", block)
    monkeypatch.setattr(by_cell, "MOST_IN_MEMORY", block)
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


@pytest.mark.filterwarnings("ignore:Variable names are not unique", "ignore:Only 2 of these files")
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
    monkeypatch.setattr(counts_module, "BLOCK", 1 << 14)
    matrix = layout(np.ones((4000, 500), np.float32))
    path = write(tmp_path / "a.h5ad", matrix, list(map(str, range(500))), layers={"counts": matrix})
    tracemalloc.start()
    try:
        dataset = tp.CellDataset(path, "counts")
        assert dense(dataset.__getitems__([3999, 0, 2000])).all()
        assert tracemalloc.get_traced_memory()[1] < 1_500_000  # the counts alone have 8 MB
    finally:
        tracemalloc.stop()
    assert len(pickle.dumps(dataset)) < 10_000


@pytest.mark.parametrize("layout", LAYOUTS)
def test_in_memory_and_in_zarr(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(by_cell, "MOST_IN_MEMORY", 0)
    obs = pd.DataFrame({"kind": pd.Categorical(["b", None, "a"] * 10, ["unused", "b", "a"])}, list(map(str, range(30))))
    adata = anndata.AnnData(layout(COUNTS), obs, pd.DataFrame({"id": GENES[::-1]}, GENES))
    adata.raw, adata.layers["counts"] = adata, layout(COUNTS * 2)
    adata.write_zarr(store := tmp_path / "cells")
    zipped = shutil.make_archive(tmp_path / "cells.zarr", "zip", store)
    for source, layer in [
        (adata, None),
        (adata, "raw"),
        (adata, "counts"),
        (store, "counts"),
        (zipped, "raw"),
        (zarr.open_group(store), None),
    ]:
        dataset = pickle.loads(pickle.dumps(tp.CellDataset(source, layer, "id", "kind")))
        rows = dataset.__getitems__(indices := [29, 3, 4, 0, 7, 17])
        assert np.array_equal(dense(rows), COUNTS[indices] * (2 if layer == "counts" else 1))
        assert ([row["kind"] for row in rows[:3]], list(dataset.gene_ids)) == (["a", "b", None], GENES[::-1])
    assert dataset.lengths().tolist() == (COUNTS != 0).sum(1).tolist()
    assert dataset.categories("kind") == ["a", "b"]
    assert np.array_equal(dense(list(tp.CellDataset(adata[5:20:2, 3:]))), COUNTS[5:20:2, 3:])
    loader = DataLoader(
        tp.CellDataset([store, adata]), 60, collate_fn=dense, num_workers=1, multiprocessing_context="fork", timeout=60
    )
    assert np.array_equal(next(iter(loader)), np.vstack([COUNTS, COUNTS]))


def test_genes_by_file_and_the_categories_and_lengths_of_all(tmp_path, monkeypatch):
    monkeypatch.setattr(counts_module, "BLOCK", 20)
    with_zeros = sparse.csr_matrix(COUNTS)
    with_zeros.data[::3] = 0
    first = write(tmp_path / "a.h5ad", with_zeros, obs={"kind": ["t", "b"] * 15, "batch": [10, 9] * 15})
    second = anndata.AnnData(COUNTS[:2], {"kind": ["nk", "b"], "batch": [2, 9]}, {"id": GENES})
    second.write_h5ad(path := tmp_path / "b.h5ad")
    for sources, genes in [([first, second], [None, "id"]), ([first, path], {str(path): "id"})]:
        dataset = tp.CellDataset(sources, genes=genes)
        assert list(dataset.gene_ids) == GENES
        assert (dataset.categories("kind"), dataset.categories("batch")) == (["b", "nk", "t"], [2, 9, 10])
        assert dataset.lengths().tolist() == (np.vstack([with_zeros.toarray(), COUNTS[:2]]) != 0).sum(1).tolist()


def test_a_csc_file_is_read_once(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(by_cell, "MOST_IN_MEMORY", 0)
    path = write(tmp_path / "a.h5ad", sparse.csc_matrix(COUNTS))
    tp.CellDataset(path)
    (copy,) = cache.rglob("*.csr")
    content = copy.read_bytes()
    copy.write_bytes(content[:-4] + np.float32(99).tobytes())  # which shows where a later dataset reads
    assert tp.CellDataset(path)[29]["counts"][-1] == 99
    copy.write_bytes(content[:-4])
    assert np.array_equal(dense(list(tp.CellDataset(path))), COUNTS)
    write(path, sparse.csc_matrix(COUNTS * 2))
    assert np.array_equal(dense(list(tp.CellDataset(path))), COUNTS * 2)
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    with pytest.warns(UserWarning, match="Set XDG_CACHE_HOME"):
        assert np.array_equal(dense(list(tp.CellDataset(path))), COUNTS * 2)


def write_10x(folder, version, prefix=""):
    """As Cell Ranger writes them. In version 3, two features are antibodies."""
    matrix, barcodes = sparse.csc_matrix(COUNTS.T.astype(np.int32)), [f"AC{number}-1" for number in range(30)]
    types = ["Antibody Capture" if gene in ("G3", "G11") else "Gene Expression" for gene in GENES]
    features = [GENES, [f"s{gene}" for gene in GENES], types][:version]
    names = ["features/id", "features/name", "features/feature_type"] if version == 3 else ["genes", "gene_names"]
    with h5py.File(folder / "counts.h5", "w") as file:
        group = file.create_group("matrix" if version == 3 else "hg19")
        group.update({name: np.array(values, "S") for name, values in zip(names, features, strict=True)})
        group.update(barcodes=np.array(barcodes, "S"), shape=matrix.shape, data=matrix.data)
        group.update(indices=matrix.indices.astype(np.uint32), indptr=matrix.indptr.astype(np.uint32))
    opener, end = (gzip.open, ".gz") if version == 3 else (open, "")
    with opener(folder / f"{prefix}matrix.mtx{end}", "wb") as file:
        io.mmwrite(file, matrix)
    tables = {
        "barcodes": barcodes,
        "features" if version == 3 else "genes": map("\t".join, zip(*features, strict=True)),
    }
    for name, lines in tables.items():
        with opener(folder / f"{prefix}{name}.tsv{end}", "wt") as file:
            file.writelines(f"{line}\n" for line in lines)


@pytest.mark.parametrize(("version", "prefix"), [(2, ""), (3, ""), (3, "GSM1_")])
def test_cell_rangers_files(version, prefix, tmp_path):
    write_10x(tmp_path, version, prefix)
    kept = [number for number in range(12) if version == 2 or number not in (3, 11)]
    for source in [tmp_path, *tmp_path.glob("*.mtx*"), tmp_path / "counts.h5"]:
        dataset = tp.CellDataset(source, obs="barcode")
        assert list(dataset.gene_ids) == [GENES[number] for number in kept]
        assert np.array_equal(dense(dataset.__getitems__([9, 0, 1, 29])), COUNTS[[9, 0, 1, 29]][:, kept])
        assert dataset.lengths().tolist() == (COUNTS[:, kept] != 0).sum(1).tolist()
        assert (dataset[2]["barcode"], tp.CellDataset(source, genes="name").gene_ids[1]) == ("AC2-1", "sG1")
        with pytest.raises(ValueError, match="has no 'raw'"):
            tp.CellDataset(source, "raw")


def test_faults_in_cell_rangers_files(tmp_path):
    write_10x(tmp_path, 2)
    with h5py.File(tmp_path / "counts.h5", "r+") as file:
        file.copy("hg19", "mm10")
        file["mm10/indices"][0] = 12
    with pytest.raises(ValueError, match="Choose from layer='hg19', layer='mm10'"):
        tp.CellDataset(tmp_path / "counts.h5")
    with pytest.raises(OSError, match=r"counts\.h5 is damaged"):
        tp.CellDataset(tmp_path / "counts.h5", "mm10")[1]
    (tmp_path / "matrix.mtx").write_bytes((tmp_path / "matrix.mtx").read_bytes()[:-50])
    with pytest.raises(OSError, match=r"matrix\.mtx is damaged"):
        tp.CellDataset(tmp_path)
    (tmp_path / "genes.tsv").write_text("G0\tsG0\n")
    with pytest.raises(ValueError, match="has 12 rows, but 1 features"):
        tp.CellDataset(tmp_path)
    (tmp_path / "genes.tsv").unlink()
    with pytest.raises(FileNotFoundError, match=r"needs features\.tsv"):
        tp.CellDataset(tmp_path)


def test_aliases(tmp_path):
    names = ["a", "b", "old b", "G4", "G5", "nothing", "empty", "absent"]
    aliases = {"a": "G0", "b": "G1", "old b": "G1", "G5": None, "nothing": np.nan, "empty": "", np.nan: "G7"}
    counts = torch.tensor([[4, 2, 3, 1, 9, 9, 9, 9]])
    (tmp_path / "names.pkl").write_bytes(pickle.dumps(aliases))
    for given in [aliases, pd.Series(aliases), tmp_path / "names.pkl"]:
        cells = pickle.loads(pickle.dumps(TOK.for_genes(names, aliases=given, add_special_tokens=False)))
        assert TOK.decode(cells(counts)["input_ids"][0]) == "G1 G0 G4"
    assert (cells.report().unknown, cells.report().merged) == (names[4:], {"G1": ["b", "old b"]})
    assert TOK.decode(tp.MaskedLM(cells, 1.0)(counts)["labels"][0]) == "G1 G0 G4"
    by_symbol = TOK.for_genes(names, aliases=aliases, medians={"a": 1, "b": 10, "G4": 1})
    assert TOK.decode(by_symbol(counts)["input_ids"][0], skip_special_tokens=True) == "G0 G4 G1"
    with pytest.raises(TypeError, match=r"'a' maps to .*one gene id"):
        TOK.for_genes(names, aliases={"a": ["G0", "G1"]})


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
        (COUNTS, {}, TypeError, "not ndarray"),
        (tmp_path, {}, ValueError, r"neither a zarr store nor.*such as .*a\.h5ad"),
        (anndata.AnnData(COUNTS), {"layer": "raw"}, ValueError, "The AnnData has no 'raw'"),
        (
            [path, anndata.AnnData(COUNTS)],
            {"obs": "sex", "genes": "_index"},
            ValueError,
            "AnnData at position 1 has no column 'sex'",
        ),
        (anndata.read_h5ad(tmp_path / "gap.h5ad", backed="r"), {}, ValueError, "backed by a file.*gap.h5ad"),
        (path, {"genes": ["id", None]}, ValueError, "2 columns of var for 1 files"),
        (path, {"genes": {"b.h5ad": "id"}}, ValueError, "b.h5ad', which is not one of the paths"),
        (path, {"genes": 0}, TypeError, "names of columns"),
    ]:
        with pytest.raises(error, match=message):
            tp.CellDataset(source, **options)
    dataset = tp.CellDataset(path)
    with pytest.raises(IndexError, match="no cell 30"):
        dataset[30]
    write(path, COUNTS[:5])
    with pytest.raises(ValueError, match="has changed"):
        dataset[0]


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
        assert tp.gene_medians(source, normalize=normalize, logged=False) == expected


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
    by_symbol = features[~features[1].duplicated(keep=False)].set_index(1)[0]
    for source in [folder, folder / "filtered_feature_bc_matrix.h5"]:
        direct = tp.CellDataset(source)
        assert direct.gene_ids == dataset.gene_ids
        assert np.array_equal(dense(direct.__getitems__(range(1107))), counts.toarray())
        symbols = tp.CellDataset(source, genes="name").gene_ids
        assert tok.for_genes(symbols, aliases=by_symbol).report().matched == len(vocab.keys() & set(by_symbol))
    assert cells.report().matched == len(vocab.keys() & names) > 200
    with pytest.raises(ValueError, match=f"{features[1][0]}.*ENSG00000000003.*symbols"):
        tok.for_genes(features[1])


def test_mouse_with_ids_in_a_column_and_annotations(data):
    path, names = data / "gene/mouse_val.h5ad", ["disease", "tissue", "cell_type", "sex"]
    dataset, whole = tp.CellDataset(path, genes="ensembl_id", obs=names), anndata.read_h5ad(path)
    labels = sorted({label for name in names for label in whole.obs[name]})
    tok = tp.GeneTokenizer.fit(dataset.gene_ids, annotation_tokens=labels, medians=tp.gene_medians(dataset))
    tok.spread_ties = False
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
    with pytest.raises(ValueError, match="Cell 0 of the dataset has fractions"):
        tp.gene_medians(logged)
    batch = tok.for_genes(logged.gene_ids, expression="bins", spread_ties=False)(logged.__getitems__(range(700)))
    vocab = tok.vocab.get_stoi()
    rows = [cell_oracle.row(cell, logged.gene_ids, vocab, None, "bins") for cell in dense(list(logged))]
    assert batch["input_ids"].tolist() == oracles.pad([ids for ids, _ in rows], tok.pad_id)
    assert batch["expression"].tolist() == oracles.pad([bins for _, bins in rows], 0)


def test_token_files_from_the_h5_file_of_10x(tmp_path):
    write_10x(tmp_path, 3)
    dataset = tp.CellDataset(tmp_path / "counts.h5")
    tokens = tp.encode_files(tp.GeneTokenizer.fit(dataset.gene_ids), tmp_path / "counts.h5", tmp_path / "tokens")
    assert tokens.lengths().tolist() == dataset.lengths().tolist()


@pytest.mark.parametrize("numbers", [range(12), range(1, 13), range(3, 120, 10)], ids=str)
def test_row_numbers_are_not_matched_between_files(tmp_path, numbers):
    ids = list(map(str, numbers))
    paths = [write(tmp_path / f"{n}.h5ad", COUNTS, ids) for n in range(2)]
    with pytest.raises(ValueError, match=r"0\.h5ad: the index of var is only row numbers.*genes="):
        tp.CellDataset(paths)
    assert tp.CellDataset(paths, genes="_index").gene_ids == tp.CellDataset(paths[0]).gene_ids == tuple(ids)


def test_entrez_ids_are_not_row_numbers(tmp_path):
    paths = [
        write(tmp_path / f"{n}.h5ad", COUNTS[:, :2], ids) for n, ids in enumerate([["60", "7157"], ["7157", "920"]])
    ]
    assert tp.CellDataset(paths).gene_ids == ("60", "7157", "920")


@pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning")
@pytest.mark.parametrize("index", ["_index", np.array([b"_index"])], ids=["scalar", "array"])
def test_raw_as_seurat_writes_it(tmp_path, index):
    with h5py.File(path := write(tmp_path / "a.h5ad", COUNTS[:, :3], GENES[:3]), "a") as file:
        file["raw/X"], file["raw/var/_index"] = COUNTS, np.array(GENES, h5py.string_dtype())
        file["raw/var"].attrs["_index"] = index  # and no column-order
    dataset = tp.CellDataset(path, layer="raw")
    assert dataset.gene_ids == tuple(GENES)
    assert np.array_equal(dense(list(dataset)), COUNTS)


def test_each_of_300_files_is_opened_once_for_reading(tmp_path, monkeypatch):
    content = write(tmp_path / "a.h5ad", COUNTS[:1], GENES).read_bytes()
    for number in range(300):
        (tmp_path / f"{number}.h5ad").write_bytes(content)
    monkeypatch.setattr(cells_module, "open_file_limit", lambda: 1024)  # as on most Linux systems
    dataset = tp.CellDataset(tmp_path / f"{number}.h5ad" for number in range(300))
    monkeypatch.setattr(cells_module, "open_path", opening := Mock(wraps=cells_module.open_path))
    assert list(dataset)[-1]["cell_index"] == list(dataset)[-1]["cell_index"] == 299
    assert opening.call_count == 300
