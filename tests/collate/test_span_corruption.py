import pickle
import random
from itertools import pairwise

import pytest
import torch
import transformers

import tokenpipe as tp

SENTINELS = [f"<extra_id_{number}>" for number in range(60)]
WORDS = [f"w{number}" for number in range(100)]
TOK = tp.WordTokenizer(["<pad>", "</s>", *WORDS, *SENTINELS[::-1]], specials=SENTINELS, add_eos=True)
TEXTS = [" ".join(random.Random(length).choices(WORDS, k=length)) for length in [0, 1, 2, 3, 7, 20, 100]]


def restored(tok, batch, row):
    """The row with its spans put back, and the spans."""
    *labels, end = [each for each in batch["labels"][row].tolist() if each != -100]
    assert end == tok.eos_id
    sentinels, spans = tok.vocab(SENTINELS), {}
    for token_id in labels:
        if token_id in sentinels:
            span = spans[token_id] = []
        else:
            span.append(token_id)
    inputs = batch["input_ids"][row][batch["attention_mask"][row]].tolist()
    assert list(spans) == sentinels[: len(spans)] == [each for each in inputs if each in sentinels]
    assert all(spans.values())
    assert not any(a in spans and b in spans for a, b in pairwise(inputs))
    return [each for token_id in inputs for each in spans.get(token_id, [token_id])], list(spans.values())


@pytest.mark.parametrize(("density", "mean_span"), [(0.15, 3), (0.5, 1), (0.9, 1.5)])
@pytest.mark.parametrize("options", [{}, {"max_length": 12, "padding": "max_length", "padding_side": "left"}])
def test_putting_the_labels_back_gives_the_text(engine, density, mean_span, options):
    torch.manual_seed(0)
    collate = tp.SpanCorruption(TOK, density, mean_span, **options)
    for rows in [TEXTS, TEXTS, [TOK.encode(text, add_special_tokens=False) for text in TEXTS]]:
        batch = collate(rows)
        for row, text in enumerate(TEXTS):
            assert restored(TOK, batch, row)[0] == TOK.encode(text, max_length=options.get("max_length"))
    assert collate([])["labels"].size(0) == 0


def test_the_counts_are_t5s_and_spans_lie_anywhere():
    torch.manual_seed(0)
    batch = tp.SpanCorruption(TOK)([" ".join(WORDS)] * 300)
    rows = [restored(TOK, batch, row)[1] for row in range(300)]
    assert {(len(spans), sum(map(len, spans))) for spans in rows} == {(5, 15)}
    shares = torch.tensor([each for spans in rows for span in spans for each in span]).bincount()[2:] / 300
    assert len(shares) == 100
    assert 0.02 < shares.min() < shares.max() < 0.25


def test_seeds_ranks_and_scripting():
    def labels(collate, seed):
        torch.manual_seed(seed)
        return collate(TEXTS)["labels"].tolist()

    collate = tp.SpanCorruption(TOK)
    assert labels(collate, 0) == labels(torch.jit.script(collate), 0) == labels(pickle.loads(pickle.dumps(collate)), 0)
    assert labels(collate, 1) != labels(collate, 0) != labels(tp.SpanCorruption(TOK, rank=1), 0)
    assert labels(collate.eval(), 0) == labels(collate, 1)


def test_what_is_refused():
    for make, problem in [
        (lambda: tp.SpanCorruption(tp.WordTokenizer(["<pad>", "</s>"])), "sentinels"),
        (lambda: tp.SpanCorruption(TOK, noise_density=1), "noise_density"),
        (lambda: tp.SpanCorruption(TOK, mean_span=0.5), "mean_span"),
        (lambda: tp.SpanCorruption(TOK, sentinels=SENTINELS[:2])(TEXTS), "Row 6 .* 5 spans"),
        (lambda: tp.SpanCorruption(TOK)([[2, 3], [2, len(TOK) - 1]]), "Row 1 already"),
        (lambda: tp.SpanCorruption(TOK)([("w1", "w2")]), "Seq2Seq"),
    ]:
        with pytest.raises((TypeError, ValueError), match=problem):
            make()


@pytest.mark.full
def test_t5_knows_the_objective(data):
    tok = tp.from_pretrained("google-t5/t5-small")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    lines = (data / "text/wikitext2.valid.txt").read_text(encoding="utf-8").splitlines()
    texts = [line for line in lines if len(line) > 500][:8]
    batch = tp.SpanCorruption(tok, max_length=96).eval()(texts)
    assert [restored(tok, batch, row)[0] for row in range(8)] == tok.encode_batch(texts, max_length=96).tolist()
    with torch.no_grad():
        loss, of_other_rows = model(**batch).loss, model(**batch | {"labels": batch["labels"].roll(1, 0)}).loss
    assert loss < 4 < of_other_rows
