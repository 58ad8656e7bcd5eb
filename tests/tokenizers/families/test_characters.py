from collections import Counter

import pytest
import torch
from engines import on_triton_too
from torch.nn import functional

import tokenpipe as tp

TOK = tp.CharTokenizer.fit(["hello world"])


@on_triton_too
def test_fit(engine):
    tail = ["[cls]", "[sep]", "[mask]"]
    assert list(tp.CharTokenizer.fit(["ba"]).vocab) == ["[pad]", "[unk]", "[bos]", "[eos]", "a", "b", "▁", *tail]
    assert list(tp.CharTokenizer.fit(["😀▁a"], specials=["<x>"]).vocab)[4:] == ["a", "▁", "😀", *tail, "<x>"]
    assert list(tp.CharTokenizer.fit(["aAb"], 2, lowercase=True, blank_token="_").vocab)[4:] == ["a", "_", *tail]


def test_a_published_vocabulary(tmp_path):
    tokens = ["▁", "[pad]", "[unk]", "[cls]", "[sep]", "[mask]", "[bos]", "[eos]", " ", "a"]
    (tmp_path / "vocab.txt").write_text("\n".join(tokens) + "\n", encoding="utf-8")
    tok = tp.CharTokenizer(tmp_path / "vocab.txt", parse_special_tokens=False)
    assert (tok.blank_id, tok.pad_id) == (0, 1)
    assert tok(["a ▁", ""])["input_ids"].tolist() == [[6, 9, 8, 2, 7], [6, 7, 1, 1, 1]]


def test_a_role_is_an_error_only_where_it_is_needed():
    tok = tp.CharTokenizer(["[pad]", "a"])
    assert tok.encode("a", add_special_tokens=False) == [1]
    with pytest.raises(ValueError, match=r"add_bos=False.*bos_token="):
        tok(["a"])
    with pytest.raises(ValueError, match="blank_token="):
        tok.encode("a", add_special_tokens=False, spaces=1)
    with pytest.raises(ValueError, match="blank_token="):
        tp.CTC(tok)


@on_triton_too
def test_spaces(engine):
    tok = tp.CharTokenizer.fit(["ba"], spaces=1)
    for module in [tok, torch.jit.script(tok)]:
        batch = module(["ab", ""], return_offsets=True)
        assert batch["input_ids"].tolist() == [[2, 6, 4, 6, 5, 6, 3], [2, 6, 3, 0, 0, 0, 0]]
        assert batch["word_ids"][0].tolist() == [-1, -1, 0, -1, 1, -1, -1]
        assert module(["a"], spaces=2)["input_ids"].tolist() == [[2, 6, 6, 4, 6, 6, 3]]
        assert module(["a"], spaces=0)["input_ids"].tolist() == [[2, 4, 3]]
    with pytest.raises(ValueError, match="max_batch_tokens"):
        tok(["ab"], spaces=10**12)


def test_ctc_decoding():
    assert TOK.decode(TOK.vocab(list("▁h▁el▁l▁oo")), collapse=True) == "hello"
    assert TOK.decode(TOK.vocab(["l", "[pad]", "l"]), collapse=True) == "ll"
    assert TOK.decode(TOK.vocab(list("loo▁"))) == "loo▁"
    matrix = torch.tensor([TOK.vocab(list(row)) for row in ["hheew", "wwo▁o", "ooooo"]])
    for tok in [TOK, torch.jit.script(TOK)]:
        assert tok.decode_batch(matrix, torch.tensor([4, 5, 1]), collapse=True) == ["he", "woo", "o"]


@on_triton_too
def test_ctc_batches(engine):
    ctc = tp.CTC(tp.CharTokenizer.fit(["ab"], padding_side="left"), spaces=1)
    for batch in [
        ctc([("a", "ab"), ("", "")]),
        torch.jit.script(ctc)(["a", ""], ["ab", ""]),
        tp.CTC(ctc.tokenizer, 1, field=("in", "out"))([{"in": "a", "out": "ab"}, {"in": "", "out": ""}]),
    ]:
        assert {name: tensor.tolist() for name, tensor in batch.items()} == {
            "input_ids": [[2, 6, 4, 6, 3], [2, 6, 3, 0, 0]],
            "attention_mask": [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]],
            "targets": [[4, 5], [-100, -100]],
            "input_lengths": [5, 3],
            "target_lengths": [2, 0],
        }
    assert ctc([])["targets"].shape == (0, 0)
    with pytest.raises(TypeError, match="must be a pair"):
        ctc(["a"])


@pytest.mark.parametrize("clean", ["hel", "helo", "hell", "helod", "hello", "lll", "llll", "helowr"])
def test_a_row_is_refused_exactly_when_its_loss_would_be_infinite(clean):
    targets = torch.tensor([TOK.encode(clean, add_special_tokens=False)])
    loss = functional.ctc_loss(torch.zeros(5, 1, TOK.vocab_size), targets, [5], [len(clean)], blank=TOK.blank_id)
    if loss.isinf():
        with pytest.raises(ValueError, match="Row 1 cannot be aligned"):
            tp.CTC(TOK, spaces=1)([("hello", "h"), ("h", clean)])
    else:
        assert tp.CTC(TOK, spaces=1)([("h", clean)])["input_lengths"] == 5


def test_weighted_spaces_are_drawn_per_batch():
    def widths(ctc):
        torch.manual_seed(0)
        return [ctc([("h", "h")])["input_ids"].size(1) for _ in range(200)]

    ctc = tp.CTC(TOK, spaces={1: 1, 2: 3, 3: 0})
    counts = Counter(widths(ctc))
    assert set(counts) == {5, 7}
    assert 130 < counts[7] < 170
    assert widths(ctc) == widths(ctc)
    assert set(widths(ctc.eval())) == {7}
    for wrong in [-1, {}, {1: 0}, {1: -1, 2: 2}, 1.5]:
        with pytest.raises((TypeError, ValueError), match="spaces"):
            tp.CTC(TOK, spaces=wrong)


def test_the_loss_teaches_what_decoding_reads():
    batch = tp.CTC(TOK)([("helo", "hello"), ("wrld", "word"), ("o", "")])
    logits = torch.zeros(*batch["input_ids"].shape, TOK.vocab_size, requires_grad=True)
    optimizer = torch.optim.Adam([logits], lr=0.5)
    for _ in range(100):
        optimizer.zero_grad()
        rest = batch["targets"], batch["input_lengths"], batch["target_lengths"]
        functional.ctc_loss(logits.log_softmax(2).transpose(0, 1), *rest, blank=TOK.blank_id).backward()
        optimizer.step()
    assert TOK.decode_batch(logits.argmax(2), batch["input_lengths"], collapse=True) == ["hello", "word", ""]


def test_real_text_round_trips(data, engine):
    lines = list(tp.read_texts(data / "text/udhr.tsv", 1))
    tok = tp.CharTokenizer.fit(lines)
    assert tok.decode_batch(tok.encode_batch(lines), skip_special_tokens=True) == lines


def test_ctc_never_trains_on_a_target_that_its_input_cannot_give():
    with pytest.raises(ValueError, match="Row 0 has 16 tokens"):
        tp.CTC(TOK, max_length=8)([("held", "held")])
    with pytest.raises(ValueError, match="Row 1 has a special token"):
        tp.CTC(TOK)([([5], [5]), ([5], [TOK.blank_id])])


def test_ctc_adds_as_many_blanks_as_its_tokenizer():
    tok = tp.CharTokenizer.fit(["ab"], spaces=1)
    assert torch.equal(tp.CTC(tok)([("a", "a")])["input_ids"], tok(["a"])["input_ids"])
