"""What every objective gets from `Collator`: any container, kept fields, padding and packing."""

import pickle
import random
from decimal import Decimal

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import transformers
from reference import BERTS

import tokenpipe as tp

TOK = tp.WordTokenizer.fit(["a b c d"], specials=["<mask>", "<cls>", "<extra_id_0>", "<blank>"], template="<cls> $A $B")
TOK.chat_template = "{% for m in messages %}{{ m.role }} {{ m.content }}<cls>{% endfor %}"
assert_same = torch.testing.assert_close
CHAT = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b c"}]
ROWS = [
    {"text": "a b c", "other": "d", "label": 1, "words": ["a", "b"], "tags": [0, 1], "messages": CHAT, "n": 0.5},
    {"text": "d", "other": "a b", "label": 0, "words": ["c", "d"], "tags": [1, 1], "messages": CHAT * 2, "n": 2.0},
]
CONTAINERS = {
    "tuple": tuple,
    "iterator": iter,
    "columns": lambda rows: {name: [row[name] for row in rows] for name in rows[0]},
    "arrow": pa.Table.from_pylist,
    "record batch": pa.RecordBatch.from_pylist,
    "pandas": lambda rows: pd.DataFrame(rows, index=[7, 3]),
    "pandas from arrow": lambda rows: pa.Table.from_pylist(rows).to_pandas(),
    "datasets": datasets.Dataset.from_list,
}
PAIR = {"field": ("text", "other")}
COLLATORS = {
    "tokenizer": lambda: TOK,
    "collate": lambda: tp.Collate(TOK, keep=["n", "label"]),
    "causal": lambda: tp.CausalLM(TOK, **PAIR),
    "edges": lambda: tp.EdgePairs(TOK, pack="concat", max_length=4),
    "masked": lambda: tp.MaskedLM(TOK, field="words").eval(),
    "spans": lambda: tp.SpanCorruption(TOK).eval(),
    "seq2seq": lambda: tp.Seq2Seq(TOK, **PAIR),
    "ctc": lambda: tp.CTC(TOK, **PAIR),
    "classes": lambda: tp.Classification(TOK, 2),
    "tags": lambda: tp.Classification(TOK, 2, field="words", label_field="tags"),
    "numbers": lambda: tp.Regression(TOK, ["n", "label"]),
    "questions": lambda: tp.QuestionAnswering(TOK, **PAIR),
    "chat": lambda: tp.Chat(TOK),
    "choices": lambda: tp.MultipleChoice(TOK, field=("text", "words")),
    "contrastive": lambda: tp.Contrastive(TOK, ["text", "words"]),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_collator_takes_every_container(container):
    for make in COLLATORS.values():
        assert_same(make()(CONTAINERS[container](ROWS)), make()(ROWS))
    rows = [{"prompt": "a", "chosen": "b c", "rejected": "d", "n": n} for n in (1, 2)]
    batch = tp.Preference(TOK, keep="n")(CONTAINERS[container](rows))
    assert (batch["n"].tolist(), len(batch["labels"])) == ([1, 2, 1, 2], 4)


def test_one_column_in_any_container():
    texts = ["a b", "c"]
    column = datasets.Dataset.from_dict({"body": texts})["body"]
    for rows in [tuple(texts), np.array(texts), pd.Series(texts, [5, 2]), pa.array(texts), column, {"body": texts}]:
        for call in [TOK, tp.EdgePairs(TOK)]:
            assert_same(call(rows), call(texts))


class FillInTheMiddle(tp.Collator):
    causal = True

    def objective(self, rows):
        documents = []
        for ids, key in zip(rows.first.tolist(), self.random_keys(rows.first).tolist(), strict=True):
            start, end = sorted(random.Random(key).choices(range(len(ids) + 1), k=2))
            documents.append([3, *ids[:start], 4, *ids[end:], 5, *ids[start:end], 1])
        weights = [[1 / len(ids)] * len(ids) for ids in documents]
        return {"input_ids": self.labelled(rows, {"labels": documents, "weights": weights}, documents, whole=True)}


@pytest.mark.parametrize("options", [{}, {"padding_side": "left"}, {"pack": "concat", "max_length": 12}])
def test_an_objective_of_ones_own_pads_packs_and_pickles(options):
    collator = pickle.loads(pickle.dumps(FillInTheMiddle(TOK, return_attention_mask=True, **options).eval()))
    batch = collator(pa.Table.from_pylist(ROWS * 2))
    ids = batch["input_ids"][batch["attention_mask"]]
    assert sorted(ids.tolist()) == sorted([*TOK.encode("a b c d", add_special_tokens=False), *[3, 4, 5, 1] * 2] * 2)
    assert batch["weights"].sum().item() == pytest.approx(4)
    is_scored = batch["attention_mask"] & (batch.get("position_ids", torch.ones(1)) > 0)
    assert torch.equal(batch["labels"], batch["input_ids"].masked_fill(~is_scored, -100))
    assert batch["input_ids"].shape == ((2, 12) if "pack" in options else (4, 7))


def test_an_objective_of_ones_own_is_checked_and_never_bypassed():
    with pytest.raises(TypeError, match="needs_pairs = True"):
        FillInTheMiddle(TOK)([("a", "b")])

    class Wrong(tp.CausalLM):
        def objective(self, rows):
            return {"input_ids": self.labelled(rows, {"labels": [[1], [1]]}, self.ids)}

    collator = Wrong(TOK)
    for collator.ids, message in [([[3], [3, 4]], "Row 1 has 2 input_ids, but 1 labels"), ([[99], [3]], "the id 99")]:
        with pytest.raises(ValueError, match=message):
            collator(["a", "b"])


def test_choices_have_the_shape_and_the_ids_that_transformers_gives_them():
    tok, theirs = tp.from_pretrained(BERTS[0]), transformers.AutoTokenizer.from_pretrained(BERTS[0])
    rows = [("Who barks?", ["a dog", "the old cat", "nobody"], 0), ("Why?", ["so", "no", "it rains here"], "2")]
    features = [{**theirs([question] * 3, choices), "label": int(label)} for question, choices, label in rows]
    expected = transformers.DataCollatorForMultipleChoice(theirs)(features)
    assert_same({key: value.long() for key, value in tp.MultipleChoice(tok)(rows).items()}, dict(expected))
    for wrong, message in [(("a", ["b"], 0), "Row 1 has 1 choices"), (("a", ["b"] * 3, 3), "Row 1 has the label 3")]:
        with pytest.raises(ValueError, match=message):
            tp.MultipleChoice(tok)([rows[0], wrong])


def test_each_text_of_a_row_has_its_own_prefix_and_length():
    options = {"prefixes": {"query": "d "}, "max_lengths": {"query": 3}, "max_length": 4}
    batch = tp.Contrastive(TOK, ["query", "positive", "negatives"], **options)([("a b c", "a b c d", ["b", "c c"])])
    for name, texts in {"query": ["d a"], "positive": ["a b c"], "negatives": ["b", "c c"]}.items():
        assert_same({key: batch.pop(f"{name}_{key}") for key in ["input_ids", "attention_mask"]}, TOK(texts))
    assert not batch


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[0, 1, 2, 3], [0, 4, 0, 0]]),
        ({"padding_side": "left"}, [[0, 1, 2, 3], [0, 0, 0, 4]]),
        ({"max_length": 3, "truncation": "left"}, [[0, 2, 3], [0, 4, 0]]),
        ({"max_length": 3, "overlap": 1}, [[0, 1, 2], [0, 2, 3], [0, 4, 0]]),
    ],
)
def test_values_for_each_token_are_cut_and_padded_with_the_tokens(options, expected):
    rows = [{"text": "a b c", "weights": [1.0, 2, 3]}, {"text": "d", "weights": [4]}]
    for objective in [tp.Collate, tp.MaskedLM]:
        assert objective(TOK, keep={"weights": "token"}, **options)(rows)["weights"].tolist() == expected
    packed = tp.EdgePairs(TOK, keep={"weights": "token"}, pack="best_fit", max_length=6)(rows)
    assert packed["weights"].tolist() == [[0, 1, 2, 3, 0, 4]]
    pair = tp.Collate(TOK, ("text", "text"), {"weights": "token"})(
        [{"text": "d", "weights": [n, n + 1]} for n in (1, 3)]
    )
    assert pair["weights"].tolist() == [[0, 1, 2], [0, 3, 4]]


