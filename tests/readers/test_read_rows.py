"""Rows as dicts, and the options that say how a file is read."""

import csv
import gzip
import json
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpus_files import documents, whole_ids
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import tokenpipe as tp

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:This DataLoader will create")

ROWS = [{"label": "ham", "text": "café, noir"}, {"label": "spam", "text": "£5; now"}]
FILES = {
    "csv": 'label,text\nham,"café, noir"\nspam,£5; now\n',
    "tsv": "label\ttext\nham\tcafé, noir\nspam\t£5; now\n",
    "json": json.dumps(ROWS, ensure_ascii=False),
    "jsonl": "\n\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
}
PLAY = "\nAll:\r\nSpeak.\n \n\nFirst:\n Résolu?\n\nlast"
PARAGRAPHS = ["All:\nSpeak.", "First:\n Résolu?", "last"]


@pytest.fixture
def write(tmp_path):
    def written(name, content, encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return tmp_path / name

    return written


@pytest.mark.parametrize("format", FILES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1", "utf-16", "utf-16-be"])
def test_every_format_in_every_encoding(tmp_path, format, encoding):
    path, how = tmp_path / "train", {"format": format, "encoding": encoding}
    path.write_bytes(gzip.compress(FILES[format].encode(encoding)))
    rows = tp.read_rows(path, **how)
    assert list(rows) == list(rows) == list(pickle.loads(pickle.dumps(rows))) == ROWS
    assert list(tp.read_rows(path, {"y": "Label"}, **how)) == [{"y": "ham"}, {"y": "spam"}]
    assert list(pickle.loads(pickle.dumps(tp.read_texts(path, "text", **how)))) == [row["text"] for row in ROWS]


def test_parquet_keeps_its_types(tmp_path):
    rows = [{"text": "a", "scores": [0.5, 1.0], "n": 1}, {"text": "b", "scores": [], "n": None}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=1)
    assert list(tp.read_rows(tmp_path / "a.parquet")) == rows
    assert list(tp.read_rows(tmp_path / "a.parquet", {"x": "n", "y": "n"})) == [
        {"x": 1, "y": 1},
        {"x": None, "y": None},
    ]
    with pytest.raises(ValueError, match="Leave encoding out"):
        tp.read_rows(tmp_path / "a.parquet", encoding="latin-1")


@pytest.mark.parametrize("order", [1, -1])
def test_a_parquet_column_named_like_a_field_of_a_struct(tmp_path, order):
    row = dict([("a", {"b": "inner", "c": 1}), ("a.b", "outer")][::order])
    pq.write_table(pa.Table.from_pylist([row]), path := tmp_path / "a.parquet")
    assert list(tp.read_texts(path, "a.b")) == ["outer"]
    assert list(tp.read_rows(path)) == [row]
    assert list(tp.read_rows(path, ["a.b"])) == [{"a.b": "outer"}]


def test_a_parquet_page_that_fails_its_checksum(tmp_path):
    options = {"write_page_checksum": True, "compression": "none", "write_statistics": False}
    pq.write_table(pa.table({"text": ["a good row"]}), path := tmp_path / "a.parquet", **options)
    path.write_bytes(path.read_bytes().replace(b"good", b"food"))
    for reader in tp.read_texts, tp.read_rows:
        with pytest.raises(ValueError, match="damaged"):
            list(reader(path))


@pytest.mark.parametrize(
    ("name", "content", "fields", "rows"),
    [
        (
            "a.csv",
            "3,x,a\n4,y,b\n",
            {"label": 0, "text": 2},
            [{"label": "3", "text": "a"}, {"label": "4", "text": "b"}],
        ),
        ("a.csv", "3;a\n", {"label": 0, "text": 1}, [{"label": "3", "text": "a"}]),
        ("a.csv", "v1,v2,,,\nham,a,,,\n", None, [{"v1": "ham", "v2": "a"}]),
        ("a.csv", "id; text \n1; a, b\n", None, [{"id": "1", "text": "a, b"}]),
        ("a.tsv", "text\na, b\nc\n", None, [{"text": "a, b"}, {"text": "c"}]),
        ("a.tsv", "text\na, b\nc, d\n", None, [{"text": "a, b"}, {"text": "c, d"}]),
        ("a.csv", "id,text\n1,a;b,\n2,c;d\n", None, [{"id": "1", "text": "a;b"}, {"id": "2", "text": "c;d"}]),
        ("a.csv", "id,text\n", None, []),
        ("a.csv", "", ["text"], []),
        ("a.jsonl", '["a", 1]\n', {"text": 0, "label": 1}, [{"text": "a", "label": 1}]),
        ("a.jsonl", '[{"role": "user"}]\n', None, [{"messages": [{"role": "user"}]}]),
    ],
)
def test_layouts(write, name, content, fields, rows):
    assert list(tp.read_rows(write(name, content), fields)) == rows


@pytest.mark.parametrize("title", ["Reviews", "Reviews;", "sep=;"])
def test_a_title_is_skipped(write, title):
    assert list(tp.read_rows(write("a.csv", f"{title}\n\nid;text\n1;a\n"))) == [{"id": "1", "text": "a"}]


@pytest.mark.parametrize(
    "content",
    [
        "3\ta\n4\tb\n",
        "-1e-3\ta\n",
        "2024-01-02\ta\n2024-01-03\tb\n",
        "ham\ta\n" + "spam\tb\n" * 50 + "ham\tc\n",
        "Go.\tVa !\nRun!\tCours !\n",
        "a good film\tpos\na dull one\tneg\n",
        "ACGTTGCAAC\tpromoter\nTTGACATTAA\tother\n",
    ],
)
def test_the_first_row_is_not_taken_for_a_header(write, content):
    with pytest.raises(ValueError, match=r"looks like a row.*fields="):
        list(tp.read_rows(write("a.tsv", content)))
    assert len(list(tp.read_rows(write("a.tsv", content), {"a": 0, "b": 1}))) == content.count("\n")


@pytest.mark.parametrize(
    "content",
    [
        "en,fr\nGo.,Va !\n",
        "first name,home town\nAda,London\n",
        "source text,target text\na b,c d\n",
        "country,2019,How many?\nPeru,3,4\n",
        "word,count\nword,3\n",
        "0,1\n0,1\n",
    ],
)
def test_a_header_is_not_taken_for_a_row(write, content):
    header, row = (line.split(",") for line in content.splitlines())
    assert list(tp.read_rows(write("a.csv", content))) == [dict(zip(header, row, strict=True))]


@settings(deadline=None)
@given(texts=st.lists(st.text('ab,;|\t"\n\r é')), separator=st.sampled_from(",;\t"))
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, texts, separator):
    path = tmp_path_factory.getbasetemp() / "rows.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "text"), *enumerate(texts)])
    assert list(tp.read_rows(path)) == [{"id": str(number), "text": text} for number, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.txt", "a", {}, 'no fields.*format="tsv"'),
        ("a.de", "a", {}, 'cannot tell the format.*format="txt"'),
        ("a.csv", "a", {"format": "xls"}, "no format 'xls'"),
        ("a.csv", "a", {"encoding": "hex"}, "no encoding 'hex'"),
        ("a.csv", "\ufeffa", {"encoding": "latin-1"}, "BOM of UTF-8"),
        ("a.csv", "a\nb\né", {"encoding": "ascii"}, "line 3: this is not ASCII"),
        ("a.csv", "a,b\n1,2\n", {"fields": ["a", "c"]}, r"no field 'c'. Pass fields= one of \['a', 'b'\]"),
        ("a.csv", "a,b\n", {"fields": {"x": 0, "y": 2}}, "no column 2"),
        ("a.csv", "a,b\n", {"fields": {"x": 0, "y": "b"}}, "mixes names"),
        ("a.csv", "a,b\n", {"fields": [0, 1]}, "a dict such as"),
        ("a.csv", "a,a\n1,2\n", {}, "names 'a' twice"),
        ("a.csv", "a,b\n1,2,3\n4,5,6\n", {}, "line 2 has 3 cells"),
        ("a.jsonl", '{"a": 1}\n"b"\n', {}, "line 2 is not a record"),
        ("a.jsonl", '{"a": 1}\n{"b": 1}\n', {"fields": "a"}, "line 2: there is no field 'a'"),
        ("a.json", '[{"a": [{"b": "\\ud800"}]}]', {}, "row 0: .*lone surrogate"),
    ],
)
def test_bad_input_is_named(write, name, content, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(tp.read_rows(write(name, content), **options))


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "utf-16"])
@pytest.mark.parametrize(
    ("document", "texts"),
    [("line", PLAY.splitlines()), ("paragraph", PARAGRAPHS), ("file", [PLAY.replace("\r\n", "\n")])],
)
def test_documents_are_the_same_everywhere(write, tmp_path, encoding, document, texts):
    path, how = write("train.de", PLAY, encoding), {"format": "txt", "encoding": encoding, "document": document}
    assert list(tp.read_texts(path, **how)) == texts
    assert list(pickle.loads(pickle.dumps(tp.TextStream([str(path)], list, 99, **how)))) == [texts]
    tok = tp.fit_files(tp.CharTokenizer, path, **how)
    assert list(tok.vocab) == list(tp.CharTokenizer.fit(texts).vocab)
    assert documents(tp.encode_files(tok, path, tmp_path / "out", shard_bytes=3, **how)) == whole_ids(tok, texts)
    with pytest.raises(ValueError, match="other options"):
        tp.encode_files(tok, path, tmp_path / "out", shard_bytes=3, **how | {"encoding": "cp1252"})


