"""`for_genes`: matrices to batches, on every engine and scripted, against a NumPy oracle."""

import copy
import dataclasses
import json
import pickle
from functools import cache

import cell_oracle
import numpy as np
import oracles
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from script_files import assert_only_stock_operations
from tiers import full_except

import tokenpipe as tp
from tokenpipe.layout.batch import assemble, assembled

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support")

GENES = [f"G{number}" for number in range(40)]
TOK = tp.GeneTokenizer(["<pad>", "<mask>", "<cls>", "<sep>", *GENES], annotation_tokens=["male", "female", "brain"])
MEDIANS = {gene: [1, 2, 0.5, 3, 0.1, 1e-3][number % 6] for number, gene in enumerate(GENES) if number % 7}
NAMES = [*np.random.default_rng(0).permutation(GENES[:36]).tolist(), "other", "G1", "G1", "G8", "<pad>", "<cls>"]
VOCAB = {gene: TOK.vocab[gene] for gene in GENES}
MALE, FEMALE, BRAIN = TOK.vocab(["male", "female", "brain"])


def random_counts(seed, rows=6, fractions=False):
    random = np.random.default_rng(seed)
    counts = random.integers(1, random.choice([3, 8, 1000]), (rows, len(NAMES))).astype(np.float32)
    counts *= random.random(counts.shape) < random.choice([0, 0.04, 0.5, 1], (rows, 1))
    return counts * random.random(counts.shape, np.float32) if fractions else counts


def csr_tensors(counts):
    matrix = sparse.csr_matrix(counts)
    return [torch.from_numpy(array) for array in [matrix.indptr, matrix.indices, matrix.data]]


def lists(batch):
    return {name: tensor.tolist() for name, tensor in batch.items()}


def on_every_route(cells, counts, annotations=None, scripted=None):
    """The batch, after checking that all routes give the same one from the same seed."""
    scripted, batches = scripted or torch.jit.script(cells), []
    for module, engine in [(scripted, "torch"), (cells, "torch"), (cells, "numba")]:
        with tp.engine(engine):
            for call, tensors in [(module, [torch.from_numpy(counts)]), (module.forward_csr, csr_tensors(counts))]:
                torch.manual_seed(0)
                batches.append(call(*tensors, annotations))
    for batch in batches:
        assert lists(batch) == lists(batches[0])
        for name, tensor in batch.items():
            assert tensor.is_contiguous()
            assert (tensor.dtype, tensor.shape) == (batches[0][name].dtype, batches[0][name].shape)
    return batches[-1]


@cache
def bound(missing_median, **options):
    medians = {"medians": MEDIANS, "missing_median": missing_median} if missing_median else {}
    cells = TOK.for_genes(NAMES, **medians, **options)
    return cells, torch.jit.script(cells), medians


