"""Labels for words, spans and characters, and the way from predictions back to spans."""

import json
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import tokenpipe as tp

BIO = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
TEXT, SPANS = "Ada saw New York City", [(0, 3, "PER"), (8, 21, "LOC")]
TOK = tp.WordTokenizer.fit([TEXT])


def bounds(spans):
    return [(span["start"], span["end"], span["label"]) for span in spans]


@pytest.mark.parametrize("form", [list, tuple, np.array, json.dumps, lambda row: list(np.array(row)), np.array_repr])
@pytest.mark.parametrize("as_names", [True, False])
def test_lists_that_pandas_wrote(tmp_path, form, as_names):
    words = [["it's", '"', "a, b", "\\", "]", "😀", "...", "nan", "'\"", "dtype=x"] * 4, ["Ada"], []]
    tags = [[1, 2, 0, 0, 3] * 8, [1], []]
    labels = [[BIO[tag] for tag in row] for row in tags] if as_names else tags
    cells = [[form(np.array(row) if form is np.array_repr else row) for row in column] for column in (words, labels)]
    pd.DataFrame({"text": pd.Series(cells[0]), "label": pd.Series(cells[1])}).to_csv(tmp_path / "a.csv")
    tagger = tp.Classification(tp.CharTokenizer.fit(map(" ".join, words)), BIO)
    wanted = tagger(list(zip(words, tags, strict=True)))
    for rows in [list(tp.read_rows(tmp_path / "a.csv")), pd.read_csv(tmp_path / "a.csv")]:
        torch.testing.assert_close(tagger(rows), wanted)
    assert torch.equal(tagger(list(tp.read_texts(tmp_path / "a.csv", "text")))["input_ids"], wanted["input_ids"])


def test_text_that_looks_like_a_list_stays_text():
    text = "['a', 'b']"
    tok = tp.CharTokenizer.fit([text])
    for classes, label in [
        (["x", "y"], "x"),
        (["[1]", "[2]"], "[2]"),
        (BIO, [(2, 3, "PER")]),
        (BIO, []),
        (2, [0] * 10),
    ]:
        assert tp.Classification(tok, classes)([(text, label)])["input_ids"][0].tolist() == tok.encode(text)
    assert tp.Classification(tok, 2)([text])["input_ids"][0].tolist() == tok.encode(text)
    with pytest.raises(ValueError, match="NumPy has left out"):
        tp.Classification(tok, 2)([(str(np.array(["a"] * 2000)), str(np.zeros(2000, int)))])


@pytest.mark.parametrize(
    "spans",
    [
        SPANS,
        [*SPANS[::-1], SPANS[0]],
        [[0, 4, "PER"], [7, 21, "LOC"]],
        str(SPANS),
        {"entities": SPANS},
        [{"start": a, "end": b, "label": c, "text": TEXT[a:b]} for a, b, c in SPANS],
        np.array([{"start_offset": a, "end_offset": b, "label": c} for a, b, c in SPANS]),
        [{"value": {"start": a, "end": b, "labels": [c]}} for a, b, c in SPANS],
        {"start": [0, 8], "end": [3, 21], "label": ["PER", "LOC"]},
    ],
)
def test_the_shapes_of_spans(spans):
    tagger = pickle.loads(pickle.dumps(tp.Classification(TOK, BIO)))
    assert tagger([(TEXT, spans)])["labels"].tolist() == [[1, 0, 3, 4, 4]]
    assert tagger({"text": ["saw", TEXT], "label": [[], spans]})["labels"][:, :2].tolist() == [[0, -100], [1, 0]]


@pytest.mark.parametrize(
    "tags", ["S-PER O B-LOC I-LOC E-LOC", "U-PER O B-LOC I-LOC L-LOC", "I-PER O I-LOC I-LOC I-LOC", "PER O LOC LOC LOC"]
)
def test_the_classes_choose_the_scheme(tags):
    tagger = tp.Classification(TOK, sorted(set(tags.split())))
    labels = tagger([(TEXT, SPANS)])["labels"]
    assert [tagger.classes[index] for index in labels[0]] == tags.split()
    assert bounds(tagger.spans([TEXT], labels)[0]) == SPANS


