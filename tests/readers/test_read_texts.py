import csv
import json
import pickle

import datasets
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xopen import xopen

from tokenpipe import read_texts

TEXTS = ["one, two", 'say "é"', "a\u2028b\x0cc\x85d"]
FILES = {
    "a.txt": ("\n".join(TEXTS), None),
    "strings.json": (json.dumps(TEXTS, indent=1), None),
    "records.json": (json.dumps([{"id": 1, "text": text} for text in TEXTS]), "text"),
    "strings.jsonl": ("\n".join(map(json.dumps, TEXTS)), None),
    "records.jsonl": ("\n\n".join(json.dumps({"Text": text}, ensure_ascii=False) for text in TEXTS), "text"),
    "a.csv": (f'id,text\n1,"one, two"\n2,"say ""é"""\n3,{TEXTS[2]}\n', "text"),
    "a.tsv": ("id\ttext\n" + "".join(f"1\t{text}\n" for text in TEXTS), "text"),
    "headerless.tsv": ("".join(f"eng\t{text}\n" for text in TEXTS), 1),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content, field=None):
        with xopen(tmp_path / name, "wb", threads=0) as file:
            file.write(content.encode())
        return list(read_texts(tmp_path / name, field))

    return write_and_read


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("compression", ["", ".gz", ".bz2", ".xz"])
def test_every_format_and_compression(read, name, compression):
    assert read(name + compression, *FILES[name]) == TEXTS


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_bom_and_other_line_endings_change_nothing(read, name, newline):
    content, field = FILES[name]
    assert read(name.upper(), "\ufeff" + content.replace("\n", newline), field) == TEXTS


def test_txt_keeps_blank_lines_so_that_parallel_files_stay_aligned(read):
    assert read("a.txt", "a\n\n \nb\n") == ["a", "", " ", "b"]


@pytest.mark.parametrize(("name", "field"), [("a.txt", None), ("a.jsonl", None), ("a.csv", "text"), ("a.tsv", 1)])
def test_an_empty_file_has_no_texts(read, name, field):
    assert read(name, "", field) == []


def test_it_can_be_read_again_and_pickled(tmp_path):
    (tmp_path / "a.txt").write_text("a\nb\n")
    texts = read_texts(tmp_path / "a.txt")
    assert list(texts) == list(texts) == list(pickle.loads(pickle.dumps(texts))) == ["a", "b"]


@pytest.mark.parametrize(("name", "field"), [("a.txt", None), ("a.jsonl", None), ("a.csv", 0), ("a.tsv", 0)])
def test_it_streams(tmp_path, name, field):
    (tmp_path / name).write_bytes(b'"a"\n' * 100_000 + b"\xff")
    texts = iter(read_texts(tmp_path / name, field))
    assert "a" in next(texts)
    with pytest.raises(ValueError, match="line 100001"):
        list(texts)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize(
    "content",
    [
        "id;text\n1;a b\n2;\n",
        "id\ttext\n1\ta b\n2\t\n",
        "ID,Text \n1,a b\n2,\n",
        'id, text\n1, "a b"\n2, \n',
        '"id","text"\n"1","a b"\n"2",""\n',
        "\n,\nid,text\n\n1,a b\n,\n  \n2,\n\n",
        "id,text\n1,a b,,\n2,,\n",
        'text\na b\n\n""\n',
    ],
)
def test_tables_as_people_save_them(read, name, content):
    assert read(name, content, "text") == ["a b", ""]


@pytest.mark.parametrize("title", ["Reviews\n\n", "Exported,today\n,\n", "sep=,\n\n"])
def test_a_title_is_skipped(read, title):
    assert read("a.csv", title + "id,text\n1,a\n", "text") == ["a"]


@pytest.mark.parametrize("title", ["Reviews,,", "Reviews", "reviews"])
@pytest.mark.parametrize("separator", ",;")
def test_a_title_that_spells_the_field_is_not_the_header(read, title, separator):
    table = f"{title}\nid,reviews,stars\n1,the cat,5\n2,a cat,4\n".replace(",", separator)
    assert read("a.csv", table, "reviews") == ["the cat", "a cat"]


def test_a_lone_column_may_spell_its_name_again(read):
    assert read("a.csv", "text\na;text\nb\ntext\n", "text") == ["a;text", "b", "text"]


@pytest.mark.parametrize("rows", ["1,a\n2,text\n", "1,Text\n"])
def test_a_row_that_spells_a_missing_field_is_not_the_header(read, rows):
    with pytest.raises(ValueError, match=r"look like rows.*\['id', 'body'\]"):
        read("a.csv", f"id,body\n{rows}3,b\n", "text")


def test_a_record_with_digits_for_a_name(read):
    assert read("a.jsonl", '{"0": "a", "1": "b"}\n', 1) == ["b"]


def test_an_exact_name_wins_over_another_case(read):
    assert read("a.csv", "Text,text\na,b\n", "text") == ["b"]


def test_a_headerless_table_with_semicolons(read):
    assert read("a.csv", "1;a, b\n2;c\n", 1) == ["a, b", "c"]