@pytest.mark.parametrize("expression", full_except([None, "rank", "bins", "normalized"], "bins"))
@pytest.mark.parametrize(
    ("missing_median", "max_length", "side", "zeros"),
    [(None, None, "right", False), ("drop", 9, "left", False), ("keep", 30, "right", True)],
)
@given(st.integers(0, 10**6), st.integers(0, 6), st.booleans())
def test_batches_equal_the_oracle(expression, missing_median, max_length, side, zeros, seed, rows, fractions):
    options = {"expression": expression, "max_length": max_length, "padding_side": side, "include_zeros": zeros}
    cells, scripted, medians = bound(missing_median, logged=False, spread_ties=False, **options)
    counts, room = random_counts(seed, rows, fractions), max_length and max_length - 2
    expected = [cell_oracle.row(cell, NAMES, VOCAB, room, expression, zeros=zeros, **medians) for cell in counts]
    batch = on_every_route(cells, counts, scripted=scripted)
    assert batch["input_ids"].tolist() == oracles.pad([[2, *ids, 3] for ids, _ in expected], 0, side=side)
    assert torch.equal(batch["attention_mask"], batch["input_ids"] != 0)
    assert ("expression" in batch) == (expression is not None)
    if expression:
        assert batch["expression"].dtype == (torch.int64 if expression == "bins" else torch.float32)
        values = oracles.pad([[0, *values, 0] for _, values in expected], 0, side=side)
        np.testing.assert_allclose(batch["expression"].flatten(), np.ravel(values), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("bins", [3, 6, 10])
def test_other_numbers_of_bins(bins):
    counts = random_counts(1, 50)
    batch = TOK.for_genes(NAMES, expression="bins", bins=bins, spread_ties=False, add_special_tokens=False)(counts)
    expected = [cell_oracle.row(cell, NAMES, VOCAB, None, "bins", bins)[1] for cell in counts]
    assert batch["expression"].tolist() == oracles.pad(expected, 0)


def test_scores_are_compared_in_float32():
    tok = tp.GeneTokenizer(["<pad>", "A", "B", "C"], medians={"A": 1 + 1e-9, "B": 1, "C": 1 - 1e-7})
    assert on_every_route(tok.for_genes(["C", "B", "A"]), np.ones((1, 3)))["input_ids"].tolist() == [[3, 1, 2]]


def test_every_kind_of_matrix_gives_the_same_batch(engine):
    counts, cells = random_counts(3, 9), TOK.for_genes(NAMES, medians=MEDIANS, expression="normalized")
    expected, tensor, coo = lists(cells(counts)), torch.from_numpy(counts), sparse.coo_matrix(counts)
    read_only = counts.copy()
    read_only.flags.writeable = False
    halves = (np.tile(coo.data / 2, 2), (np.tile(coo.row, 2), np.tile(coo.col, 2)))
    stored_zeros = sparse.csr_matrix(counts + 1)
    stored_zeros.data -= 1
    for matrix in [
        *[sparse.csr_matrix(counts), sparse.csc_array(counts), sparse.csr_array(counts.astype(np.uint16))],
        *[sparse.coo_matrix(halves), stored_zeros, coo.todense(), pd.DataFrame(counts, columns=NAMES)],
        *[counts.astype(">i4"), np.asfortranarray(counts), read_only, counts.tolist()],
        *[tensor.long(), tensor.double().requires_grad_(), tensor.to_sparse(), tensor.to_sparse_csr()],
        *[tensor.to_sparse_csc(), list(counts), list(tensor), list(sparse.csr_matrix(counts))],
    ]:
        assert lists(cells(matrix)) == expected, type(matrix)
    assert cells([])["input_ids"].shape == (0, 0)


def test_the_order_of_columns_and_the_other_rows_do_not_matter(engine):
    counts, order = random_counts(4, 9, fractions=True), np.random.default_rng(1).permutation(len(NAMES))
    options = {"expression": "normalized", "logged": False, "max_length": 20, "padding": "max_length"}
    expected = TOK.for_genes(NAMES, **options)(counts)
    shuffled = TOK.for_genes(np.array(NAMES)[order], **options)
    for row, cell in enumerate(counts[:, order]):
        assert lists(shuffled(cell[None])) == {name: [rows[row]] for name, rows in lists(expected).items()}


def test_repeated_csr_entries_are_summed(engine):
    arrays = np.array([0, 3]), np.array([1, 0, 1]), np.array([2, 3, 2])
    assert TOK.for_genes(["G0", "G1"]).forward_csr(*arrays)["input_ids"].tolist() == [[2, 5, 4, 3]]


def test_layout_options():
    counts = np.array([[1, 2, 3], [0, 0, 0]])
    tok = tp.GeneTokenizer(TOK.vocab, max_length=4, add_eos=False)

    def ids(**options):
        return on_every_route(tok.for_genes(GENES[:3], **options), counts)["input_ids"]

    assert ids(max_length=None).tolist() == [[2, 6, 5, 4], [2, 0, 0, 0]]
    assert ids(max_length=3, truncation="left").tolist() == [[2, 5, 4], [2, 0, 0]]
    assert ids(max_length=1).tolist() == [[2], [2]]
    assert ids(max_length=1, truncation="none", pad_to_multiple_of=5).shape == (2, 5)
    assert ids(dtype=torch.int16).dtype == torch.int16
    with pytest.raises(ValueError, match="Row 0 has 4 tokens, more than max_length=3"):
        tok.for_genes(GENES[:3], max_length=3, truncation="error")(counts)


def test_sampled_genes_are_uniform_and_stay_in_order():
    counts = np.tile(np.arange(10, 0, -1, dtype=np.float32), (2000, 1))
    counts[0, 2:] = 0
    batch = on_every_route(TOK.for_genes(GENES[:10], max_length=5, sample_genes=True, expression="normalized"), counts)
    assert batch["input_ids"][0].tolist() == [2, 4, 5, 3, 0]
    ids = batch["input_ids"][1:, 1:-1] - 4
    assert (ids.diff() > 0).all()
    np.testing.assert_allclose(ids.flatten().bincount() / len(ids), 0.3, atol=0.04)
    np.testing.assert_allclose(batch["expression"][1:, 1:-1], (10 - ids) / 55 * 10_000, rtol=1e-6)


def test_tied_bins_are_spread_over_the_edges_that_equal_them():
    cell = np.array([9, 7, 5, 2, 2, 2, 1, 1, 1, 1, 1], np.float32)
    cells = TOK.for_genes(GENES[:11], expression="bins", bins=10, spread_ties=True, add_special_tokens=False)
    drawn, edges = on_every_route(cells, np.tile(cell, (200, 1)))["expression"], cell_oracle.edges(cell, 10)
    for count, bins in zip(cell, drawn.T.tolist(), strict=True):
        highest = np.digitize(count, edges)
        assert set(bins) == {*range(np.digitize(count, edges, right=True) + 1, highest), highest}


def test_training_options_follow_the_seed_and_are_off_in_eval():
    counts, options = random_counts(5, 20) % 4, {"max_length": 12, "expression": "bins", "spread_ties": False}
    plain = TOK.for_genes(NAMES, **options)
    for name in ["sample_genes", "spread_ties", "include_zeros"]:
        cells = TOK.for_genes(NAMES, **options | {name: "training"})
        assert lists(cells(counts)) != lists(plain(counts))
        assert (lists(cells(counts)) == lists(cells(counts))) == (name == "include_zeros")
        state = torch.get_rng_state()
        assert lists(torch.jit.script(cells).eval()(torch.from_numpy(counts))) == lists(plain(counts))
        assert lists(cells.eval()(counts)) == lists(plain(counts))
        assert torch.equal(state, torch.get_rng_state())
        assert cells.tokenizer is TOK
        assert TOK.training


@pytest.mark.parametrize("name", ["sample_genes", "spread_ties", "include_zeros"])
def test_a_training_option_that_is_true_applies_in_eval_too(name):
    counts, options = random_counts(5, 20) % 4, {"max_length": 12, "expression": "bins", "spread_ties": False}
    true, always, never = (TOK.for_genes(NAMES, **options | {name: to}).eval() for to in [True, "always", False])
    assert lists(true(counts)) == lists(always(counts)) != lists(never(counts))
    assert lists(pickle.loads(pickle.dumps(true))(counts)) == lists(always(counts))


def test_bins_have_scgpts_distribution_and_repeat_by_default():
    random, genes = np.random.default_rng(0), [f"G{number}" for number in range(600)]
    counts = random.negative_binomial(0.5, 0.4, (100, len(genes))).astype(np.float32)
    cells = tp.GeneTokenizer(["<pad>", *genes]).for_genes(genes, expression="bins")
    theirs = []
    for cell in counts:  # scGPT's `_digitize`: a uniform draw between the lowest and the highest bin, rounded up
        low, high = (np.digitize(cell[cell > 0], cell_oracle.edges(cell, 51), right) for right in [True, False])
        theirs += np.ceil(high + random.random(len(low)) * (low - high)).astype(int).tolist()
    state, ours = torch.get_rng_state(), cells(counts)["expression"]
    np.testing.assert_allclose(
        *(np.bincount(bins).cumsum() / len(bins) for bins in [ours[ours > 0], theirs]), atol=0.02
    )
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(ours, cells.eval()(counts)["expression"])
    assert ours[7][ours[7] > 0].tolist() == cells.train()(counts[7:8])["expression"][0].tolist()


def test_options_that_always_apply_keep_their_distribution_in_eval_and_repeat():
    counts = np.random.default_rng(0).poisson(0.7, (1000, 40)).astype(np.float32)
    always = dict.fromkeys(["sample_genes", "spread_ties", "include_zeros"], "always")
    cells = TOK.for_genes(GENES, expression="bins", bins=11, max_length=30, add_special_tokens=False, **always)
    torch.manual_seed(0)
    trained, evaluated = cells(counts), on_every_route(cells.eval(), counts)
    for name in ["expression", "input_ids"]:
        shares = [batch[name].flatten().bincount() / batch[name].numel() for batch in [trained, evaluated]]
        np.testing.assert_allclose(*shares, rtol=0.15)
    torch.manual_seed(1)
    state = torch.get_rng_state()
    assert lists(cells(counts[[7, 3]])) == {name: tensor[[7, 3]].tolist() for name, tensor in evaluated.items()}
    assert torch.equal(state, torch.get_rng_state())


def test_when_a_training_option_applies_is_saved(tmp_path):
    tp.GeneTokenizer.fit([GENES], include_zeros="always").save_pretrained(tmp_path)
    assert tp.from_pretrained(tmp_path).for_genes(GENES).eval()(torch.zeros(1, 40))["input_ids"].shape == (1, 42)


def test_annotations_go_in_front_or_by_themselves(tmp_path):
    (tmp_path / "tissue.json").write_text(json.dumps({"neocortex": "brain", "7": "brain"}))
    options = {"annotations": {"sex": None, "tissue": tmp_path / "tissue.json"}, "max_length": 6, "expression": "rank"}
    counts, ids = np.array([[1, 2, 3], [0, 0, 0]]), torch.tensor([[MALE, BRAIN], [FEMALE, BRAIN]])
    obs = pd.DataFrame({"tissue": ["neocortex", 7], "sex": pd.Categorical(["male", "female"])}, index=[5, 0])

    cells = TOK.for_genes(GENES[:3], **options)
    batch = on_every_route(cells, counts, ids)
    assert batch["input_ids"].tolist() == [[2, MALE, BRAIN, 6, 5, 3], [2, FEMALE, BRAIN, 3, 0, 0]]
    assert batch["expression"].tolist() == [[0, 0, 0, 1, -1, 0], [0] * 6]
    assert lists(cells(counts, obs)) == lists(cells.forward_csr(*csr_tensors(counts), obs)) == lists(batch)
    assert cells([])["input_ids"].shape == (0, 0)

    batch = on_every_route(TOK.for_genes(GENES[:3], prepend_annotations=False, **options), counts, ids)
    assert batch["input_ids"].tolist() == [[2, 6, 5, 4, 3], [2, 3, 0, 0, 0]]
    assert torch.equal(batch["annotations"], ids)
    assert batch["annotations"].data_ptr() != ids.data_ptr()


def test_the_rows_before_padding(engine):
    options = {"annotations": {"sex": None}, "expression": "rank", "max_length": 5, "padding_side": "left"}
    encoder = TOK.for_genes(GENES[:3], **options).row_encoder
    rows = encoder.read([[1, 2, 3], [0, 0, 0]], {"sex": ["male", "female"]}, False)
    assert assemble(rows).tolist() == [[2, MALE, 6, 5, 3], [2, FEMALE, 3]]
    assert assembled(rows).per_token[0].values.tolist() == [0, 0, 1, -1, 0, 0, 0, 0]


def test_a_label_spelled_like_a_gene_does_not_drop_its_column():
    tok = tp.GeneTokenizer(["<pad>", "CD4", "TP53"], annotation_tokens=["CD4", "NK"])
    cells = tok.for_genes(["TP53", "CD4"], annotations={"cell_type": None})
    assert cells([[1, 2], [1, 2]], {"cell_type": ["NK", "CD4"]})["input_ids"].tolist() == [[3, 1, 2], [1, 1, 2]]


def test_a_missing_label_can_be_mapped():
    cells = TOK.for_genes(["G0"], annotations={"sex": {None: "female"}}, add_special_tokens=False)
    for labels in [[None], pd.Categorical([None], ["male"]), pd.array([None], "string")]:
        assert cells([[0]], pd.DataFrame({"sex": labels}))["input_ids"].tolist() == [[FEMALE]]


def test_bad_annotations():
    cells, counts = TOK.for_genes(["G0"], annotations={"sex": None}), np.ones((2, 1))
    for obs, message in [
        (None, r"without their 'sex'.*obs=\['sex'\]"),
        ({"sex": ["male"]}, "one for each of the 2 cells"),
        ({"sex": ["male", "G0"]}, "Row 1 has the sex 'G0'"),
        ({"sex": ["male", None]}, "Row 1 has the sex 'None'"),
        (torch.tensor([[0], [99]]), "ids from 0 to 46"),
        (torch.tensor([[0]]), "one row for each cell"),
    ]:
        with pytest.raises(ValueError, match=message):
            cells(counts, obs)
    with pytest.raises(ValueError, match="name them"):
        TOK.for_genes(["G0"])(counts, {"sex": ["male", "male"]})
    lenient = tp.GeneTokenizer(["<pad>", "<unk>", "A"]).for_genes(["A"], annotations={"sex": None})
    with pytest.raises(ValueError, match=r"sex 'male', which is no annotation token.*unknown_annotation="):
        lenient([[1]], {"sex": ["male"]})
    lenient.tokenizer.unknown_annotation = "unk"
    assert lenient([[1]], {"sex": ["male"]})["input_ids"].tolist() == [[1, 2]]


@pytest.mark.parametrize("on_unknown", ["unk", "error", "drop"])
def test_matching_columns(on_unknown):
    genes = ["ENSG00000000003", "ENSG00000182378", "ENSMUSG00000024798", "SPBC1604", "SPBC1604.12"]
    medians = {"ENSG00000000003.2": 1, "ENSG00000182378.9": 1, "ENSG00000182378.9_PAR_Y": 9} | dict.fromkeys(
        genes[3:], 1
    )
    tok = tp.GeneTokenizer(["<pad>", "<unk>", *genes], on_unknown=on_unknown, medians=medians)
    twins = ["ENSG00000182378.14", "ENSG00000182378.14_PAR_Y", "ENSG00000182378_PAR_Y"]
    cells = tok.for_genes(["ENSG00000000003.18", *twins, "SPBC1604.12", "SPBC1604.13", "ENSMUSG00000024798.1"])
    assert cells([[2, 1, 1, 1, 1, 9, 9]])["input_ids"].tolist() == [[3, 2, 6]]
    assert dataclasses.asdict(cells.report()) == {
        **{"columns": 7, "matched": 6, "unknown": ["SPBC1604.13"], "merged": {"ENSG00000182378": twins}},
        **{"without_median": ["ENSMUSG00000024798"], "missing_median": "drop"},
    }
    assert str(cells.report()).splitlines() == [
        "6 of 7 columns match the vocabulary (85.7%).",
        "Unknown, and dropped: 1 (SPBC1604.13)",
        f"Merged, by summing: 1 (ENSG00000182378 ({' + '.join(twins)}))",
        "Without a median, and dropped: 1 (ENSMUSG00000024798)",
    ]


def test_a_vocabulary_with_other_versions_than_the_columns():
    tok = tp.GeneTokenizer(["<pad>", "ENSG01.3", "ENSG01.4", "ENSG02.1", "ENSG02"], medians={"ENSG01": 1, "ENSG02": 1})
    cells = tok.for_genes(["ENSG01", "ENSG01.9", "ENSG01.4", "ENSG02.1", "ENSG02.2"])
    assert cells(np.eye(5))["input_ids"].flatten().tolist() == [1, 1, 2, 3, 4]


def test_under_a_tenth_matched_is_an_error():
    symbols = [f"TP{number}" for number in range(10)]
    assert TOK.for_genes(["G1", *symbols[:9]]).report().matched == 1
    with pytest.raises(ValueError, match=r"Only 1 of 11 .* TP0, TP1.* G0, G1.*another species"):
        TOK.for_genes(["G1", *symbols])


@pytest.mark.parametrize(
    ("genes", "options", "error", "message"),
    [
        ("G0 G1", {}, TypeError, "gene id of each column"),
        ({"G0"}, {}, TypeError, "in order"),
        (["G0", float("nan")], {}, TypeError, "column 1 is nan"),
        ([], {}, ValueError, "no gene ids"),
        (GENES, {"max_lenght": 3}, TypeError, "Did you mean max_length"),
        (GENES, {"max_length": 1}, ValueError, "no room for the 2 special"),
        (GENES, {"expression": "binned"}, ValueError, "expression must be one of"),
        (GENES, {"bins": 2}, ValueError, "at least 3"),
        (GENES, {"spread_ties": True}, ValueError, 'needs expression="bins"'),
        (GENES, {"include_zeros": "yes"}, ValueError, "always"),
        (GENES, {"rank": -1}, ValueError, "rank"),
        (GENES, {"sample_genes": True}, ValueError, "needs a max_length"),
        (GENES, {"medians": {"TP53": 1}}, ValueError, "None of the matched genes has a median.*G0.*TP53"),
        (GENES, {"medians": [1.0]}, TypeError, "gene id -> median"),
        (GENES, {"annotations": ["sex"]}, TypeError, "annotations must be a dict"),
        (GENES, {"annotations": {"sex": {"M": "man"}}}, ValueError, "'M' maps to 'man'"),
    ],
)
def test_bad_options(genes, options, error, message):
    with pytest.raises(error, match=message):
        TOK.for_genes(genes, **options)


@pytest.mark.parametrize("value", [-1.0, float("nan"), float("inf")])
def test_what_is_no_count_is_an_error(value, engine):
    cells, counts = TOK.for_genes(["G0", "other"]), torch.tensor([[0, 0], [1, 0], [0, value]])
    with pytest.raises(ValueError, match=f"Row 2 has the value {value} in column 1.*layer=.*raw"):
        cells(counts)
    with pytest.raises(torch.jit.Error, match="Row 2 has the value"):
        torch.jit.script(cells)(counts)


@pytest.mark.parametrize("options", [{"medians": {"G0": 1, "G1": 4}}, {"expression": "normalized"}])
def test_logged_counts_are_refused_or_undone_where_they_would_be_divided(options, engine):
    counts = np.array([[0, 0], [3, 40]], np.float32)
    cells, undoing = (TOK.for_genes(["G0", "G1"], logged=logged, **options) for logged in [None, True])
    with pytest.raises(ValueError, match=r"Row 1 has fractions.*layer=.*logged=True.*logged=False"):
        cells(np.log1p(counts))
    with pytest.raises(torch.jit.Error, match="Row 1 has fractions"):
        torch.jit.script(cells)(torch.from_numpy(np.log1p(counts)))
    torch.testing.assert_close(on_every_route(undoing, np.log1p(counts)), cells(counts))
    with pytest.raises(ValueError, match="Row 1 has a value above 20"):
        undoing(counts)
    torch.testing.assert_close(cells(counts * 1.1), cells(counts))  # scaled, and too large to be logarithms
    torch.testing.assert_close(TOK.for_genes(["G0", "G1"], logged=False, **options)(counts / 7), cells(counts))


def test_logged_counts_have_the_order_and_the_bins_of_the_counts():
    cells, counts = TOK.for_genes(GENES, expression="bins"), random_counts(2)[:, :40]
    assert lists(cells(np.log1p(counts))) == lists(cells(counts))


def test_malformed_matrices(engine):
    cells = TOK.for_genes(GENES[:3])
    for matrix, error, message in [
        (np.ones((3, 2)), ValueError, r"cells x 3 genes.*\[3, 2\].*transpose"),
        (torch.ones(3), ValueError, r"cell\[None\]"),
        ([[1, 2, 3], [1, 2]], ValueError, "Row 1: Expected a matrix"),
        (["G0 G1"], TypeError, "Row 0: Expected counts"),
        ([{"text": "G0"}], TypeError, "Row 0 is not a row of a CellDataset"),
        ([{}], TypeError, "remove_unused_columns=False"),
        (None, TypeError, "Expected counts"),
        (pd.DataFrame([[1, 2, 3]], columns=["G0", "G2", "G1"]), ValueError, "Column 1 of the table is 'G2'.*'G1'"),
    ]:
        with pytest.raises(error, match=message):
            cells(matrix)
    for arrays, error, message in [
        (([0, 1], [3], [1]), ValueError, "Row 0 has an entry in column 3"),
        (([0, 1], [-1], [1]), ValueError, "column -1"),
        (([0, 2], [0], [1]), ValueError, "offsets"),
        (([0, 1], [0], [1, 1]), ValueError, "one count for each"),
        (([0, 1], [0.0], [1]), TypeError, "indptr, indices, data"),
    ]:
        with pytest.raises(error, match=message):
            cells.forward_csr(*map(torch.tensor, arrays))


def test_copies_and_checkpoints(tmp_path):
    counts = torch.from_numpy(random_counts(6))
    cells = tp.GeneTokenizer(TOK.vocab, medians=MEDIANS).for_genes(NAMES, expression="normalized", max_length=9)
    torch.jit.script(cells).save(str(tmp_path / "cells.pt"))
    loaded = torch.jit.load(tmp_path / "cells.pt")
    assert_only_stock_operations(tmp_path / "cells.pt")
    restored = [tp.GeneTokenizer.fit([GENES]).for_genes(NAMES, expression="normalized", max_length=9) for _ in "ab"]
    for other in restored:
        other.load_state_dict(cells.state_dict())
    copies = [pickle.loads(pickle.dumps(cells)), copy.deepcopy(cells).half()]
    for other in [loaded, *copies, restored[0], torch.jit.script(restored[1])]:
        assert lists(other(counts)) == lists(cells(counts))


def test_outputs_follow_the_module():
    cells = copy.deepcopy(TOK).for_genes(NAMES, expression="rank").to("meta")
    assert all(tensor.is_meta for tensor in cells(random_counts(7)).values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("expression", ["rank", "bins", "normalized"])
def test_on_cuda(expression):
    counts = random_counts(8, 300)
    cells = copy.deepcopy(TOK).for_genes(NAMES, medians=MEDIANS, expression=expression, max_length=20)
    expected, dense = lists(cells(counts)), torch.from_numpy(counts).cuda()
    scripted, tensors = torch.jit.script(cells.cuda()), [tensor.cuda() for tensor in csr_tensors(counts)]
    for batch in [
        cells(counts),
        cells(dense),
        cells(dense.to_sparse()),
        scripted(dense),
        scripted.forward_csr(*tensors),
    ]:
        assert all(tensor.is_cuda for tensor in batch.values())
        assert lists(batch) == expected


@pytest.mark.parametrize("shuffled", [False, True])
def test_every_byte_of_a_score_and_an_id_counts_in_the_order(shuffled, engine):
    random, genes = np.random.default_rng(0), [f"G{number}" for number in range(70_000)]
    ids = 1 + (random.permutation(len(genes)) if shuffled else np.arange(len(genes)))
    values = np.r_[1, 1 + 2.0**-23, 1 + 2.0**-15, 1 + 2.0**-7, 1e-30, 1e30].astype(np.float32)
    counts = random.choice(values, (1, len(genes)))
    cells = tp.GeneTokenizer(["<pad>", *genes]).for_genes([genes[token_id - 1] for token_id in ids])
    assert cells(counts)["input_ids"][0].tolist() == ids[np.lexsort([ids, -counts[0]])].tolist()
