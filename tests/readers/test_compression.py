"""Compressed files and byte-order marks: a whole file is read in full, and no other is taken for whole."""

import bz2
import gzip
import lzma

import pysam
import pytest
from corpus_files import documents, whole_ids

import tokenpipe as tp

PACKERS = {"bz2": bz2.compress, "xz": lzma.compress, "gz": gzip.compress}


@pytest.mark.parametrize("kind", PACKERS)
def test_a_later_member_is_read_or_refused(tmp_path, kind):
    first, second = PACKERS[kind](b"a\n" * 100_000), PACKERS[kind](b"b\n")
    (path := tmp_path / f"a.txt.{kind}").write_bytes(first + b"\0\0\0\0" * (kind == "xz") + second)
    assert list(tp.read_texts(path)) == ["a"] * 100_000 + ["b"]
    flipped = [second[:at] + bytes([second[at] ^ 0x55]) + second[at + 1 :] for at in [0, 1, 2, len(second) - 5]]
    for damaged in [*flipped, *(second[:size] for size in range(2, len(second), 3))]:
        path.write_bytes(first + damaged)
        with pytest.raises(ValueError, match="damaged or cut short"):
            list(tp.read_texts(path))


def test_bgzip_that_is_cut_between_two_blocks(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pysam.BGZFile(str(path := tmp_path / "a.fa.gz"), "wb") as file:
        file.write(b">a\n" + b"ACGT\n" * 40_000)
    assert len(next(iter(tp.read_texts(path)))) == 160_000
    content = path.read_bytes()
    path.write_bytes(content[: int.from_bytes(content[16:18], "little") + 1])  # the first block
    for read in tp.read_texts, tp.read_sequences, lambda path: tp.GenomeWindows(path, 4):
        with pytest.raises(ValueError, match="end marker"):
            list(read(path))


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        (b"BZh9 is a name\nb\n", ["BZh9 is a name", "b"]),
        *[("\ufeffé a\r\nb\r\n".encode(codec), ["é a", "b"]) for codec in ["utf-16-le", "utf-16-be", "utf-32-le"]],
    ],
)
def test_what_the_first_bytes_tell(tmp_path, content, texts):
    (path := tmp_path / "a.txt").write_bytes(content)
    tok = tp.CharTokenizer.fit(texts)
    assert list(tp.read_texts(path)) == texts
    assert documents(tp.encode_files(tok, path, tmp_path / "out", shard_bytes=3)) == whole_ids(tok, texts)
