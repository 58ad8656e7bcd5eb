"""A collator can tell which tokenizer wrote a row of token files, and whether it is a window."""

import io

import pytest
import torch
from torch.utils.data import DataLoader

import tokenpipe as tp
from tokenpipe.core.marks import Origin, origin_of, origins_of
from tokenpipe.tokenizers.fingerprint import fingerprint

TOK = tp.WordTokenizer.fit(["a b c"])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "corpus.txt").write_text("a b\nc a b\n")
    tp.encode_files(TOK, tmp_path / "corpus.txt", tmp_path / "tokens")
    return tmp_path / "tokens"


@pytest.mark.parametrize("length", [None, 2])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_collator_sees_the_origin_of_its_rows(folder, length, workers):
    dataset, origin = tp.TokenDataset(folder, length=length), Origin(fingerprint(TOK), length is not None)
    assert list(DataLoader(dataset, 2, num_workers=workers, collate_fn=origins_of)) == [[origin]]
    for source in dataset, tp.Mixture([dataset]):
        stream = tp.TextStream(source, origins_of, 2, shuffle_buffer=4)
        assert list(DataLoader(stream, None, num_workers=workers)) == [[origin]]


def test_other_rows_have_no_origin():
    assert origins_of(["a", [1, 2], torch.ones(2)]) == []


def test_a_saved_row_loads_without_running_code(folder):
    torch.save(tp.TokenDataset(folder)[0], file := io.BytesIO())
    assert origin_of(torch.load(io.BytesIO(file.getvalue()), weights_only=True)) == Origin(fingerprint(TOK))
