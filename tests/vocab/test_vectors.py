"""Word vectors in the text formats of GloVe, fastText and word2vec."""

import gzip
import zipfile

import pytest

import tokenpipe as tp

LINES = [
    b"route 66 1.5 2",
    b"the 0.5 -1e-1",
    b". . . 3.0 4.0",
    b"\xe2\x80 9.0 9.0",
    b"a\xc2\xa0b 5.0 6.0",
    b"the 7.0 7.0",
]
VOCAB = tp.Vocab(["<pad>", "the", ". . .", None, "route 66", "a\xa0b", ".", "route", "the"])


@pytest.mark.parametrize("name", ["v.txt", "v.vec", "v.txt.gz"])
@pytest.mark.parametrize(("header", "end"), [(b"", b"\n"), (b"6 2\n", b" \n"), (b"\xef\xbb\xbf6 2\r\n", b"\r\n")])
def test_vectors(tmp_path, name, header, end):
    data = header + end.join(LINES) + end
    (path := tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    matrix, found = VOCAB.load_vectors(path)
    assert found.nonzero().flatten().tolist() == [1, 2, 4, 5, 8]
    assert matrix[found].flatten().tolist() == pytest.approx([0.5, -0.1, 3, 4, 1.5, 2, 5, 6, 0.5, -0.1])
    assert not matrix[~found].any()
    with pytest.raises(ValueError, match="load_vectors"):
        tp.Vocab.load(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no word vectors"),
        ("the\ncat\n", "no word vectors"),
        ("a 1 2\nb 1 2\nc 1", "line 3 has 1 numbers"),
        ("a 1 2\nb 1 2\nc -0.1 1 2", "line 3 has 3 numbers"),
        ("a 1 2\nb 1 2\nthe 1 x", "line 3 has something"),
        ("a 1 2\rthe 1 2\r", "carriage return"),
        ("the nan 1", "line 1 has a number that is not finite"),
    ],
)
def test_damaged_vectors(tmp_path, text, message):
    (tmp_path / "v.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        VOCAB.load_vectors(tmp_path / "v.txt")


@pytest.mark.parametrize("text", ["5 2\nthe 1 2\n", "1 3\nthe 0.1234 0.5678 0.9", "the 0.1234 0.5678 0.901"])
def test_a_file_that_is_cut_short(tmp_path, text):
    (tmp_path / "v.vec").write_text(text)
    with pytest.raises(ValueError, match="cut short"):
        VOCAB.load_vectors(tmp_path / "v.vec")


def test_numbers_in_aligned_columns(tmp_path):
    (path := tmp_path / "v.txt").write_text("the    0.5 -1.0  2.0\n  1.0 2.0 3.0\n. . . -3.0  4.0  5.0\n")
    matrix, _ = tp.Vocab(["the", " ", ". . ."]).load_vectors(path)
    assert matrix.tolist() == [[0.5, -1, 2], [1, 2, 3], [-3, 4, 5]]


def test_a_zip_as_glove_publishes_it(tmp_path):
    vocab, path = tp.Vocab(["the", "cat"]), tmp_path / "glove.6B.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("glove.6B.2d.txt", "the 0.5 1.5\n")
        archive.writestr("__MACOSX/._glove.6B.2d.txt", "\0")
        archive.writestr("README.txt", "Read me")
    assert vocab.load_vectors(path)[0].tolist() == [[0.5, 1.5], [0, 0]]
    with pytest.raises(ValueError, match="have 2 numbers, and not dim=3"):
        vocab.load_vectors(path, dim=3)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("glove.6B.12d.txt", "cat" + " 0.25" * 12 + "\n")
    with pytest.raises(ValueError, match=r"glove\.6B\.12d\.txt.*dim=100"):
        vocab.load_vectors(path)
    assert [vocab.load_vectors(path, dim=dim)[1].tolist() for dim in [2, 12]] == [[True, False], [False, True]]
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="Fetch it again"):
        vocab.load_vectors(path)
