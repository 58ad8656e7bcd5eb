import gzip
import pickle
import sys

import pysam
import pytest
from xopen import xopen

from tokenpipe import GenomeWindows, read_sequences

FASTA = ">one the first\nACGT\nacN\n>empty\n>one\nTT\n"
FASTQ = "@one the first\nACGT\nacN\n+a comment\n+III\n@II\n@empty\n\n+\n\n@one\nTT\n+one\n+@\n"
RECORDS = [("one", "ACGTacN"), ("empty", ""), ("one", "TT")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "reads"


@pytest.mark.parametrize("text", [FASTA, FASTQ], ids=["fasta", "fastq"])
@pytest.mark.parametrize(
    "save",
    [
        str,
        str.rstrip,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " \n"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: "\n# a comment\n; another\n" + text,
    ],
    ids=["clean", "no-last-newline", "bom", "crlf", "cr", "spaces", "blank-lines", "comments"],
)
def test_files_as_people_save_them(path, text, save):
    path.write_bytes(save(text).encode())
    assert list(read_sequences(path)) == RECORDS


@pytest.mark.parametrize("compression", ["gz", "bz2", "xz"])
def test_the_content_tells_the_compression(path, compression):
    with xopen(path, "wt", format=compression, threads=0) as file:
        file.write(FASTQ)
    assert list(read_sequences(path)) == RECORDS


def test_comments_inside_a_fasta_are_not_bases(path):
    path.write_text(">a\n;note\nAC\n# note\nGT\n")
    assert list(read_sequences(path)) == [("a", "ACGT")]


@pytest.mark.parametrize(
    "lines", ["        1 acgtac gtAC\n       11 GG\n", "acgtac gtAC 10\nGG    12", "1\nacgtacgtAC\n11\nGG"]
)
def test_the_numbers_of_a_fastas_lines_are_not_bases(path, lines, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(path.parent))
    path.write_text(f">chr 1\n{lines}")
    assert list(read_sequences(path)) == [("chr", "acgtacgtACGG")]
    assert list(GenomeWindows(path, None)) == ["acgtacgtACGG"]


def test_an_empty_file_has_no_records(path):
    path.touch()
    assert list(read_sequences(path)) == []


def test_it_reads_afresh_and_pickles(path):
    path.write_text(FASTA)
    records = read_sequences(path)
    assert list(records) == list(records) == list(pickle.loads(pickle.dumps(records))) == RECORDS


def test_records_come_before_the_rest_is_read(path):
    path.write_text(FASTQ + "@cut\nAC")
    assert next(iter(read_sequences(path))) == RECORDS[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ACGT\n>a\nAC\n", "line 1: 'ACGT' is not a FASTA header"),
        (b"\n<html>Not found</html>\n", "line 2: .* is not a FASTA header"),
        (b"> a quoted mail\nHello, you\n", "holds ','"),
        (b">a\nAC7GT\n", "'a' holds '7'"),
        (b">a\nACGT>b\nAC\n", "'a' holds '>' at position 4"),
        (b"@a\nAC\n+\nII\n@b\nACGT\n+\nII", "line 5: .* cut short"),
        (b"@a\nAC\n+\nII\n@b\nACGT\n", "line 5: .* cut short"),
        (b"#\n@a\nAC\n+\nIII\n@b\nA\n+\nI\n", "line 2: .* damaged"),
        (b"@HD\tVN:1.6\n@SQ\tSN:chr1\n", "line 1: .* damaged"),
        (FASTA.encode("utf-16-le"), "not UTF-8"),
        (gzip.compress(FASTA.encode(), mtime=0)[:-9], "cut short"),
        (gzip.compress(FASTQ.encode() * 5000, mtime=0)[:-9], "cut short after line"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message) as caught:
        list(read_sequences(path))
    assert str(caught.value).count(str(path)) == 1


def test_a_missing_file_fails_at_once(path):
    with pytest.raises(FileNotFoundError, match="reads"):
        read_sequences(path)


def test_a_missing_library_names_the_extra(path, monkeypatch):
    path.write_text(FASTA)
    monkeypatch.setitem(sys.modules, "Bio", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[bio\]"'):
        read_sequences(path)


@pytest.mark.parametrize("pattern", ["biopython/*", "dnaio/*", "*.fa", "*.fna.gz"])
def test_real_files_read_as_in_htslib(data, path, pattern):
    sources = sorted((data / "dna").glob(pattern))
    assert sources
    for source in sources:
        with xopen(source, "rt", threads=0) as file:
            path.write_text(file.read())  # htslib's reader knows no compression but gzip
        with pysam.FastxFile(str(path)) as reference:
            expected = [(record.name, record.sequence) for record in reference]
        assert expected, source
        if expected[0][1] == "SEQUENCE1":  # htslib takes a digit for a base
            with pytest.raises(ValueError, match="holds '1'"):
                list(read_sequences(source))
            continue
        assert list(read_sequences(source)) == expected, source
