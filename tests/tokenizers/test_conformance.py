"""The contract of a tokenizer: every family, on every engine and scripted, against its oracle."""

import copy
import io
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import oracles
import pytest
import torch
from engines import DEVICE, INTERPRETED, assert_equal, needs_triton, on_triton
from families import CASES, texts
from hypothesis import given
from hypothesis import strategies as st
from script_files import assert_only_stock_operations
from tiers import full_except

import tokenpipe as tp

# One case of each family is quick. TorchScript takes seconds to optimize a method, on its first two calls.
QUICK = ["parsed_specials", "captions", "characters", "dna", "kmers", "wordpiece", "bpe_gpt2", "genes"]
pytestmark = pytest.mark.parametrize("case", full_except(CASES, *QUICK), ids=lambda case: case.name)

REPEATED = ["a", " ", "a ", "é", ".", "Σ'", "[", "日", "<x>", "AN", "1"]


def lists(batch):
    return {name: tensor.tolist() for name, tensor in batch.items()}


def on_every_route(case, *arguments, **options):
    """The batch, after checking that all routes give the same one."""
    batches = [case.scripted(*arguments, **options)]
    for engine in ["torch", "numba"]:
        with tp.engine(engine):
            batches.append(case.tok(*arguments, **options))
    for batch in batches:
        assert lists(batch) == lists(batches[0])
        for name, tensor in batch.items():
            assert tensor.is_contiguous()
            assert (tensor.dtype, tensor.shape) == (batches[0][name].dtype, batches[0][name].shape)
    return batches[-1]


@given(st.data())
def test_ids_equal_the_oracle(case, data):
    rows = data.draw(st.lists(texts(case.fragments), max_size=5))
    expected = [case.row(row) for row in rows]
    batch = on_every_route(case, rows)
    assert batch["input_ids"].tolist() == oracles.pad(expected, case.tok.pad_id)
    assert batch["attention_mask"].tolist() == oracles.pad([[True] * len(row) for row in expected], False)
    assert (batch["input_ids"].dtype, batch["attention_mask"].dtype) == (torch.int64, torch.bool)
    assert case.tok.encode_batch(rows).tolist() == [case.tok.encode(row) for row in rows] == expected


@given(st.data(), st.integers(4, 12), st.sampled_from(["left", "right"]), st.sampled_from(["left", "right"]))
def test_pairs_are_cut_and_padded_as_the_oracle_does(case, data, max_length, truncation, side):
    pairs = data.draw(st.lists(st.tuples(*[texts(case.fragments)] * 2), min_size=1, max_size=3))
    options = {"max_length": max_length, "truncation": truncation}
    expected = [case.row(*pair, **options) for pair in pairs]
    options |= {"padding": "max_length", "padding_side": side, "return_offsets": True}
    options |= {"return_token_type_ids": True, "return_special_tokens_mask": True}
    batch = on_every_route(case, *map(list, zip(*pairs, strict=True)), **options)
    assert batch["input_ids"].tolist() == oracles.pad(expected, case.tok.pad_id, max_length, side)
    assert torch.equal(batch["word_ids"] == -1, batch["special_tokens_mask"])
    assert not batch["offset_mapping"][batch["special_tokens_mask"]].any()
    assert lists(case.tok(pairs, **options)) == lists(batch)


