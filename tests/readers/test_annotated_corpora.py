"""CoNLL, CoNLL-U, SQuAD and parallel files, from the file to the batch."""

import gzip
import json
import pickle

import pytest

import tokenpipe as tp

CONLL = """-DOCSTART- -X- -X- O

Ada NNP B-NP B-PER
sang VBD B-VP O

# # I-NP O
1 CD I-NP O
" " O O
-DOCSTART- -X- -X- O
#tag NN B-NP O
New\u00a0York NNP B-NP B-LOC
"""
SENTENCES = [
    {"text": ["Ada", "sang"], "label": ["B-PER", "O"]},
    {"text": ["#", "1", '"'], "label": ["O", "O", "O"]},
    {"text": ["#tag", "New\u00a0York"], "label": ["O", "B-LOC"]},
]
CONLLU = """# newdoc
# text = Vámonos a Los Angeles
1-2|Vámonos|_|_|_|_|_|_|_|_
1|Vamos|ir|VERB|_|_|0|root|_|_
2|nos|yo|PRON|_|_|1|obj|_|_
2.1|ir|ir|VERB|_|_|_|_|0:root|_
3|a Los Angeles|x|PROPN|_|_|1|obl|_|_

1|#|#|SYM|_|_|0|root|_|_
2|_|_|PUNCT|_|_|1|punct|_|_
""".replace("|", "\t")


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        CONLL,
        CONLL.replace(" ", "\t"),
        CONLL.replace(" ", "   ").replace("\n", " \n"),
        "\ufeff" + CONLL.replace("\n", "\r\n"),
        CONLL.replace("\n\n", "\n\t\n\n").rstrip(),
        CONLL.replace("Ada", "# id 7 domain=en\n# text = Ada sang\n# a remark\nAda"),
        CONLL.replace(" ", "\t").replace("Ada", "# is a remark\nAda"),
        CONLL.replace("-DOCSTART- -X- -X- O", "Word POS Chunk Tag", 1),
    ],
)
def test_conll(write, text):
    assert list(tp.read_rows(write("a.conll", text))) == SENTENCES
    rows = pickle.loads(pickle.dumps(tp.read_rows(write("eng.train", text), format="conll")))
    assert list(rows) == SENTENCES
    assert next(iter(tp.read_rows(rows.path, {"text": 0, "label": 1}, format="conll")))["label"] == ["NNP", "VBD"]
    assert next(iter(tp.read_texts(rows.path, format="conll"))) == "Ada sang"


@pytest.mark.parametrize("text", ["# O\n", "#\tO\n", "#a O\n\n", "# O\n\nb O\n", "#a O\n#b O\n\nc O\n"])
def test_a_first_sentence_of_hash_signs_is_no_comment(write, text):
    words = [word for row in tp.read_rows(write("a.conll", text)) for word in row["text"]]
    assert words == text.split()[::2]


def test_conll_with_the_tags_first(write):
    rows = tp.read_rows(write("a.bio", "O\t-DOCSTART-\n\nB-PER\tAda\nO\tsang\n"))
    assert list(rows) == SENTENCES[:1]
    with pytest.raises(ValueError, match="the first column holds tags"):
        list(tp.read_rows(write("a.bio", "B-PER 0 Ada\nO 1 sang\n")))


def test_conllu_goes_into_classification(write):
    path = write("a.conllu", CONLLU)
    rows = list(tp.read_rows(path))
    assert [row["text"] for row in rows] == [["Vamos", "nos", "a Los Angeles"], ["#", "_"]]
    assert rows[0]["head"] == ["0", "1", "1"]
    assert next(iter(tp.read_rows(path, {"text": "FORM", "label": "deprel"})))["label"] == ["root", "obj", "obl"]
    tok = tp.WordTokenizer.fit(tp.read_texts(path))
    tagger = tp.Classification(tok, ["VERB", "PRON", "PROPN", "SYM", "PUNCT"])
    wanted = [[0, 1, 2], [3, 4, -100]]
    assert tagger(rows)["labels"].tolist() == wanted
    assert next(iter(tp.TextStream(tp.read_rows(path), tagger, batch_size=2)))["labels"].tolist() == wanted


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("a.conll", "a O\nNew York B-LOC\n", "line 2 has 3"),
        ("a.conll", "1\tAda\tB-PER\n2\tsang\tO\n", "numbers of the words"),
        ("a.conll", "Ada;B-PER\nsang;O\n", "tabs or spaces"),
        ("a.conll", CONLLU, 'format="conllu"'),
        ("a.conllu", CONLL, "line 3 is not CoNLL-U"),
        ("a.conllu", CONLLU.replace("\n\n", "\n"), "line 8 has word 1"),
        ("train.txt", CONLL, '"conll"'),
        ("a.json", '{"data": [{"paragraphs": [{"qas": [{"question": "?"}]}]}]}', r"data\[0\].*'context'"),
    ],
)
def test_a_file_of_another_form_is_refused(write, name, text, problem):
    with pytest.raises(ValueError, match=problem):
        list(tp.read_rows(write(name, text)))