def test_errors_in_paragraphs_name_the_line(write, tmp_path):
    tok, how = tp.CharTokenizer.fit(["ab\n"], on_unknown="error"), {"document": "paragraph", "shard_bytes": 2}
    with pytest.raises(ValueError, match="the paragraph at line 7"):
        tp.encode_files(tok, write("a.txt", "a\nb\n\nb\n\n\na\nx\n"), tmp_path / "a", **how)
    with pytest.raises(ValueError, match=r'line 4: this is not UTF-8.*encoding="latin-1"'):
        tp.encode_files(tok, write("b.txt", "a\n\nb\né\n", "latin-1"), tmp_path / "b", **how)


def test_the_advice_for_latin_1_works_after_some_shards_were_written(write, tmp_path):
    tok, files = tp.CharTokenizer.fit(["abé"]), [write("a.txt", "ab\nba\n"), write("b.txt", "é\n", "latin-1")]
    with pytest.raises(ValueError, match='encoding="latin-1"'):
        tp.encode_files(tok, files, tmp_path / "out", shard_bytes=3)
    written = tp.encode_files(tok, files, tmp_path / "out", shard_bytes=3, encoding="latin-1")
    assert documents(written) == whole_ids(tok, ["ab", "ba", "é"])


def test_an_option_that_does_not_apply_is_refused(write):
    with pytest.raises(ValueError, match="Leave document out"):
        tp.read_texts(write("a.csv", "text\n"), "text", document="file")
    with pytest.raises(ValueError, match="document must be one of"):
        tp.read_texts(write("a.txt", ""), document="page")
    with pytest.raises(ValueError, match="encoding= is for a source that is paths"):
        tp.TextStream(["a b"], list, 1, encoding="latin-1")


