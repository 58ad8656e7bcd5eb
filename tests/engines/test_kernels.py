"""What the conformance suite does not reach: other processors, a full memo, colliding hashes."""

import platform
import random
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
from engines import on_triton_too
from locations import TESTS

import tokenpipe as tp
from tokenpipe.engines import stamps
from tokenpipe.inputs.texts import Text


@pytest.mark.full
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
    python(program, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features, PYTHONPATH=f"{TESTS}:{TESTS.parent}")


def test_bounds_are_checked_in_this_suite():
    from tokenpipe.engines.numba.array_ragged import ArrayRagged

    without_slack = ArrayRagged(np.zeros(63, np.uint8), np.array([0, 63]))
    with pytest.raises(IndexError):
        tp.WordTokenizer(["<unk>"]).row_encoder.ids(Text(without_slack))


def test_a_row_that_outgrows_the_scratch_memory_and_the_ids():
    rows = ["a", "İ" * 50_000, "b", "a " * 2_000_000, "İ"]  # lower-casing makes two characters of İ
    tok = tp.WordTokenizer(["<unk>", "a", "b"], lowercase=True)
    assert tok.encode_batch(rows).tolist() == [[1], [0], [2], [1] * 2_000_000, [0]]
    spaced = tp.WordPieceTokenizer(["[UNK]", "日"], add_special_tokens=False)  # which puts spaces around CJK
    assert spaced.encode_batch(["日" * 9000] * 3).tolist() == [[1] * 9000] * 3


def test_a_row_over_the_limit_is_refused_before_it_is_copied(monkeypatch, tmp_path):
    tok = tp.WordTokenizer(["<unk>"])
    huge = tp.Ragged(torch.zeros(1, dtype=torch.uint8).expand(2**32 + 1), torch.tensor([0, 1, 2**32 + 1]))
    with pytest.raises(ValueError, match="Row 1 has 4,294,967,296 bytes"):
        tok(huge)

    limit = 1 << 23
    monkeypatch.setattr("tokenpipe.engines.numba.text.MOST_BYTES", limit)
    assert tok.encode_batch(["a" * limit, "é" + "a" * (limit - 2)]).tolist() == [[0], [0]]
    for text in ["a" * (limit + 1), "é" + "a" * (limit - 1)]:
        tracemalloc.start()
        with pytest.raises(ValueError, match=f"Row 1 has {limit + 1:,} bytes"):
            tok.encode_batch(["a", text])
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < limit

    monkeypatch.setattr("tokenpipe.readers.lines.MOST_BYTES", limit)
    (tmp_path / "a.txt").write_text("a\n" + "a" * 2 * limit)
    with pytest.raises(ValueError, match=r"a\.txt has a line of more than 4 GiB"):
        tp.encode_files(tok, tmp_path / "a.txt", tmp_path / "out")


def test_an_edit_recompiles_only_the_kernels_that_import_it(monkeypatch):
    def checksums(names=("bpe", "identifiers")):
        return [stamps.stamp.__wrapped__(f"tokenpipe.engines.numba.stages.models.{name}") for name in names]

    def editing(edited):
        return lambda module: (source(module)[0] + module.endswith(edited), source(module)[1])

    before, source = checksums(), stamps._source
    for edited, changed in [("models.bpe", [True, False]), ("models.wordpiece", [False, True]), ("memo", [True] * 2)]:
        monkeypatch.setattr(stamps, "_source", editing(edited))
        assert [old != new for old, new in zip(before, checksums(), strict=True)] == changed


@pytest.mark.parametrize(("count", "size"), [(300_000, 1), (30_000, 40)], ids=["remembered", "too_long_to_remember"])
def test_more_words_than_the_memo_holds_change_no_id(count, size):
    words = [f"{number:x}" * size for number in range(count)]
    tok = tp.WordTokenizer(["<unk>", *words[::2]])
    ids = tok.vocab.get_stoi()
    text = random.Random(0).choices(words, k=2 * count)
    assert tok.encode(" ".join(text)) == [ids.get(word, 0) for word in text]


def test_an_arena_that_fills_up_changes_no_id():
    """WordPiece remembers long pieces. Here each byte is a token, so a piece takes as much of the arena as it can."""
    from tokenpipe.engines.numba.memo import ARENA, LONGEST, MOST_ENTRIES, SHORT

    draw, digits = random.Random(0), "0123456789abcdef"
    words = [draw.randbytes(LONGEST).hex()[: draw.randint(SHORT + 1, LONGEST)] for _ in range(13_000)]
    assert sum(map(len, words)) > ARENA
    assert len(words) < MOST_ENTRIES // 2  # so the slots do not run out first
    tok = tp.WordPieceTokenizer(["[UNK]", *digits, *(f"##{digit}" for digit in digits)], max_word_length=LONGEST)
    # Each word is recalled at once, and comes again after the memo has been emptied.
    rows = [f"{word} {word}" for word in words] + words
    ids = [[1 + int(word[0], 16), *(17 + int(digit, 16) for digit in word[1:])] for word in words]
    assert tok.encode_batch(rows, add_special_tokens=False).tolist() == [row * 2 for row in ids] + ids


@on_triton_too
@pytest.mark.parametrize("family", [tp.WordTokenizer, tp.WordPieceTokenizer])
def test_equal_hashes_are_not_a_match(family, engine):
    """Both prove a match in the lexicon. On Numba, WordPiece asks the memo first, which has a proof of its own."""
    from tokenpipe.tables.lexicon import mix

    def hash_of(word):
        return int(mix(np.frombuffer(word.encode(), "<i8"), np.arange(2), 1).sum())

    word, impostor = "sixteenletterses", "goguzdonDBAhBULG"
    assert hash_of(word) == hash_of(impostor)
    make = partial(family, unk_token="<unk>", add_bos=False, add_eos=False)
    assert make(["<unk>", word]).encode(f"{word} {impostor} {word}") == [1, 0, 1]
    assert make(["<unk>", word, impostor]).encode(f"{impostor} {word}") == [2, 1]
