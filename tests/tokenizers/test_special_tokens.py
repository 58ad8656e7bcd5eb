"""The one rule for special tokens that a text spells."""

import pickle

import pyarrow as pa
import pytest
import torch
import transformers
from engines import on_triton_too
from hypothesis import given
from hypothesis import strategies as st
from reference import BERTS, GPT2, ROBERTA

import tokenpipe as tp
from tokenpipe.tables.spellings import build_filter

SPECIALS = ["<s>", "</s>", "<mask>", "<｜end▁of▁turn｜>", "😀x", "§", "STOP"]
TOK = tp.WordTokenizer.fit(["a b"], specials=SPECIALS)
PARTS = [*SPECIALS, "<PAD>", "<UNK>", "<EDGE>", "a", "<", ">", "s", " ", "\n", "\xa0", "\u3000", "é", "日", "😀", "<m"]
FORMS = [list, tuple, tp.Ragged.from_texts, pa.array]


def is_refused(text, with_mask):
    def edge(text, token):
        return text.startswith(token) and not (token[-1].isalnum() and text[len(token) :][:1].isalnum())

    text, tokens = text.strip(), [*SPECIALS, TOK.edge_token]
    at_end = any(edge(text, token) or edge(text[::-1], token[::-1]) for token in tokens)
    return at_end or (with_mask and "<mask>" in text)


@on_triton_too
@given(st.lists(st.lists(st.sampled_from(PARTS), max_size=5).map("".join), max_size=4), st.sampled_from(FORMS))
def test_exactly_the_rows_of_the_rule_are_refused(engine, texts, form):
    for call, with_mask in [(TOK, True), (TOK.encode_batch, True), (tp.Collate(TOK), False), (tp.CausalLM(TOK), False)]:
        wrong = [number for number, text in enumerate(texts) if is_refused(text, with_mask)]
        if not wrong:
            call(form(texts))
            continue
        with pytest.raises(ValueError, match=r"parse_special_tokens = True.*parse_special_tokens = False") as error:
            call(form(texts))
        assert error.value.row == wrong[0]


@pytest.mark.parametrize("form", FORMS)
def test_the_last_row_of_a_large_late_batch_is_looked_at(form):
    for _ in range(101):
        TOK(["a"])
    for last in ["a b " * 9000 + "</s>\n", "é" * 300 + "<mask>" + "a" * 300]:
        with pytest.raises(ValueError, match="Row 5000 "):
            TOK(form(["a b a b"] * 5000 + [last]), max_length=4)


def test_pairs_words_and_files_follow_the_rule(tmp_path):
    for rows in [[("a", "b </s>")], [["a", "b", "</s>"]], [["a", "<mask>", "b"]]]:
        with pytest.raises(ValueError, match="parse_special_tokens"):
            TOK(rows)
    gpt2 = tp.from_pretrained(GPT2)
    with pytest.raises(ValueError, match="Row 0 ends with"):
        tp.CausalLM(gpt2)([("a<|endoftext|>", "b")])
    (tmp_path / "a.txt").write_text("one\ntwo\n<|endoftext|>\nthree\n")
    with pytest.raises(ValueError, match=r"a\.txt, line 3 begins with"):
        tp.encode_files(gpt2, tmp_path / "a.txt", tmp_path / "tokens")


def test_an_explicit_setting_never_refuses_and_is_saved(tmp_path):
    tok, text = tp.from_pretrained(BERTS[0]), "[CLS] a [MASK] b"
    assert tok.mask_id in tok.encode(text, parse_special_tokens=True)
    assert tok.mask_id not in tok.encode(text, parse_special_tokens=False)
    assert str(tok.show(text))
    for setting in [None, False]:
        tok.parse_special_tokens = setting
        tok.save_pretrained(tmp_path)
        for other in [tp.from_pretrained(tmp_path), pickle.loads(pickle.dumps(tok))]:
            assert other.parse_special_tokens is setting


def test_a_scripted_or_exported_tokenizer_keeps_them_as_text(tmp_path):
    rows = ["<s> a <mask>", "b </s>"]
    tp.export.torchscript(TOK, tmp_path / "tok.pt", examples=rows)
    torch.testing.assert_close(torch.jit.load(tmp_path / "tok.pt")(rows), TOK(rows, parse_special_tokens=False))


def test_a_text_that_opens_with_bos_gets_no_second_one():
    tok, theirs = (
        tp.from_pretrained(ROBERTA, parse_special_tokens=True),
        transformers.AutoTokenizer.from_pretrained(ROBERTA),
    )
    expected = theirs(["Hello", "a <s> b"], padding=True).input_ids
    for call in [tok, tp.Collate(tok), torch.jit.script(tok)]:
        assert call(["<s>Hello", "a <s> b"])["input_ids"].tolist() == expected
    assert tok.encode("<s>Hello") == theirs.encode("Hello")
    assert tok.encode("<s>Hello", add_special_tokens=False) == theirs.encode("Hello")[:-1]
    assert tok(["<s>Hello"], return_offsets=True)["offset_mapping"].tolist() == [[[0, 0], [3, 8], [0, 0]]]


def test_a_scripted_tokenizer_refuses_a_bare_sentence():
    scripted = torch.jit.script(TOK)
    for text in ["a b", "é 日本 😀"]:
        with pytest.raises(torch.jit.Error, match=r"pass \[text\]"):
            scripted(text)
    assert len(scripted(["a", "b", " "])["input_ids"]) == len(scripted(["a b", " ", "b"])["input_ids"]) == 3


def test_the_filter_passes_ordinary_rows_in_every_script():
    """One row that it stops sends its whole batch the slow way."""
    kernels = pytest.importorskip("tokenpipe.engines.numba")
    letters = [chr(code) for code in range(0x80, 0xD800) if chr(code) not in "§▁"]
    rows = tuple(f"\u3000{letter} {letter}\xa0" for letter in letters)
    table = build_filter([*SPECIALS, "▁"], "<mask>")
    for form in [rows, kernels.validate_text(tp.Ragged.from_texts(list(rows)), torch.device("cpu"))]:
        stopped = [-1]
        while (row := kernels.find_spelling(form, stopped[-1] + 1, table, True)) >= 0:
            stopped.append(row)
        assert len(stopped) < len(rows) / 2000