@pytest.mark.parametrize("size", [3, 4])
@pytest.mark.parametrize("options", [{"max_length": 3}, {"padding_side": "left", "pad_to_multiple_of": 8}])
def test_values_that_would_be_out_of_line_are_refused(options, size):
    rows = [{"text": "a b c", "weights": [1.0] * size}] * 2
    with pytest.raises(ValueError, match=r"""keep=\{'weights': "token"\}"""):
        tp.Collate(TOK, keep="weights", **options)(rows)
    assert tp.Collate(TOK, keep={"weights": "row"}, **options)(rows)["weights"].shape == (2, size)
    assert tp.Collate(TOK, keep="weights")(rows)["weights"].shape == (2, size)


def test_a_kept_timestamp_has_its_digits():
    values = {
        "time": 1_700_000_000.123,
        "nanoseconds": 1_700_000_000_123_456_789,
        "weight": 0.1,
        "span": [1.7e9 + 1, 0],
    }
    batch = tp.Collate(TOK, keep=list(values))([{"text": "a", **values}])
    assert all(batch[name].tolist() == [values[name]] for name in ["time", "nanoseconds", "span"])
    assert batch["weight"].dtype == torch.float32


def test_kept_lists_of_whole_numbers_and_floats_have_their_digits_and_decimals_stay_a_list():
    collator = tp.Collate(tp.WordTokenizer.fit(["a"]), keep="time")
    for times in [[[1_700_000_001], [1.5]], [Decimal("1.5"), Decimal(2)]]:
        kept = collator({"text": ["a", "a"], "time": times})["time"]
        assert (kept if isinstance(kept, list) else kept.tolist()) == times