@pytest.mark.parametrize(
    ("label", "problem"),
    [
        ([(8, 16, "LOC"), (12, 21, "PER")], "overlap"),
        ([(0, 1, "LOC"), (1, 3, "PER")], "shares a token"),
        ([(8, 22, "LOC")], "21 characters"),
        ([(3, 4, "LOC")], "drops all characters"),
        ([(0, 3, "ORG")], "no class has"),
        ([{"start": 1, "end": 4, "label": "PER", "text": "Ada"}], "UTF-16"),
        ([(0, 3)], "a span is"),
        (["O"] * 5, "21 characters but 5 labels"),
        (["X"] * 21, "not one of the classes"),
        ("O", "needs spans"),
    ],
)
def test_no_span_is_lost(label, problem):
    with pytest.raises((ValueError, TypeError), match=f"Row 1.*{problem}"):
        tp.Classification(TOK, BIO)([(TEXT, SPANS), (TEXT, label)])


@pytest.mark.parametrize(
    "name", ["google-bert/bert-base-cased", "openai-community/gpt2", "FacebookAI/xlm-roberta-base"]
)
@pytest.mark.parametrize("options", [{}, {"max_length": 9, "overlap": 3}, {"padding_side": "left"}])
def test_spans_come_back_from_their_tags(name, options):
    draw, rows = random.Random(0), []
    for _ in range(30):
        text, spans = "", []
        for word in draw.choices(["Zoë Kellermann", "saw", "Ouagadougou", "1932", "Łódź", "東京", "हिन्दी"], k=8):
            spans += [(len(text), len(text + word), draw.choice(["PER", "LOC"]))] * (draw.random() < 0.5)
            text += word + draw.choice([" ", ", ", "  ", "\n"])
        rows.append((text, spans))
    tok = tp.from_pretrained(name)
    tok.pad_token = tok.pad_token or tok.eos_token
    tagger = tp.Classification(tok, BIO, **options)
    labels = tagger(rows)["labels"]
    for whole_words in [True, False]:
        assert list(map(bounds, tagger.spans(rows, labels, whole_words=whole_words))) == [spans for _, spans in rows]


def test_cut_rows_keep_the_tags_of_the_whole_text():
    assert tp.Classification(TOK, BIO, max_length=2, truncation="left")([(TEXT, SPANS)])["labels"].tolist() == [[4, 4]]
    tagger = tp.Classification(TOK, BIO, max_length=4, overlap=3)
    assert tagger([(TEXT, SPANS)])["labels"].tolist() == [[1, 0, 3, 4], [0, 3, 4, 4]]
    # Each token is read where it has the most context.
    assert bounds(tagger.spans([TEXT], [[0, 1, 2, 0], [3, 2, 2, 0]])[0]) == [(4, 16, "PER")]
    with pytest.raises(ValueError, match=r"shape \(2, 4, 5\)"):
        tagger.spans([TEXT], torch.zeros(1, 5, 5))


def test_spans_of_words_count_words():
    tagger, rows = tp.Classification(tp.CharTokenizer.fit([TEXT]), BIO), [(TEXT.split(), [1, 0, 3, 4, 4])]
    (found,) = tagger.spans(rows, tagger(rows)["labels"])
    assert (bounds(found), found[1]["text"]) == ([(0, 1, "PER"), (2, 5, "LOC")], "New York City")


@pytest.mark.full
@pytest.mark.parametrize(("strategy", "whole_words"), [("first", True), ("simple", False)])
def test_spans_equal_those_of_the_pipeline(data, strategy, whole_words):
    pipeline = transformers.pipeline("token-classification", "dslim/bert-base-NER", aggregation_strategy=strategy)
    lines = (data / "text/wikitext2.valid.txt").read_text(encoding="utf-8").splitlines()
    texts = [line[:200].strip() for line in lines if len(line) > 200][::40][:12]
    texts.append("Zoë O'Neill's in Saint-Étienne.")
    tagger = tp.Classification(tp.from_pretrained("dslim/bert-base-NER"), pipeline.model.config.id2label)
    with torch.no_grad():
        found = tagger.spans(texts, pipeline.model(**tagger(texts)), whole_words=whole_words)
    assert sum(map(len, found)) > 10
    for ours, theirs in zip(found, pipeline(texts), strict=True):
        assert bounds(ours) == [(each["start"], each["end"], each["entity_group"]) for each in theirs]
        assert [each["score"] for each in ours] == pytest.approx([each["score"] for each in theirs], abs=1e-4)


