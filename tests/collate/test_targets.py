"""Numbers, several classes, and no labels at all; for texts and for cells."""

import pickle

import anndata
import numpy as np
import pandas as pd
import pytest
import torch

import tokenpipe as tp

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAMES = ["sport", "world news", "a, b"]


@pytest.fixture(scope="module")
def tok():
    return tp.WordTokenizer.fit(["a b c"])


@pytest.mark.parametrize(
    ("labels", "wanted"),
    [
        ([2, 2.0, " 2 ", "2e0", np.float64(2), torch.tensor(2)], 2),
        (
            [[1, -2.5], (1, "-2.5"), "1,-2.5", "[1, -2.5]", "[ 1.  -2.5]", "1 -2.5", "1;-2.5", np.array([1, -2.5])],
            [1, -2.5],
        ),
        ([[2], "[2]", "(2,)", torch.tensor([2])], [2]),
    ],
)
def test_numbers_in_every_form(tok, labels, wanted):
    collator = tp.Regression(tok)
    for batch in [
        collator([("a", label) for label in labels]),
        collator([("a", "b", label) for label in labels]),
        collator([{"text": "a", "label": label} for label in labels]),
        collator(["a"] * len(labels), labels=pd.Series(labels, dtype=object, index=range(9, 9 + len(labels)))),
    ]:
        assert (batch["labels"].dtype, batch["labels"].tolist()) == (torch.float32, [wanted] * len(labels))


@pytest.mark.parametrize("label", ["", "high", None, float("nan"), "inf", 1e39, [], "1,,2", [1, 2], [[1]]])
def test_a_bad_number_is_named(tok, label):
    with pytest.raises(ValueError, match="Row 1 has"):
        tp.Regression(tok)([("a", 1), ("b", label)])


@pytest.mark.parametrize("label", ["4,5", "-0,25", "1,250.50", "1.250,50", "1,250,000", "1 250,5", "4,5; 3,2", "1,5e3"])
def test_a_comma_that_may_be_inside_a_number_is_refused(tok, label):
    with pytest.raises(ValueError, match=r"Row 0 .* inside one number"):
        tp.Regression(tok)([("a", label)])


def test_commas_that_can_only_stand_between_numbers(tok):
    for label, numbers in {"4, 5": [4, 5], "[4,5]": [4, 5], "0.5,1.5": [0.5, 1.5], "1,2,3": [1, 2, 3]}.items():
        assert tp.Regression(tok)([("a", label)])["labels"].tolist() == [numbers]


@pytest.mark.parametrize(
    "classes", [{"yes": 1, "no": 0}, {1: "yes", 0: "no"}, {"1": "yes", "0": "no"}, {"yes": np.int64(1), "no": 0}]
)
def test_a_dict_of_classes_gives_its_numbers_and_not_its_order(tok, classes):
    assert tp.Classification(tok, classes)([("a", "yes"), ("b", "no"), ("a", 1)])["labels"].tolist() == [1, 0, 1]


def test_a_dict_of_classes_whose_names_are_numbers(tok):
    assert tp.Classification(tok, {"2": 0, "0": 1, "1": 2})([("a", "2"), ("a", "1")])["labels"].tolist() == [0, 2]
    assert tp.Classification(tok, {5: 1, 3: 0})([("a", 5)])["labels"].tolist() == [1]
    for classes in [{"a": 0, "b": 2}, {"a": 0, "b": 0}, {0: 1, 1: 2, 2: 0}]:
        with pytest.raises(ValueError, match="A dict of classes"):
            tp.Classification(tok, classes)


def test_a_label_may_have_spaces_around_it_or_another_unicode_form(tok):
    rows = [("a", " pos "), ("a", "ne\u0301g"), ("a", "nég\t")]
    assert tp.Classification(tok, ["nég", "pos"])(rows)["labels"].tolist() == [1, 0, 0]
    assert tp.Classification(tok, ["nég", "pos"], multi_label=True)(rows)["labels"].argmax(1).tolist() == [1, 0, 0]
    assert tp.Classification(tok, ["a", "a "])([("a", "a ")])["labels"].tolist() == [1]


