"""What the conformance suite does not reach: other processors, a full memo, colliding hashes."""

import platform
import random
from pathlib import Path

import numpy as np
import pytest
from engines import on_triton_too

import tokenpipe as tp


@pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for older x86 processors")
@pytest.mark.parametrize("features", ["+avx2,+bmi", ""], ids=["avx2", "portable"])
def test_code_for_other_processors(python, features):
    if features and not np._core._multiarray_umath.__cpu_features__["AVX2"]:
        pytest.skip("needs AVX2")
    program = """
        from families import CASES

        for case in (case for case in CASES if case.name in ["basic_english", "bpe_cl100k", "dna"]):
            rows = [*case.sample, "a.," * 100]
            assert case.tok.encode_batch(rows).tolist() == list(map(case.row, rows))
    """
    python(program, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features, PYTHONPATH=str(Path(__file__).parent))


def test_bounds_are_checked_in_this_suite():
    from tokenpipe.ops.cpu.splitter import split
    from tokenpipe.tables.classes import whitespace

    with pytest.raises(IndexError):
        split(whitespace(), np.zeros(63, np.uint8), np.array([0, 63]))


@pytest.mark.parametrize(("count", "size"), [(300_000, 1), (30_000, 40)])
def test_a_memo_that_fills_up_changes_no_id(count, size):
    words = [f"{number:x}" * size for number in range(count)]
    tok = tp.WordTokenizer(["<unk>", *words[::2]])
    ids = tok.vocab.get_stoi()
    text = random.Random(0).choices(words, k=2 * count)
    assert tok.encode(" ".join(text)) == [ids.get(word, 0) for word in text]


@on_triton_too
def test_equal_hashes_are_not_a_match(engine):
    from tokenpipe.tables.lexicon import mix

    def hash_of(word):
        return int(mix(np.frombuffer(word.encode(), "<i8"), np.arange(2), 1).sum())

    word, impostor = "sixteenletterses", "goguzdonDBAhBULG"
    assert hash_of(word) == hash_of(impostor)
    assert tp.WordTokenizer(["<unk>", word]).encode(f"{word} {impostor} {word}") == [1, 0, 1]
    assert tp.WordTokenizer(["<unk>", word, impostor]).encode(f"{impostor} {word}") == [2, 1]
