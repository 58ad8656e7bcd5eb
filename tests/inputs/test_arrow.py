"""Arrow columns and batches of columns, as `datasets` and Ray hand them over."""

import tracemalloc

import datasets
import pyarrow as pa
import pytest
import torch
from corpus_files import TEXTS, whole_ids

import tokenpipe as tp

WORDS = tp.WordTokenizer.fit(TEXTS)


@pytest.mark.parametrize(
    "column",
    [
        pa.array(TEXTS),
        pa.array(TEXTS, pa.large_string())[7:90],
        pa.array(TEXTS, pa.string_view())[3:],
        pa.array(TEXTS).dictionary_encode()[5:],
        pa.chunked_array([pa.array(TEXTS, pa.string_view()).dictionary_encode()] * 2)[5:],
        pa.chunked_array([TEXTS[:5], [], TEXTS[5:]], pa.string())[2:50],
        pa.array([None, "the", ""])[1:],
        pa.array(["", ""]),
        pa.chunked_array([], pa.string()),
        pa.array([["the", "cat"], []]),
    ],
)
def test_a_column_gives_what_its_strings_give(column):
    texts = column.to_pylist()
    torch.testing.assert_close(WORDS(column), WORDS(texts))
    torch.testing.assert_close(WORDS(column, column), WORDS(texts, texts))
    torch.testing.assert_close(tp.EdgePairs(WORDS)(column), tp.EdgePairs(WORDS)(texts))
    assert list(tp.WordTokenizer.fit(column).vocab) == list(tp.WordTokenizer.fit(texts).vocab)


def test_no_python_strings_are_made():
    column = pa.array(["w1"] * 100_000)
    WORDS.encode_batch(column[:2])
    peaks = []
    for read in [lambda: column, column.to_pylist]:
        tracemalloc.start()
        WORDS.encode_batch(read())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] < peaks[1] - 40 * len(column)  # a string takes over 50 bytes


def test_bad_columns_and_batches():
    with pytest.raises(ValueError, match="Row 2 is null"):
        WORDS(pa.chunked_array([["a"], ["b", None]]))
    with pytest.raises(ValueError, match="Row 1 is not valid UTF-8"):
        WORDS(pa.array([b"a", b"\xff"]).view(pa.string()))
    with pytest.raises(TypeError, match="Row 0 is int"):
        WORDS(pa.array([1]))
    with pytest.raises(ValueError, match=r"no column \"text\", only \['a', 'b'\]"):
        WORDS(pa.table({"a": ["x"], "b": ["y"]}))


def test_a_batch_of_columns_gives_its_only_one_or_its_text():
    table = pa.table({"id": range(9), "text": TEXTS[:9]})
    for batch in [table, table.to_batches()[0], table.to_pandas(), table.to_pydict(), {"body": TEXTS[:9]}]:
        torch.testing.assert_close(WORDS(batch), WORDS(TEXTS[:9]))


@pytest.mark.parametrize("take", [tp.WordTokenizer.fit, tp.BPETokenizer.fit, WORDS.decode_batch])
def test_the_names_of_columns_are_never_taken_for_rows(take):
    table = pa.table({"id": range(9), "text": TEXTS[:9]})
    for batch in [table, table.to_pandas(), table.to_pydict()]:
        with pytest.raises(TypeError, match="Pass one column"):
            take(batch)


@pytest.mark.parametrize("options", [{}, {"input_columns": "text"}])
def test_datasets_map(options):
    dataset = datasets.Dataset.from_dict({"text": TEXTS, "label": range(len(TEXTS))})
    rows = dataset.map(WORDS, batched=True, batch_size=64, **options)
    assert [row["input_ids"][: sum(row["attention_mask"])] for row in rows] == whole_ids(WORDS)
    assert rows.column_names == ["text", "label", "input_ids", "attention_mask"]