@pytest.mark.parametrize("rows", [[["Nice", "pos"]], [["text", "label"], ["Nice", "1"]], [["a", "b", 0]]])
def test_a_label_in_a_list_never_leaks_into_the_text(tok, rows):
    with pytest.raises(ValueError, match=r"tuple\(row\)"):
        tp.Classification(tok, ["neg", "pos"])(rows)
    with pytest.raises(ValueError, match=r"tuple\(row\)"):
        tp.Regression(tok)([["Nice", "4.5"]])
    assert "labels" not in tp.Classification(tok, ["neg", "pos"])([tp.Words(["a", "pos"])])


@pytest.mark.parametrize(
    ("classes", "labels", "wanted"),
    [
        (NAMES, [NAMES[:2], set(NAMES[:2]), "sport|world news", "world news, sport", str(NAMES[:2])], [1, 1, 0]),
        (NAMES, [[1, 0, 1], [True, False, True], torch.tensor([1.0, 0, 1]), "1 0 1", "[1, 0, 1]"], [1, 0, 1]),
        (NAMES, ["a, b", ["a, b"], '["a, b"]'], [0, 0, 1]),
        (NAMES, [[], "", "[]"], [0, 0, 0]),
        (4, [[0, 3], "0,3", "[0 3]", np.array([3, 0]), [1, 0, 0, 1]], [1, 0, 0, 1]),
    ],
)
def test_several_classes_in_every_form(tok, classes, labels, wanted):
    batch = tp.Classification(tok, classes, multi_label=True)([("a", label) for label in labels])
    assert (batch["labels"].dtype, batch["labels"].tolist()) == (torch.float32, [wanted] * len(labels))


@pytest.mark.parametrize(
    ("classes", "label"),
    [(NAMES, ["art"]), (NAMES, [1, 0]), (NAMES, [0, 2, 0]), (NAMES, None), (NAMES, [[1]]), (4, [0, 1, 0]), (2, [1])],
)
def test_bad_classes_are_named(tok, classes, label):
    with pytest.raises(ValueError, match="Row 1 has the label"):
        tp.Classification(tok, classes, multi_label=True)([("a", []), ("b", label)])


def test_a_column_for_each_output(tok):
    rows, names = [{"text": "a", "x": "0", "y": "1"}], ["x", "y"]
    for collator in tp.Regression(tok, names), tp.Classification(tok, names, label_field=names, multi_label=True):
        assert pickle.loads(pickle.dumps(collator))(rows)["labels"].tolist() == [[0, 1]]
    with pytest.raises(ValueError, match="need multi_label=True"):
        tp.Classification(tok, names, label_field=names)


def test_collate_only_tokenizes_and_keeps(tok):
    rows = [{"caption": text, "image": torch.ones(3, 2, 2), "name": "x", "other": 1} for text in ["a b", "c"]]
    batch = tp.Collate(tok, field="caption", keep=["image", "name"])(rows)
    assert list(batch) == ["input_ids", "attention_mask", "image", "name"]
    assert (batch["input_ids"].tolist(), batch["image"].shape) == ([[3, 4], [5, 0]], (2, 3, 2, 2))
    for collator in tp.Collate, tp.Regression:
        with pytest.raises(TypeError, match="no ignore_index"):
            collator(tok, ignore_index=0)


def test_each_window_has_the_label_of_its_row(tok):
    batch = tp.Regression(tok, max_length=2, overlap=0)([("a b c", [1, 2]), ("a", [3, 4])])
    assert batch["labels"].tolist() == [[1, 2], [1, 2], [3, 4]]


def test_scripted(tok):
    assert torch.jit.script(tp.Collate(tok))(["a"])["input_ids"].tolist() == [[3]]
    assert torch.jit.script(tp.Regression(tok))(["a"], None, torch.tensor([2]))["labels"].tolist() == [2.0]