@pytest.mark.parametrize("form", [list, np.array, np.float32, torch.tensor, str, lambda row: np.c_[row]])
def test_a_class_for_each_base(form):
    rows = [("ACGTN", form([0, 1, 1, -100, 0])), ("GG", form([1, 0]))]
    labels = tp.Classification(tp.DNATokenizer(), ["intron", "exon"])(rows)["labels"]
    assert labels.tolist() == [[-100, 0, 1, 1, -100, 0, -100], [-100, 1, 0, -100, -100, -100, -100]]
    cut = tp.Classification(tp.DNATokenizer(), 2, max_length=5, truncation="left", padding_side="left")(rows)
    assert cut["labels"].tolist() == [[-100, 1, -100, 0, -100], [-100, -100, 1, 0, -100]]


def test_a_token_whose_bases_have_different_classes():
    tok, rows = tp.KmerTokenizer(k=3), [("ACGTACGGTA", [1, 1, 1, 0, 2, 1, -100, -100, 2, 0])]
    with pytest.raises(ValueError, match="Row 0: its characters 3 to 5"):
        tp.Classification(tok, 3)(rows)
    for rule, mixed in {"first": 0, "middle": 2, "ignore": -100}.items():
        assert tp.Classification(tok, 3, on_mixed=rule)(rows)["labels"].tolist() == [[-100, 1, mixed, 2, 0]]


def test_numbers_for_each_base():
    tracks = np.float32([[1, 10], [2, np.nan], [3, 30], [4, np.nan]])
    batch = tp.Regression(tp.DNATokenizer())([("ACGT", tracks[:, 0]), ("A", torch.tensor([7.0]))])
    assert batch["labels"].tolist() == [[0, 1, 2, 3, 4, 0], [0, 7, 0, 0, 0, 0]]
    assert torch.equal(batch["label_mask"], batch["labels"] > 0)
    table = {"text": ["ACGT"], "a": [tracks[:, 0]], "b": [tracks[:, 1]]}
    for fields, rows in [("label", [("ACGT", tracks)]), (["a", "b"], table)]:
        batch = tp.Regression(tp.KmerTokenizer(k=3), fields)(rows)
        assert batch["labels"].tolist() == [[[0, 0], [2, 20], [4, 0]]]
        assert torch.equal(batch["label_mask"], batch["labels"] > 0)
    overlapping = tp.Regression(tp.KmerTokenizer(k=3, stride=1))([("ACGT", [1, 2, 3, 4])])
    assert overlapping["labels"].tolist() == [[0, 2, 3, 0]]
    with pytest.raises(ValueError, match="Row 1: it has 2 characters but 3 labels"):
        tp.Regression(tp.DNATokenizer())([("A", [1]), ("AC", [1, 2, 3])])
    bits = tp.Classification(tp.DNATokenizer(), 2, multi_label=True)([("AC", [[0, 1], [1, 1]])])
    assert bits["labels"].tolist() == [[[0, 0], [0, 1], [1, 1], [0, 0]]]


def test_numbers_for_bins_stay_as_they_are():
    for shape in [(2,), (2, 3)]:
        bins = torch.rand(2, *shape)
        for tok in [tp.DNATokenizer(), TOK]:
            batch = tp.Regression(tok)([("ACGT", each.numpy()) for each in bins])
            assert torch.equal(batch["labels"], bins)
        torch.testing.assert_close(tp.Regression(TOK)([("a", str(each.numpy())) for each in bins])["labels"], bins)
    assert tp.Regression(tp.DNATokenizer(), per_character=False)([("AC", [1, 2])])["labels"].tolist() == [[1, 2]]
    assert tp.Regression(tp.CharTokenizer.fit(["ab"]))([("ab", [1, 2])])["labels"].tolist() == [[1, 2]]
    with pytest.raises(torch.jit.Error, match="Use the eager one"):
        torch.jit.script(tp.Regression(tp.DNATokenizer()))(["AC"], None, torch.ones(1, 2))


