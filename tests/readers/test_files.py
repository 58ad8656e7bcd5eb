import gzip
import os
import signal
import subprocess
import sys

import pytest

import tokenpipe as tp
from tokenpipe.core.files import COMPRESSIONS, read_json, read_lines, replacing
from tokenpipe.readers import bed


def test_replacing_swaps_the_file_only_at_the_end(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with replacing(path) as temporary:
        temporary.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert os.listdir(tmp_path) == ["a.txt"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Windows has no such pipes")
def test_only_a_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    for name in ["pipe", "folder"]:
        with pytest.raises(OSError, match="Give the path of a file"):
            tp.export.torchscript(tp.DNATokenizer(), tmp_path / name)
    assert (tmp_path / "pipe").is_fifo()
    assert sorted(os.listdir(tmp_path)) == ["folder", "pipe"]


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


KILLED = """
import os, signal
from tokenpipe.core.files import replacing
with replacing("tokenizer.json") as temporary:
    temporary.write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("save", [tp.DNATokenizer().save_pretrained, lambda to: tp.Vocab(["a"]).save(to / "a.txt")])
def test_the_next_save_removes_what_a_killed_one_left_but_not_what_is_being_written(tmp_path, save):
    with replacing(tmp_path / "running.txt") as running:
        running.touch()
        assert subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path).returncode == -signal.SIGKILL
        assert len(list(tmp_path.glob(".*"))) == 2
        elsewhere, old = tmp_path / f".{'a' * 16}.tmp-0-999999999", tmp_path / f".{'b' * 16}.tmp.json"
        for path in elsewhere, old, tmp_path / ".notes.tmp":
            path.touch()
        for path in old, tmp_path / ".notes.tmp":
            os.utime(path, (0, 0))
        save(tmp_path)
        assert set(tmp_path.glob(".*")) == {running, elsewhere, tmp_path / ".notes.tmp"}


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


READERS = {
    "a.txt": (lambda path: list(tp.read_texts(path)), "the cat\n"),
    "b.txt": (lambda path: tp.encode_files(tp.DNATokenizer(), path, path.parent / "out"), "ACGT\n"),
    "c.txt": (lambda path: tp.fit_files(tp.WordTokenizer, path), "the cat\n"),
    "a.json": (lambda path: list(tp.read_texts(path)), '["a"]'),
    "a.jsonl": (lambda path: tp.fit_files(tp.WordTokenizer, path), '"a"\n'),
    "a.csv": (lambda path: list(tp.read_texts(path, 0)), "a,b\n"),
    "a.tsv": (lambda path: list(tp.read_texts(path, "text")), "text\na\n"),
    "a.fa": (lambda path: list(tp.read_sequences(path)), ">a\nACGT\n"),
    "a.bed": (lambda path: list(bed._rows_of_file(path)), "a\t0\t4\n"),
}


@pytest.mark.parametrize("name", READERS)
def test_every_reader_refuses_a_compressed_file_of_no_bytes(tmp_path, name):
    for ending in [*COMPRESSIONS, ".GZ"]:
        (tmp_path / f"{name}{ending}").touch()
        with pytest.raises(ValueError, match=f"{name}{ending} has 0 bytes"):
            READERS[name][0](tmp_path / f"{name}{ending}")


def test_an_empty_text_can_be_compressed(tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b""))
    assert list(read_lines(tmp_path / "a.txt.gz")) == []


@pytest.mark.parametrize("name", READERS)
def test_every_reader_refuses_utf16_without_a_bom(tmp_path, name):
    read, text = READERS[name]
    for path, pack in [(tmp_path / name, bytes), (tmp_path / f"{name}.gz", gzip.compress)]:
        path.write_bytes(pack(text.encode("utf-16-le")))
        with pytest.raises(ValueError, match=f"{path.name} is not UTF-8 text.*UTF-16"):
            read(path)


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", ["ACGT", "Россия и мир", "один\r\nдва\r\n", "ਇਹ ਇਕ ਕਲਮ"])
def test_wide_encodings_whose_bytes_are_valid_utf8(tmp_path, text, codec):
    (tmp_path / "a.txt").write_bytes(text.encode(codec))
    for read in [tp.Vocab.load, lambda path: list(read_lines(path))]:
        with pytest.raises(ValueError, match="UTF-16"):
            read(tmp_path / "a.txt")


@pytest.mark.parametrize("text", ["\0\na\n", "a\0b\0c\n", "a \0 b\0 c d\ne f\0\ng\n"])
def test_stray_nuls_are_text(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    assert "".join(read_lines(tmp_path / "a.txt")) == text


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
