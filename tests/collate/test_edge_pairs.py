import oracles
import pytest
import torch
from engines import on_triton_too
from hypothesis import given
from hypothesis import strategies as st

import tokenpipe as tp

TOK = tp.WordTokenizer.fit(["a b c"])


def pair(batch):
    return batch["input_ids"].tolist(), batch["targets"].tolist()


@on_triton_too
@pytest.mark.parametrize("scripted", [False, True])
def test_every_word_is_a_target(scripted, engine):
    pairs = torch.jit.script(tp.EdgePairs(TOK)) if scripted else tp.EdgePairs(TOK)
    assert {name: tensor.tolist() for name, tensor in pairs(["a b c", "a", ""]).items()} == {
        "input_ids": [[1, 3, 4, 5], [1, 3, 0, 0], [1, 0, 0, 0]],
        "targets": [[3, 4, 5, 1], [3, 1, -100, -100], [1, -100, -100, -100]],
        "attention_mask": [[1, 1, 1, 1], [1, 1, 0, 0], [1, 0, 0, 0]],
    }
    assert pairs([])["targets"].shape == (0, 0)


def test_a_cut_row_has_not_ended(engine):
    assert pair(tp.EdgePairs(TOK, max_length=2)(["a b c"])) == ([[1, 3]], [[3, 4]])
    assert pair(tp.EdgePairs(TOK, max_length=3)(["a b c"])) == ([[1, 3, 4]], [[3, 4, 5]])


@on_triton_too
@given(
    st.lists(st.lists(st.integers(1, 5), max_size=8), min_size=1, max_size=4),
    st.integers(1, 9),
    st.sampled_from(["left", "right"]),
    st.sampled_from(["left", "right"]),
)
def test_rows_are_windows_on_the_whole_sequence(engine, rows, max_length, truncation, side):
    window = slice(max_length) if truncation == "right" else slice(-max_length, None)
    pairs = tp.EdgePairs(TOK, max_length=max_length, truncation=truncation, padding_side=side, ignore_index=0)
    bare = [row[row[:1] == [1] : len(row) - (row[-1:] == [1])] for row in rows]  # an edge at an end is not doubled
    assert pair(pairs(rows)) == (
        oracles.pad([[1, *row][window] for row in bare], 0, side=side),
        oracles.pad([[*row, 1][window] for row in bare], 0, side=side),
    )


@on_triton_too
def test_every_form_of_row(engine):
    expected = ([[1, 3, 4, 5], [1, 3, 0, 0]], [[3, 4, 5, 1], [3, 1, -100, -100]])
    for rows in [
        [[3, 4, 5], [3]],
        [torch.tensor([3, 4, 5], dtype=torch.int16), torch.tensor([3]).numpy()],
        [["a", "b", "c"], ["a"]],
        [{"text": "a b c", "label": 1}, {"text": "a", "label": 0}],
        [{"line": "a b c"}, {"line": "a"}],
        ("a b c", "a"),
        tp.Ragged.from_texts(["a b c", "a"]),
        TOK.encode_batch(["a b c", "a"]),
    ]:
        assert pair(tp.EdgePairs(TOK)(rows)) == expected
    assert pair(tp.EdgePairs(TOK, field="b")([{"a": 1, "b": [3]}])) == ([[1, 3]], [[3, 1]])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[3], [6]], "Row 1 has the id 6"),
        ([[3], [3.5]], "Row 1 is not a flat list of integers"),
        ([[3], "a"], "Row 1 is not a flat list of integers"),
        ([{"a": "a", "b": "b"}], r"Row 0 has no field 'text'. Choose from \['a', 'b'\]"),
        ([("a", "b")], "one text a row"),
    ],
)
def test_bad_rows(rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tp.EdgePairs(TOK)(rows)


def test_other_roles_open_and_close():
    assert pair(tp.EdgePairs(tp.WordTokenizer(["a", "<s>", "</s>"]))(["a", ""])) == (
        [[1, 0], [1, 2]],
        [[0, 2], [2, -100]],
    )
    assert pair(tp.EdgePairs(tp.WordTokenizer(["a", "[PAD]", "[CLS]", "[SEP]"]))(["a"])) == (
        [[2, 0]],
        [[0, 3]],
    )
    with pytest.raises(ValueError, match="edge_token="):
        tp.EdgePairs(tp.CaptionTokenizer.fit(["a"]))


def test_modes_leave_a_shared_tokenizer_alone():
    pairs = tp.EdgePairs(TOK).eval()
    assert (pairs.training, TOK.training) == (False, True)