def test_a_stray_quote_in_tsv_swallows_no_row(read):
    texts = ['"open', 'close"', '"Hi" and "bye"', '5" disk']
    assert read("a.tsv", "".join(f"1\t{text}\n" for text in texts), 1) == texts


@pytest.mark.parametrize("columns", [["text"], ["id", "text"], ["text", "id"], ["id", "text", "id2"]], ids=str)
@pytest.mark.parametrize("header", [True, False])
def test_a_tsv_from_pandas_with_line_breaks_and_tabs_in_its_cells(read, columns, header):
    texts = ["a\nb", 'say "hi"\r\n\nthen\tgo', "c\td", "plain", '"\n', "e\n"]
    table = pd.DataFrame({name: texts if name == "text" else range(6) for name in columns})
    content = table.to_csv(sep="\t", index=False, header=header)
    assert read("a.tsv", content, "text" if header else columns.index("text")) == texts


@pytest.mark.parametrize("texts", [TEXTS, TEXTS[:1]])
def test_json_lines_named_json_as_datasets_writes_them(tmp_path, texts):
    datasets.Dataset.from_dict({"text": texts}).to_json(tmp_path / "train.json")
    assert list(read_texts(tmp_path / "train.json", "text")) == texts


def test_a_spreadsheets_quotes_in_tsv_are_removed(read):
    assert read("a.tsv", '1\t"say ""hi"""\n', 1) == ['say "hi"']


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_quoted_cell_keeps_its_own_line_ends(read, end):
    texts = ["a\rb", "c\r\nd", "e\nf\r"]
    assert read("a.csv", end.join(["text", *(f'"{text}"' for text in texts)]), "text") == texts


@pytest.mark.filterwarnings("error")
def test_blank_lines_that_end_in_crlf_are_no_title_and_no_row(read):
    assert read("a.tsv", "\r\ntext\r\n\r\na\r\n", "text") == ["a"]


def test_a_very_long_cell(read):
    assert read("a.csv", "text\n" + "a" * 1_000_000, "text") == ["a" * 1_000_000]


@settings(deadline=None)
@given(texts=st.lists(st.text('ab,;|\t"\n\r é')), separator=st.sampled_from(",;\t"))
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, texts, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "text"), *enumerate(texts)])
    assert list(read_texts(path, "text")) == texts


@pytest.mark.parametrize(
    ("name", "content", "field", "message"),
    [
        ("a.docx", "", None, "cannot tell the format"),
        ("a.txt", "a", "text", "Leave field out"),
        ("a.json", '{"train": []}', None, r"keys \['train'\]"),
        ("a.json", '[{"id": 1, "caption": "a"}]', None, r"row 0: say which.*\['id', 'caption'\]"),
        ("a.json", '["a", 3]', None, "row 1: .*not int"),
        ("a.json", '["a"]', "text", "row 0 is not a record"),
        ("a.json", '"a"\n"b\n', None, "line 2: not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n\n{"body": "b"}', "text", r"line 3: .*no field 'text'.*\['body'\]"),
        ("a.jsonl", '{"text": null}', "text", "line 1: .*not null"),
        ("a.jsonl", '"a"\n"\\ud800"', None, "line 2: .*lone surrogate"),
        ("a.jsonl", '"a"\n{"text": \n', None, "line 2: not valid JSON"),
        ("a.csv", "id;body\n1;a\n", "text", r"no field 'text'.*\['id', 'body'\]"),
        ("a.tsv", "eng\ta\n", None, "pass a column number"),
        ("a.csv", "text,text\na,b\n", "text", "Rename all but one"),
        ("a.csv", 'id,text\n1,"a\nb"\n2,c, d\n', "text", "line 4 has 3 cells, but line 1 has 2"),
        ("a.csv", "id,text\n1\n", "text", "line 2 has 1 cell"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "text", "line 2: not valid CSV"),
        ("a.tsv", "id\ttext\n1\ta\nb\n", "text", "line 3 .*must be in double quotes"),
        ("a.tsv", "a\tb\n", 2, "no column 2"),
        ("a.csv", "a;1\nb;2\n", 0, "cannot tell whether ';'"),
    ],
)
def test_bad_files_are_named(read, name, content, field, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(name, content, field)


@pytest.mark.parametrize(
    ("field", "error"),
    [(None, FileNotFoundError), (["text"], TypeError), (True, TypeError), (-1, ValueError)],
)
def test_bad_arguments_fail_before_iteration(tmp_path, field, error):
    with pytest.raises(error, match=r"absent|field"):
        read_texts(tmp_path / "absent.csv", field)


def test_real_files(data):
    udhr = (data / "text/udhr.tsv").read_bytes().decode().removesuffix("\n").split("\n")
    assert list(read_texts(data / "text/udhr.tsv", 1)) == [line.split("\t")[1] for line in udhr]

    captions = data / "captions/Mar1and2_RandomTest-regular.json"
    assert list(read_texts(captions, "caption")) == [row["caption"] for row in json.loads(captions.read_bytes())]

    for name in "ft6_dev.tsv", "dnabert2_sample_train.csv":
        assert set("".join(read_texts(data / "dna/dnabert" / name, "sequence"))) <= set("ACGT ")
        assert set(read_texts(data / "dna/dnabert" / name, "label")) == {"0", "1"}
