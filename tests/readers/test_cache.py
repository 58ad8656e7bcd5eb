"""The user's cache."""

import os

import numpy as np
import pytest

import tokenpipe as tp
from tokenpipe.core.storage.cache import keep_arrays, kept_arrays


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_no_other_user_can_read_it(cache):
    cache.mkdir(0o755, parents=True)  # as an earlier release left it
    keep_arrays("tokenizers/a", [np.arange(3)])
    texts = ["a private text"] * 9
    tp.PackedDataset(texts, tp.EdgePairs(tp.WordTokenizer.fit(texts), pack="concat", max_length=4))
    assert [folder.stat().st_mode & 0o077 for folder in cache.iterdir()] == [0, 0]


def test_of_two_processes_that_write_an_entry_the_second_leaves_it_alone(cache):
    keep_arrays("tokenizers/a", [np.arange(3)])
    keep_arrays("tokenizers/a", [np.arange(5)])
    assert kept_arrays("tokenizers/a")[0].tolist() == [0, 1, 2]
    assert [path.name for path in (cache / "tokenizers").iterdir()] == ["a"]
