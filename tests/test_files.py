import gzip
import os

import pytest

from tokenpipe.core.files import read_json, read_lines, replacing


def test_replacing_swaps_the_file_only_at_the_end(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with replacing(path) as temporary:
        temporary.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert os.listdir(tmp_path) == ["a.txt"]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def write_half():
        with replacing(path) as temporary:
            temporary.write_text("ne")
            raise KeyboardInterrupt

    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["a.txt"]


def test_replacing_gives_ordinary_permissions(tmp_path):
    (tmp_path / "plain").touch()
    with replacing(tmp_path / "replaced") as temporary:
        temporary.touch()
    assert (tmp_path / "replaced").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_replacing_names_a_missing_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere'"), replacing(tmp_path / "nowhere" / "a.txt"):
        pass


def test_read_json_takes_a_bom(tmp_path):
    (tmp_path / "a.json").write_bytes('\ufeff{"é":\r\n1}'.encode())
    assert read_json(tmp_path / "a.json") == {"é": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "line 1: not valid JSON"),
        (b'{\n"a": 1,\n"b" 2}', "line 3: not valid JSON"),
        (b"[" * 200_000, "line 1: .*nested too deeply"),
        (b'[\n"caf\xe9"]', "line 2: .*not UTF-8"),
    ],
    ids=["empty", "syntax", "deep", "latin-1"],
)
def test_damaged_json_is_named_with_its_line(tmp_path, content, message):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(ValueError, match=rf"a\.json, {message}"):
        read_json(tmp_path / "a.json")


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_a_bad_byte_far_into_a_file_is_named_with_its_line(tmp_path, ending):
    (tmp_path / "a.txt").write_bytes(("café".encode() + ending) * 30_000 + b"\xff")
    with pytest.raises(ValueError, match="line 30001:"):
        list(read_lines(tmp_path / "a.txt"))


@pytest.mark.parametrize("content", [gzip.compress(b"a line\n" * 100, mtime=0)[:-10], b"never compressed"])
def test_damaged_compression_is_named(tmp_path, content):
    (tmp_path / "a.txt.gz").write_bytes(content)
    with pytest.raises(ValueError, match=r"a\.txt\.gz is damaged"):
        list(read_lines(tmp_path / "a.txt.gz"))


def test_a_saved_tokenizer_opens_without_xopen(python):
    program = """
        import sys

        sys.modules["xopen"] = None
        import pytest, tokenpipe as tp

        tp.DNATokenizer().save_pretrained("saved")
        assert tp.from_pretrained("saved").vocab == tp.DNATokenizer().vocab
        with pytest.raises(ImportError, match="xopen"):
            open("lines.txt.gz", "w").close()
            list(tp.read_texts("lines.txt.gz"))
    """
    python(program)