@pytest.mark.parametrize("indent", [None, 2])
def test_squad(write, indent):
    answers = [{"text": "c d", "answer_start": 4}, {"text": "d", "answer_start": 6}]
    questions = [
        {"id": "1", "question": "who", "answers": answers},
        {"id": "2", "question": "who", "answers": [], "plausible_answers": answers, "is_impossible": True},
    ]
    data = [{"title": "T", "paragraphs": [{"context": "a b c d", "qas": questions}]}]
    rows = list(tp.read_rows(write("dev.json", json.dumps({"version": "v2.0", "data": data}, indent=indent))))
    wanted = {"text": ["c d", "d"], "answer_start": [4, 6]}
    assert rows[0] == {"id": "1", "title": "T", "context": "a b c d", "question": "who", "answers": wanted}
    collator = tp.QuestionAnswering(tp.WordTokenizer.fit(["who a b c d"], template="$A $B"))
    batch = collator(rows)
    assert (batch["start_positions"].tolist(), batch["end_positions"].tolist()) == ([3, 0], [4, 0])
    as_cells = [row | {"answers": str(row["answers"])} for row in rows]  # as pandas writes them to CSV
    assert collator(as_cells)["end_positions"].tolist() == [4, 0]
    assert list(tp.read_rows(write("flat.json", json.dumps({"data": rows}, indent=indent)))) == rows


def test_parallel_files_keep_their_lines_together(write):
    sources, targets = ["a\u2028b\x85c\x0c", "", "d\re", "f"], ["w", "x", "", "z"]
    source = write("train.fa", "\ufeff" + "\r\n".join(sources))
    target = write("train.en.gz", gzip.compress("\n".join([*targets, ""]).encode()))
    rows = pickle.loads(pickle.dumps(tp.read_rows((source, target))))
    assert list(rows) == [{"source": a, "target": b} for a, b in zip(sources, targets, strict=True)]
    assert [row["en"] for row in tp.read_rows({"fa": source, "en": write("mac", "w\rx\r\rz\r")})] == targets
    collator = tp.Seq2Seq(tp.WordTokenizer.fit(sources + targets))
    (batch,) = tp.TextStream(rows, collator, batch_size=4)
    assert batch["labels"].tolist() == collator(list(zip(sources, targets, strict=True)))["labels"].tolist()


def test_parallel_files_of_different_lengths_are_refused_at_once(write, tmp_path):
    source, target = write("1.de", "a\nb\n"), write("1.en", "x\ny\n")
    rows = tp.read_rows((source, target))
    write("2.de", "c\n")
    with pytest.raises(ValueError, match="same number of files"):
        tp.read_rows((tmp_path / "*.de", tmp_path / "*.en"))
    write("2.en", "z\n")
    assert [row["target"] for row in tp.read_rows((tmp_path / "*.de", tmp_path / "*.en"))] == ["x", "y", "z"]
    write("1.en", "x\n")
    for read in [lambda: tp.read_rows((source, target)), lambda: list(rows)]:
        with pytest.raises(ValueError, match=r"1\.de has 2 and .*1\.en has 1"):
            read()
    with pytest.raises(ValueError, match="pass a pattern"):
        tp.read_rows((write("a.jsonl", "{}\n"), write("b.jsonl", "{}\n")))


@pytest.mark.parametrize("text", ["Nice,pos\nDull,neg\n", "Nice,POS\nFine,pos\n", "Win,spam\nHi there,ham\nBye,ham\n"])
def test_a_first_row_with_a_label_is_no_header(write, text):
    with pytest.raises(ValueError, match="looks like a row"):
        list(tp.read_rows(write("a.csv", text)))
    assert list(tp.read_rows(write("b.csv", "word,pos\ngo,VERB\n"))) == [{"word": "go", "pos": "VERB"}]


@pytest.mark.parametrize("tags", [("B-PER", "O"), ("NOUN", "VERB")])
@pytest.mark.parametrize(("start", "gap"), [("", ""), ("word\ttag\n", "\t"), ("# id = 1\n", "\r")])
def test_conll_named_tsv_is_no_table(write, tags, start, gap):
    path = write("a.tsv", start + "Ada\t{0}\nsang\t{1}\n{2}\nBo\t{0}\nran\t{1}\n".format(*tags, gap))
    for read in [tp.read_rows, lambda path: tp.read_rows(path, {"text": 0}), lambda path: tp.read_texts(path, 0)]:
        with pytest.raises(ValueError, match=r'looks like CoNLL.*format="conll"'):
            list(read(path))
    wanted = [{"text": words, "label": list(tags)} for words in (["Ada", "sang"], ["Bo", "ran"])]
    assert list(tp.read_rows(path, format="conll")) == wanted
    if "#" not in start:
        assert list(tp.read_texts(path, 0, format="tsv"))[-4:] == ["Ada", "sang", "Bo", "ran"]


def test_one_tagged_sentence_has_no_header(write):
    with pytest.raises(ValueError, match='format="conll"'):
        list(tp.read_rows(write("a.tsv", "Ada\tB-PER\nsang\tO\n")))


@pytest.mark.parametrize(
    "rows", ["a\t1\n\nb\t0\n\nc\t1\n\nd\t0", "a\t1\nb\t0\n\nc\t1\nd\t0", "a b\t1\nb\t0\n\nc\t1\n\nd\t0"]
)
def test_a_table_may_have_blank_lines(write, rows):
    assert len(list(tp.read_rows(write("a.tsv", f"text\tlabel\n{rows}\n")))) == 4


def test_conll_whose_cells_are_all_quoted(write):
    path = write("a.conll", '"word"\t"tag"\n"Ada"\t"B-PER"\n""""\t"O"\n\n"so"\tO\n')
    assert [row["text"] for row in tp.read_rows(path)] == [["Ada", '"'], ['"so"']]
    assert next(iter(tp.read_rows(path)))["label"] == ["B-PER", "O"]