@pytest.mark.parametrize("options", [{}, {"overlap": 1}, {"truncation": "left"}])
def test_a_sequence_with_bins_is_not_cut(options):
    dna, rows = tp.DNATokenizer(), [("ACGT", np.ones((2, 1))), ("ACGTAC", np.ones((2, 1)))]
    assert tp.Regression(dna, max_length=8, **options)(rows)["labels"].shape == (2, 2, 1)
    with pytest.raises(ValueError, match="Row 1 has 8 tokens, so max_length=7 cuts it"):
        tp.Regression(dna, max_length=7, **options)(rows)
    assert tp.Regression(dna, max_length=7, per_character=False, **options)(rows)["input_ids"].size(1) == 7


def test_a_word_whose_first_token_is_only_a_space():
    vocab = ["<unk>", "<pad>", "▁", "▁a", "a", "b", "c"]
    tok = tp.UnigramTokenizer(vocab, scores=[-1.0] * len(vocab))
    tagger = tp.Classification(tok, BIO)
    assert tok.tokenize("a bc") == ["▁a", "▁", "b", "c"]
    for row in [("a bc", [(2, 4, "LOC")]), (["a", "bc"], ["O", "B-LOC"])]:
        logits = torch.eye(len(BIO))[tagger([row])["labels"].clamp(min=0)]
        assert bounds(tagger.spans(["a bc"], {"logits": logits})[0]) == [(2, 4, "LOC")]


@pytest.mark.parametrize(
    "classes",
    [
        "O PER-B PER-I LOC-B LOC-I",
        "- PER_B PER_I LOC_B LOC_I",
        "o b-PER i-PER b-LOC i-LOC",
        "O B.PER I.PER B.LOC I.LOC",
    ],
)
def test_tags_in_other_spellings(classes):
    tagger = tp.Classification(TOK, classes.split())
    assert tagger([(TEXT, SPANS)])["labels"].tolist() == [[1, 0, 3, 4, 4]]
    assert bounds(tagger.spans([TEXT], [[1, 0, 3, 4, 4]])[0]) == SPANS


def test_a_plain_name_may_end_like_a_tag():
    tagger = tp.Classification(TOK, ["O", "HEPATITIS-B", "TYPE-I", "e-mail"])
    found = tagger.spans([TEXT], [[1, 1, 2, 0, 3]])[0]
    assert bounds(found) == [(0, 7, "HEPATITIS-B"), (8, 11, "TYPE-I"), (17, 21, "e-mail")]


@pytest.mark.parametrize("dropped", ["\u200b", ""])
def test_a_word_without_a_token_loses_no_span(dropped):
    tok = tp.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a"])
    words, tagger = ["a", dropped, "a"], tp.Classification(tok, BIO)
    for tags, wanted in [([1, 0, 3], [1, 3]), ([1, 2, 2], [1, 2]), ([0, -100, 1], [0, 1])]:
        assert tagger([(words, tags)])["labels"][0, 1:-1].tolist() == wanted
    for classes, tags in [(BIO, [0, 1, 2]), (BIO, [1, 4, 0]), ([*BIO, "E-PER"], [1, 5, 0]), (["N", "V"], [0, 0, 0])]:
        with pytest.raises(ValueError, match=r"Row 1 has the label .* for word 1, .* drops all characters"):
            tp.Classification(tok, classes)([(["a"], [0]), (words, tags)])
    cut = tp.Classification(tok, BIO, max_length=3)([(["a"] * 500, [1] * 500)])
    assert cut["labels"].tolist() == [[-100, 1, -100]]


def test_dna_with_a_vector_of_bins_is_not_cut():
    dna, rows = tp.DNATokenizer(), [("ACGTAC", [1.0, 2.0])]
    with pytest.raises(ValueError, match=r"max_length=7 cuts it.*per_character=False"):
        tp.Regression(dna, max_length=7)(rows)
    for collator, whole in [
        (tp.Regression(dna, max_length=8), rows),
        (tp.Regression(dna, max_length=7, per_character=False), rows),
        (tp.Regression(dna, ["a", "b"], max_length=7), [{"text": "ACGTAC", "a": 1, "b": 2}]),
        (tp.Regression(TOK, max_length=2), [(TEXT, [1, 2])]),
    ]:
        assert collator(whole)["labels"].tolist() == [[1, 2]]
