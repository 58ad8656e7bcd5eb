import random

import pytest
import torch
import transformers
from models import LINES
from reference import BERTS, ROBERTA
from torch.utils.data import DataLoader

import tokenpipe as tp

ALPHABET = [f"w{number}" for number in range(200)]
TOK = tp.WordTokenizer.fit(ALPHABET, mask_token="<MASK>")
ROWS = [" ".join(random.Random(row).choices(ALPHABET, k=100)) for row in range(600)]


def chosen(batch):
    return batch["labels"] != -100


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("options", "shares"), [({}, (0.8, 0.1)), ({"mask_share": 0.5, "random_share": 0.4}, (0.5, 0.4))]
)
def test_the_shares(engine, training, options, shares):
    torch.manual_seed(0)
    batch, plain = tp.MaskedLM(TOK, **options).train(training)(ROWS), TOK(ROWS)["input_ids"]
    inputs, where = batch["input_ids"], chosen(batch)
    assert torch.equal(torch.where(where, batch["labels"], inputs), plain)
    assert where.float().mean() == pytest.approx(0.15, abs=0.005)
    assert where.float().mean(0).std() < 0.02
    masked = inputs[where] == TOK.mask_id
    replaced = inputs[where][~masked & (inputs[where] != plain[where])]
    assert (masked.float().mean(), len(replaced) / len(masked)) == pytest.approx(shares, abs=0.02)
    assert set(TOK.vocab.lookup_tokens(replaced.tolist())) <= set(ALPHABET)
    assert len(replaced.unique()) > 190


def test_special_tokens_are_never_chosen_and_each_row_has_a_label(engine):
    tok = tp.from_pretrained(BERTS[0], parse_special_tokens=True)
    rows = [("a [SEP] ☃", "b"), ("", ""), ("the cat", "")]
    assert chosen(tp.MaskedLM(tok, 1.0)(rows)).int().tolist() == [[0, 1, 0, 0, 0, 1, 0], [0] * 7, [0, 1, 1, 0, 0, 0, 0]]
    assert chosen(tp.MaskedLM(tok, 0.0)(rows)).sum(1).tolist() == [1, 0, 1]


@pytest.mark.parametrize("options", [{}, {"span": 3}, {"whole_words": True}, {"whole_words": True, "span": 2}])
def test_a_seed_gives_the_same_masks_however_it_runs(options):
    collator = tp.MaskedLM(tp.from_pretrained(BERTS[0]), **options)

    def run(module, engine="numba"):
        torch.manual_seed(1)
        with tp.engine(engine):
            return module([*ROWS[:20], ""])

    torch.testing.assert_close(run(collator, "torch"), run(collator))
    torch.testing.assert_close(run(torch.jit.script(collator)), run(collator))


def test_masks_differ_between_workers_and_epochs_and_repeat_under_a_seed():
    def two_epochs():
        torch.manual_seed(0)
        loader = DataLoader(ROWS[:1] * 2, collate_fn=tp.MaskedLM(TOK), num_workers=2)
        return [str(batch["labels"].tolist()) for _ in range(2) for batch in loader]

    masks = two_epochs()
    assert len(set(masks)) == 4
    assert two_epochs() == masks


def test_in_eval_a_row_has_one_mask_whatever_its_batch():
    collator = tp.MaskedLM(TOK, padding_side="left").eval()
    alone, among = collator([ROWS[0][:90]]), collator([ROWS[1], ROWS[0][:90]])
    for key, tensor in alone.items():
        assert torch.equal(among[key][1:, -tensor.size(1) :], tensor)


@pytest.mark.parametrize("name", [BERTS[0], ROBERTA])
def test_whole_words_are_those_of_the_reference(name):
    rows = ["Unbelievably, tokenizers misinterpret floccinaucinihilipilification (sometimes) in Zürich."] * 50
    words = torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(rows[0]).word_ids()[1:-1])
    torch.manual_seed(0)
    where = chosen(tp.MaskedLM(tp.from_pretrained(name), 0.4, whole_words=True)(rows))[:, 1:-1]
    always_together = (where[:, 1:] == where[:, :-1]).all(0)
    assert torch.equal(always_together, words[1:] == words[:-1])


def test_spans_keep_the_probability():
    torch.manual_seed(0)
    where = chosen(tp.MaskedLM(TOK, span=4)(ROWS))
    assert where.float().mean() == pytest.approx(0.15, abs=0.01)
    runs = [run for row in where.int().tolist() for run in "".join(map(str, row)).split("0")[1:-1]]
    assert all(len(run) % 4 == 0 for run in runs)


def test_each_chosen_kmer_holds_a_base_that_no_other_token_shows():
    k, bases = 6, "".join(random.Random(0).choices("ACGT", k=80))
    for row in chosen(tp.MaskedLM(tp.KmerTokenizer(k, 1))([bases] * 30))[:, 1:-1].tolist():
        shown = {start + offset for start, hidden in enumerate(row) if not hidden for offset in range(k)}
        assert any(row)
        assert all(set(range(start, start + k)) - shown for start, hidden in enumerate(row) if hidden)


def test_bert_takes_the_batch():
    tok = tp.from_pretrained(BERTS[0])
    config = transformers.BertConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    batch = tp.MaskedLM(tok)(LINES, LINES)
    output = transformers.BertForMaskedLM(config)(**batch)
    expected = torch.nn.functional.cross_entropy(output.logits[chosen(batch)], batch["labels"][chosen(batch)])
    torch.testing.assert_close(output.loss, expected)
    assert torch.equal(batch["token_type_ids"], tok(LINES, LINES)["token_type_ids"])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tp.MaskedLM(TOK, 15), "from 0 to 1"),
        (lambda: tp.MaskedLM(TOK, mask_share=0.8, random_share=0.3), "more than 1"),
        (lambda: tp.MaskedLM(tp.WordTokenizer.fit(["a"])), "mask_token"),
        (lambda: tp.MaskedLM(tp.DNATokenizer(), whole_words=True), "span="),
    ],
)
def test_bad_options(make, message):
    with pytest.raises(ValueError, match=message):
        make()
