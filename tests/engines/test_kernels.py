"""What the conformance suite does not reach: other processors, a full memo, colliding hashes."""

import platform
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from engines import on_triton_too
from locations import TESTS

import tokenpipe as tp
from tokenpipe.inputs.texts import Text
from tokenpipe.jit import stamps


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
    from tokenpipe.engines.numba.memo import ARENA_SIZE, LONGEST, MOST_ENTRIES, SHORT

    draw, digits = random.Random(0), "0123456789abcdef"
    words = [draw.randbytes(LONGEST).hex()[: draw.randint(SHORT + 1, LONGEST)] for _ in range(13_000)]
    assert sum(map(len, words)) > ARENA_SIZE
    assert len(words) < MOST_ENTRIES // 2  # so the slots do not run out first
    tok = tp.WordPieceTokenizer(["[UNK]", *digits, *(f"##{digit}" for digit in digits)], max_word_length=LONGEST)
    # Each word is recalled at once, and comes again after the memo has been replaced.
    rows = [f"{word} {word}" for word in words] + words
    ids = [[1 + int(word[0], 16), *(17 + int(digit, 16) for digit in word[1:])] for word in words]
    assert tok.encode_batch(rows, add_special_tokens=False).tolist() == [row * 2 for row in ids] + ids


@on_triton_too
@pytest.mark.parametrize("family", [tp.WordTokenizer, tp.WordPieceTokenizer])
def test_equal_hashes_are_not_a_match(family, engine):
    """Both prove a match in the lexicon."""
    from tokenpipe.tables.lexicon import mix

    def hash_of(word):
        return int(mix(np.frombuffer(word.encode(), "<i8"), np.arange(2), 1).sum())

    word, impostor = "sixteenletterses", "goguzdonDBAhBULG"
    assert hash_of(word) == hash_of(impostor)
    make = partial(family, unk_token="<unk>", add_bos=False, add_eos=False)
    assert make(["<unk>", word]).encode(f"{word} {impostor} {word}") == [1, 0, 1]
    assert make(["<unk>", word, impostor]).encode(f"{impostor} {word}") == [2, 1]


def test_long_words_with_the_same_ends_have_their_own_ids():
    """The memo's key has only their ends and their size."""
    letters = "abcxyz"
    tok = tp.WordPieceTokenizer(["[UNK]", *letters, *(f"##{letter}" for letter in letters)], max_word_length=300)
    words = ["a" * size + middle + "c" * 9 for size in [15, 40, 244, 245, 280] for middle in "xyz"]
    expected = [[1, *(7 + letters.index(letter) for letter in word[1:])] for word in words]
    for _ in range(2):  # while they are new, and once they are remembered
        assert tok.encode_batch(words * 2, add_special_tokens=False).tolist() == expected * 2
    assert tok.encode_batch(words[::-1], add_special_tokens=False).tolist() == expected[::-1]


@pytest.mark.parametrize(("count", "longest"), [(400_000, 12), (40_000, 200)], ids=["slots", "arena"])
def test_many_threads_fill_one_memo(count, longest):
    """They meet the same new words at the same time, and more of them than the memo holds."""
    draw, digits = random.Random(0), "0123456789abcdef"
    words = [draw.randbytes(longest).hex()[: draw.randint(5, longest)] for _ in range(count)]
    rows = [" ".join(words[start : start + 100]) for start in range(0, count, 100)]
    tok = tp.WordPieceTokenizer(["[UNK]", *digits, *(f"##{digit}" for digit in digits)], max_word_length=longest)
    ids = np.frombuffer("".join(words).encode().translate(bytes.maketrans(digits.encode(), bytes(range(17, 33)))), "u1")
    expected = torch.tensor(ids, dtype=torch.int64)
    expected[np.cumsum([0, *map(len, words[:-1])])] -= 16

    def encode(size):
        parts = (rows[start : start + size] for start in range(0, len(rows), size))
        return torch.cat([tok.encode_batch(part, add_special_tokens=False).values for part in parts]).equal(expected)

    with ThreadPoolExecutor(24) as threads:
        assert all(threads.map(encode, [20, 100, 1000] * 8))


def test_the_kernel_takes_exactly_what_is_utf8():
    from tokenpipe.engines.numba.text import are_text, padded

    draw = random.Random(0)
    edges = [0x41, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0, 0xC1, 0xC2, 0xDF, 0xE0, 0xE1, 0xED, 0xEF]
    edges += [0xF0, 0xF1, 0xF4, 0xF5, 0xF8, 0xFF]
    for size in range(1, 5):
        for tail in product(*[edges] * min(size, 2), *[[0x41, 0x80, 0xBF, 0xC2]] * (size - 2)):
            data = b"a" * draw.choice([0, *range(59, 65)]) + bytes(tail) + b"b" * draw.choice([0, 1, 70])
            is_text = data.decode(errors="replace").encode() == data
            assert are_text(padded(data), np.array([0, len(data)])) == is_text, data
    assert not are_text(padded("é".encode()), np.array([0, 1, 2]))
