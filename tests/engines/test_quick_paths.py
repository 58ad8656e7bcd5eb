"""What only the CPU engine does: offsets and decoding in kernels, threads, and memory that is used again."""

import gc
import json
import random

import numpy as np
import pytest
import tokenizers
import torch
from reference import BERTS, GPT2, ROBERTA, assert_rows, assert_same, both
from tokenizers import decoders

import tokenpipe as tp
from tokenpipe.core.transfer import CPU
from tokenpipe.layout.options import Overrides
from tokenpipe.tokenizers.encoders.text_encoder import TextEncoder

ROWS = ["Héllo  wörld, it's 日本語 😀!", "", " a <mask> b [MASK]c<|endoftext|>", "unaffable ☃☃ " + "x" * 120]


@pytest.mark.parametrize("name", [BERTS[0], GPT2, ROBERTA])
def test_offsets_come_from_the_kernels(name, monkeypatch, three_threads):
    monkeypatch.delattr(TextEncoder, "align")
    tok, reference = both(name, parse=True)
    assert_same(tok, reference, ROWS)
    assert_same(tok, reference, [["Héllo", " unaffable"], [" 日本語 x"]])
    few, many = tok(ROWS, return_offsets=True), tok(ROWS * 4000, return_offsets=True)
    for key, tensor in few.items():
        assert torch.equal(many[key], torch.cat([tensor] * 4000))


def test_offsets_are_right_where_the_sizes_of_tokens_do_not_tell_them():
    model = {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0], ["<pad>", 0], ["a", -1], ["ab", -1]]}
    reference = tokenizers.Tokenizer.from_str(json.dumps({"model": model}))
    reference.add_special_tokens(["<unk>", "<pad>"])
    tok = tp.from_transformers(reference)
    assert_same(tok, reference, ["a日本ab?a", "??ab", "ab"])


def test_offsets_of_a_text_that_outgrows_its_buffers():
    longer = {"type": "Prepend", "prepend": "i" * 300}
    tok = tp.CharTokenizer(["<pad>", "<unk>", "i"], normalizer=longer, add_special_tokens=False)
    batch = tok(["x"] * 2000, return_offsets=True)
    assert batch["offset_mapping"].shape == (2000, 301, 2)
    assert (batch["offset_mapping"] == torch.tensor([0, 1])).all()


@pytest.mark.parametrize("stop", [0, 1])
def test_byte_tokens_are_decoded_as_the_reference_does(stop):
    tokens = ["<pad>", "▁▁a", "é", "<0x4>", "<0xZZ>", "long" * 9, *(f"<0x{byte:02X}>" for byte in range(256))]
    reference = tokenizers.Tokenizer(tokenizers.models.WordLevel({token: at for at, token in enumerate(tokens)}, "?"))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, stop)]
    reference.decoder = decoders.Sequence(steps)
    reference.add_special_tokens(["<pad>"])
    tok, draw = tp.from_transformers(reference), random.Random(0)
    edges = [0x20, 0x41, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC1, 0xC2, 0xE0, 0xED, 0xF0, 0xF4, 0xF8]
    ids = [[*draw.choices([*range(6), *(6 + byte for byte in edges)], k=draw.randrange(9)), 2, 38] for _ in range(3000)]
    ids += [[6 + byte for byte in "é日😀".encode()], [1, 5] * 100_000]
    for skip in [False, True]:
        assert_rows(ids, tok.decode_batch(ids, None, skip), reference.decode_batch(ids, skip), "decode")


def test_ids_in_any_form_decode_alike():
    tok = tp.WordTokenizer(["<pad>", "a", "b"])
    matrix = np.array([[1, 2], [2, 2]])
    for ids in [matrix, matrix.T.copy().T, torch.tensor(matrix, dtype=torch.int16), list(matrix), [(1, 2), [2, 2]]]:
        assert tok.decode_batch(ids) == ["a b", "b b"]
    for wrong in [[[1], [1 << 70]], [[1], [1.0]], [[1], "a"], [[1], [[1]]]]:
        with pytest.raises(TypeError, match="Row 1 is not a flat list of integers"):
            tok.decode_batch(wrong)
    for wrong in [3, -1, -(1 << 63)]:
        with pytest.raises(ValueError, match=f"Row 1 has the id {wrong}, which no token has"):
            tok.decode_batch([[1], [2, wrong]])


def test_a_thread_names_the_first_row_that_is_no_text(three_threads):
    rows = ["a b c d e f g h"] * 60_000
    rows[25_000] = rows[59_000] = "a \ud800"
    with pytest.raises(ValueError, match="Row 25000 "):
        tp.WordTokenizer(["<pad>", "<unk>"])(rows)


@pytest.mark.parametrize("kept", [lambda ids: ids, lambda ids: ids[5:, 1], lambda ids: ids.numpy()[::2].T])
def test_memory_is_not_used_again_while_a_view_holds_it(kept):
    tok = tp.WordTokenizer(["<pad>", "a", "b"])
    view = kept(tok(["a " * 100] * 500)["input_ids"])
    gc.collect()
    later = [tok(["b " * 100] * 500)["input_ids"] for _ in range(3)]
    assert (view == 1).all()
    addresses = {ids.data_ptr() for ids in later}
    del later
    assert tok(["b " * 100] * 500)["input_ids"].data_ptr() in addresses


@pytest.mark.parametrize("name", [BERTS[0], GPT2, ROBERTA])
def test_a_long_row_is_tokenized_only_as_far_as_it_is_kept(name):
    tok, _ = both(name)
    rows = ["short", "Some words, and é. " * 900, "\0" * 999 + "a b" + "=" * 5000 + " an end" * 999, "x" * 999]
    options = {"max_length": 12, "return_offsets": True}
    torch.testing.assert_close(tok(rows, **options), tok(tp.Ragged.from_texts(rows), **options))
    whole, heads = (tok.row_encoder.read(rows, None, Overrides(most), CPU, False).first for most in [None, 12])
    assert (heads.lengths() < whole.lengths()).tolist() == [False, True, True, False]
    packed = tp.CausalLM(tok, pack="concat", max_length=12, return_attention_mask=True) if name == GPT2 else None
    assert packed is None or packed(rows)["attention_mask"].sum() == len(whole.values) + len(rows)