def test_rows_as_tables_and_json_give_them():
    tok = tp.WordTokenizer.fit(["user assistant a b c"], template="$A $B", specials=["<end>"])
    tok.chat_template = "{% for m in messages %}{{ m.role }} {{ m.content }}<end>{% endfor %}"
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    answered = {"question": "a", "context": "b c", "answers": [{"text": "c", "answer_start": 2}]}
    for collator, given, plain in [
        (tok, pd.DataFrame(["a b", "c"]), ["a b", "c"]),
        (tp.CausalLM(tok), [{"Prompt": "a", "Completion": "b"}], [("a", "b")]),
        (tp.Chat(tok), [{"Messages": messages}], [messages]),
        (tp.MultipleChoice(tok), [["a", ["b", "c"], 1.0]], [("a", ["b", "c"], 1)]),
        (tp.QuestionAnswering(tok), pa.Table.from_pylist([answered]).to_pandas(), [answered]),
        (tp.QuestionAnswering(tok), [{name.upper(): value for name, value in answered.items()}], [answered]),
    ]:
        torch.testing.assert_close(collator(given), collator(plain))
    with pytest.raises(TypeError, match=r"use tp\.Chat"):
        tp.CausalLM(tok)([{"messages": messages}])


def test_packing_cannot_be_switched_on_without_its_mask():
    collator = tp.CausalLM(tp.WordTokenizer.fit(["a"]), max_length=8)
    with pytest.raises(AttributeError, match="make a new collator"):
        collator.pack = "concat"


def test_each_text_of_a_row_is_padded_to_its_own_length():
    batch = tp.Contrastive(TOK, max_lengths={"query": 3, "positive": 5}, padding="max_length")([("a", "b")])
    assert (batch["query_input_ids"].size(1), batch["positive_input_ids"].size(1)) == (3, 5)