def test_a_stream_reads_fasta(write):
    path = write("a.fa", ">é\nAC\nGT\n>b\nN\n", "latin-1")
    assert list(tp.TextStream([path], list, 2, encoding="latin-1")) == [["ACGT", "N"]]
    assert [name for name, _ in tp.read_sequences(path, encoding="latin-1", format="fasta")] == ["é", "b"]
    with pytest.raises(ValueError, match="is FASTA, not FASTQ"):
        list(tp.read_sequences(path, encoding="latin-1", format="fastq"))


def test_conversations_are_dealt_once_in_every_epoch(write):
    words = [f"w{number}" for number in range(12)]
    tok = tp.WordTokenizer.fit(["user assistant hi", *words], specials=["<end>"])
    tok.chat_template = "{% for m in messages %}{{ m.role }} {{ m.content }}<end>{% endfor %}"
    lines = [
        json.dumps({"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": word}]})
        for word in words
    ]
    whole = tp.read_rows(write("all.jsonl", "\n".join(lines)))
    thirds = [tp.read_rows(write(f"{start}.jsonl", "\n".join(lines[start::3]))) for start in range(3)]
    collator = tp.Chat(tok, pack="best_fit", max_length=16, return_attention_mask=True)
    for source, workers in (whole, 2), (thirds, 0):
        streams = [tp.TextStream(source, collator, 2, rank=rank, world_size=2, uneven_ranks=True) for rank in range(2)]
        loaders = [DataLoader(pickle.loads(pickle.dumps(stream)), None, num_workers=workers) for stream in streams]
        for _ in range(2):
            learnt = [tok.decode(batch["labels"][batch["labels"] >= 0], True) for each in loaders for batch in each]
            assert sorted(" ".join(learnt).split()) == sorted(words)


def test_a_state_is_tied_to_how_the_file_is_read(write):
    path = write("a.csv", "a,b\n" + "1,2\n" * 40)
    batches = iter(tp.TextStream(tp.read_rows(path), list, 30))
    next(batches)
    resumed = iter(tp.TextStream(tp.read_rows(path), list, 30))
    resumed.load_state_dict(batches.state_dict())
    assert list(map(len, resumed)) == [10]
    with pytest.raises(ValueError, match="other data"):
        iter(tp.TextStream(tp.read_rows(path, ["a"]), list, 30)).load_state_dict(batches.state_dict())


def test_a_full_column_without_a_name_is_not_lost_in_silence(tmp_path):
    (path := tmp_path / "t.csv").write_text("Details,Values,\nlabel,score,text\ngood,1,a\n")
    with pytest.raises(ValueError, match="gives column 2 no name"):
        list(tp.read_rows(path))