def test_cells(tmp_path):
    counts, genes = np.array([[5, 1, 0], [0, 2, 3]], np.float32), ["A", "B", "C"]
    obs = pd.DataFrame({"type": pd.Categorical(["T", "B"]), "age": [0.5, 2]}, index=["x", "y"])
    anndata.AnnData(counts, obs, pd.DataFrame(index=genes)).write_h5ad(tmp_path / "a.h5ad")
    rows = tp.CellDataset(tmp_path / "a.h5ad", obs=["type", "age"]).__getitems__([0, 1])
    cells = tp.GeneTokenizer.fit([genes]).for_genes(genes)
    for collator, name, wanted in [
        (tp.Classification(cells, ["B", "T"], label_field="type", max_length=3), "type", [1, 0]),
        (
            tp.Classification(cells, ["B", "T"], label_field="type", max_length=3, multi_label=True),
            "type",
            [[0, 1], [1, 0]],
        ),
        (tp.Regression(cells, "age", max_length=3), "age", [0.5, 2]),
    ]:
        collator = pickle.loads(pickle.dumps(collator))
        pairs = list(zip(counts, obs[name], strict=True))
        for batch in collator(rows), collator(counts, obs), collator(counts, labels=obs[name]), collator(pairs):
            assert batch["labels"].tolist() == wanted
            assert batch["input_ids"].tolist() == cells(counts)["input_ids"][:, [0, 1, 3]].tolist()
        assert "labels" not in collator(counts)
        assert (collator.eval().cells.training, cells.training) == (False, True)
    with pytest.raises(ValueError, match=r"without their 'label'.*obs="):
        tp.Regression(cells)(rows)


def test_indices_that_a_table_gives_as_text(tok, tmp_path):
    (tmp_path / "t.csv").write_text("text,label\na,1\nb,0\nc,1.0\na,-100\n")
    rows = list(tp.read_rows(tmp_path / "t.csv"))
    for classes in [["no", "yes"], 2, [False, True]]:
        assert tp.Classification(tok, classes)(rows)["labels"].tolist() == [1, 0, 1, -100]
    with pytest.raises(ValueError, match="count from 0"):
        tp.Classification(tok, ["no", "yes"])([("a", "2")])
    with pytest.raises(ValueError, match="Row 1 has the label '0'"):
        tp.Classification(tok, ["1", "2"])(rows)


def test_cells_need_the_module_for_their_genes():
    dataset = tp.CellDataset(anndata.AnnData(np.ones((1, 2)), obs={"label": ["T"]}), obs="label")
    with pytest.raises(TypeError, match="for_genes"):
        tp.Classification(tp.GeneTokenizer.fit(dataset.gene_ids), ["T"])([dataset[0]])


@pytest.mark.parametrize(
    "rows",
    [
        [["Nice", "pos"], [], ["Bad", "neg"]],
        [["pos", "Nice"], ["neg", "Bad"]],
        [["7", "Ann", "Nice", "pos"], ["8", "Bo", "Bad", "neg"]],
        np.array([["Nice", "pos"]]),
        pd.DataFrame({"text": ["Nice"], "label": [1]}).to_numpy(),
    ],
    ids=["blank line", "label first", "four columns", "strings", "objects"],
)
def test_a_label_never_leaks_from_a_table_of_another_form(tok, rows):
    with pytest.raises(ValueError, match=r"tuple\(row\)"):
        tp.Classification(tok, ["neg", "pos"])(rows)
    assert "labels" not in tp.Classification(tok, ["neg", "pos"])([["pos", "a"], ["a", "b"]])


def test_a_space_between_thousands_is_not_one_between_numbers(tok):
    with pytest.raises(ValueError, match="space inside a number"):
        tp.Regression(tok)([("a", "1\u202f250")])


def test_numbers_in_a_list_that_a_table_holds(tok):
    assert tp.Classification(tok, ["1.1", "1.10"], multi_label=True)([("a", "[1.10]")])["labels"].tolist() == [[0, 1]]
    assert tp.Regression(tok)([("a", "[np.float64(0.5), np.int64(-2)]")])["labels"].tolist() == [[0.5, -2]]