def drawn_rows(case, count):
    """Triton's interpreter is too slow for a call per example, so its examples share one batch."""
    draw = random.Random(case.name)
    parts = [part for part in case.fragments if len(part) < 100] + [" "] * (len(case.fragments) // 4)
    return ["".join(draw.choices(parts, k=draw.randrange(16))) for _ in range(count if INTERPRETED else 20 * count)]


@pytest.mark.full
@needs_triton
def test_triton_ids_equal_the_oracle(case):
    rows = [*case.sample, *drawn_rows(case, 100), *(unit * (20 if INTERPRETED else 700) for unit in REPEATED), ""]
    if INTERPRETED and isinstance(case.tok, tp.BPETokenizer):  # each merge takes it a tenth of a second
        rows = [row[:80] for row in rows]
    expected = list(map(case.row, rows))
    batch = on_triton(case.tok, rows)
    assert batch["input_ids"].tolist() == oracles.pad(expected, case.tok.pad_id)
    assert batch["attention_mask"].tolist() == oracles.pad([[True] * len(row) for row in expected], False)


@pytest.mark.full
@needs_triton
@pytest.mark.parametrize(("truncation", "side"), [("left", "right"), ("right", "left")])
def test_triton_lays_out_pairs_of_bytes_as_the_definition_does(case, truncation, side):
    rows = [row[:20] for row in drawn_rows(case, 12)]
    pair = [tp.Ragged.from_texts(texts) for texts in [rows, rows[::-1]]]
    options = {"max_length": 9, "padding": "max_length", "truncation": truncation, "padding_side": side}
    options |= {"return_offsets": True, "return_token_type_ids": True, "return_special_tokens_mask": True}
    with tp.engine("torch"):
        expected = case.tok(*pair, **options)
    batch = on_triton(case.tok, *(text.to(DEVICE) for text in pair), **options)
    assert_equal(batch, expected)
    assert all(tensor.is_contiguous() and tensor.device.type == DEVICE for tensor in batch.values())


@pytest.mark.full
@needs_triton
def test_triton_takes_empty_input(case):
    assert on_triton(case.tok, [])["input_ids"].shape == (0, 0)
    fixed = on_triton(case.tok, tp.Ragged.from_texts([]), max_length=5, padding="max_length")
    assert fixed["input_ids"].shape == (0, 5)
    assert on_triton(case.tok, ["", ""])["input_ids"].tolist() == [case.row("")] * 2


def test_bytes_give_what_strings_give(case, engine):
    text, expected = tp.Ragged.from_texts(case.sample), lists(case.tok(case.sample))
    assert lists(case.tok(text)) == expected
    assert lists(case.tok.forward_bytes(text.values, text.offsets)) == expected
    assert lists(case.scripted.forward_bytes(text.values, text.offsets.int())) == expected


def test_empty_input_is_not_bad_input(case):
    assert on_every_route(case, [])["input_ids"].shape == (0, 0)
    assert on_every_route(case, [], max_length=5, padding="max_length")["input_ids"].shape == (0, 5)
    assert on_every_route(case, [""], return_offsets=True)["input_ids"].tolist() == [case.row("")]
    assert lists(case.tok("")) == lists(case.tok([""]))
    assert case.tok.decode([]) == ""
    assert case.tok.decode_batch([]) == []


@pytest.mark.full
def test_pathological_repeats(case):
    rows = [unit * 700 for unit in REPEATED]
    assert on_every_route(case, rows)["input_ids"].tolist() == oracles.pad(list(map(case.row, rows)), case.tok.pad_id)


def test_scripted_decoding_equals_eager(case):
    batch = case.tok(case.sample)
    for skip in [False, True]:
        expected = [case.tok.decode(case.tok.encode(row), skip) for row in case.sample]
        for tok in [case.tok, case.scripted]:
            assert tok.decode_batch(batch["input_ids"], batch["attention_mask"].sum(1), skip) == expected
    assert case.scripted.decode(case.tok.encode(case.sample[0])) == case.tok.decode(case.tok.encode(case.sample[0]))


@pytest.mark.filterwarnings("ignore:tokenizer.json cannot express")
def test_every_copy_keeps_ids_and_options(case, tmp_path):
    tok = case.make(max_length=9, padding_side="left", dtype=torch.int32)
    tok.save_pretrained(tmp_path)
    state = io.BytesIO()
    torch.save(tok.state_dict(), state)
    restored = case.make()
    restored.load_state_dict(torch.load(io.BytesIO(state.getvalue()), weights_only=True))
    for other in [
        tp.from_pretrained(tmp_path),
        pickle.loads(pickle.dumps(tok)),
        copy.deepcopy(tok).half(),
        restored,
    ]:
        assert (type(other), repr(other), other.vocab) == (type(tok), repr(tok), tok.vocab)
        assert lists(other(case.sample)) == lists(tok(case.sample))
        assert other(case.sample)["input_ids"].dtype == torch.int32


@pytest.mark.full
def test_a_scripted_file_needs_only_torch(case, tmp_path):
    # Every case's file is run in test_where_it_runs.py, in a process without tokenpipe.
    case.scripted.save(str(tmp_path / "tok.pt"))
    assert_only_stock_operations(tmp_path / "tok.pt")


def test_batches_share_no_memory(case, engine):
    first = case.tok(case.sample)
    expected = lists(first)
    for tensor in case.tok(case.sample[::-1]).values():
        tensor.zero_()
    assert lists(first) == expected


def test_threads_change_nothing(case, three_threads):
    rows = case.sample * (600_000 // sum(map(len, case.sample)))
    expected = case.tok(case.sample)["input_ids"].repeat(len(rows) // len(case.sample), 1)
    with ThreadPoolExecutor(3) as pool:
        assert all(torch.equal(batch["input_ids"], expected) for batch in pool.map(case.tok, [rows] * 3))


def test_outputs_follow_the_module(case):
    assert all(tensor.is_meta for tensor in case.make().to("meta")(case.sample).values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_on_cuda(case):
    tok, expected = case.make().to("cuda"), lists(case.tok(case.sample))
    batches = [
        tok(case.sample),
        tok(tp.Ragged.from_texts(case.sample).to("cuda")),
        torch.jit.script(tok)(case.sample),
    ]
    for batch in batches:
        assert all(tensor.is_cuda for tensor in batch.values())
        assert lists(batch) == expected
