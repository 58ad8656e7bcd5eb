"""What only a GPU can show about the Triton engine: waits, graphs, streams, devices and assertions."""

import pytest
import torch
from engines import assert_equal, moved, needs_gpu, needs_triton, needs_two_gpus
from families import CORPUS, TRITON_CASES
from torch.utils.data import DataLoader

import tokenpipe as tp
from tokenpipe.core.transfer import upload

pytestmark = [needs_gpu, needs_triton]

FIXED = {"max_length": 16, "padding": "max_length"}
PAIRS = tp.EdgePairs(tp.WordTokenizer.fit(CORPUS), **FIXED)
DEVICES = ["cuda:0", pytest.param("cuda:1", marks=needs_two_gpus)]
every_case = pytest.mark.parametrize("case", TRITON_CASES, ids=lambda case: case.name)


def keep_busy(device):
    """Puts the current stream of the device some milliseconds behind the host."""
    return torch.eye(4096, device=device).matrix_power(8)


@every_case
def test_a_fixed_width_passes_the_sync_debug_mode(case):
    tok, text = moved(case.tok), tp.Ragged.from_texts(case.sample).to("cuda")
    with tp.engine("triton"):
        tok(text, **FIXED)  # copies the tables
        torch.cuda.set_sync_debug_mode("error")
        try:
            batch = tok(text, **FIXED)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert_equal(batch, case.tok(case.sample, **FIXED))


@every_case
def test_a_captured_graph_tokenizes_new_text(case):
    tok, text, graph = moved(case.tok), tp.Ragged.from_texts(case.sample).to("cuda"), torch.cuda.CUDAGraph()
    with tp.engine("triton"):
        tok(text, **FIXED)
        with torch.cuda.graph(graph):
            batch = tok(text, **FIXED)
    one_long_row = ["".join(case.sample)] + [""] * (len(case.sample) - 1)
    for rows in [case.sample[::-1], one_long_row, case.sample]:
        new = tp.Ragged.from_texts(rows)
        text.values.copy_(new.values)
        text.offsets.copy_(new.offsets)
        graph.replay()
        assert_equal(batch, case.tok(rows, **FIXED))


@pytest.mark.parametrize("rows", [[], [""], ["abc", "é"]])
def test_bytes_and_offsets_travel_in_one_block(rows):
    text = tp.Ragged.from_texts(rows)
    arrived = upload(text, torch.device("cuda"))
    assert arrived.values.is_cuda
    assert arrived.values.untyped_storage().data_ptr() == arrived.offsets.untyped_storage().data_ptr()
    assert arrived.tolist() == text.tolist()


@pytest.mark.parametrize("device", DEVICES)
def test_kernels_follow_the_current_stream_of_their_device(device):
    """On any other stream, they would read the blanks."""
    pairs, source = moved(PAIRS, device), tp.Ragged.from_texts(CORPUS).to(device)
    text, stream = tp.Ragged(torch.full_like(source.values, ord(" ")), source.offsets), torch.cuda.Stream(device)
    with tp.engine("triton"):
        pairs(text)
        torch.cuda.synchronize(device)
        with torch.cuda.stream(stream), torch.cuda.device(0):
            keep_busy(device)
            text.values.copy_(source.values)
            batch = pairs(text)
    stream.synchronize()
    assert batch["targets"].device == torch.device(device)
    assert_equal(batch, PAIRS(CORPUS))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("padding", ["max_length", "longest"])
def test_batches_born_on_the_side_stream_outlive_a_slow_model(device, padding):
    rows = [" ".join(CORPUS[0].split()[number % 7 :]) for number in range(300)]
    pairs, seen = tp.EdgePairs(PAIRS.tokenizer, max_length=16, padding=padding), []
    loader = DataLoader(rows, 10, collate_fn=tp.Ragged.from_texts)
    with tp.engine("triton"):
        for batch in tp.DeviceLoader(loader, device, transform=moved(pairs, device)):
            keep_busy(device)
            seen.append({name: tensor.clone() for name, tensor in batch.items()})
    assert_equal(seen, list(DataLoader(rows, 10, collate_fn=pairs)))
    assert seen[0]["targets"].device == torch.device(device)
    assert torch.cuda.current_device() == 0


def test_bad_offsets_end_in_an_assertion_and_not_in_a_stray_read(python):
    program = """
        import os, pytest, torch, tokenpipe as tp

        tok, text = tp.WordTokenizer(["<pad>", "a"]).cuda(), tp.Ragged.from_texts(["a", "a a"]).to("cuda")
        with tp.engine("triton"):
            tok(text, max_length=4, padding="max_length")
            text.offsets[1] = 1 << 40
            with pytest.raises(RuntimeError, match="device-side assert"):
                tok(text, max_length=4, padding="max_length")
                torch.cuda.synchronize()
        os._exit(0)  # CUDA is no longer fit to clean up
    """
    python(program)
