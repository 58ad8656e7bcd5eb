"""Devices other than the CPU. PyTorch's lazy device stands in for an accelerator, since its tensors hold values."""

import os

import numpy as np
import pytest
import torch
from engines import assert_equal, moved, needs_gpu, needs_triton
from torch._lazy import metrics, ts_backend
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import tokenpipe as tp
from tokenpipe.inputs.kinds import Column
from tokenpipe.inputs.texts import on_one_device

LINES = ["the cat sat", "a dog"]
TOK = tp.CharTokenizer.fit(LINES)
TEXT = tp.Ragged.from_texts(LINES)


@pytest.fixture(scope="session")
def lazy():
    ts_backend.init()
    return torch.device("lazy")


@pytest.mark.parametrize("call", ["strings", "bytes", "scripted strings", "scripted bytes", "scripted decode"])
def test_on_a_device_other_than_cuda_the_cpu_does_the_work(call, lazy):
    tok = moved(TOK, lazy)
    tok = torch.jit.script(tok) if "scripted" in call else tok
    text, expected = TEXT.to(lazy), TOK(LINES)
    metrics.reset()
    if "decode" in call:
        assert tok.decode_batch(expected["input_ids"].to(lazy), None, True) == LINES
    else:
        batch = tok(LINES) if "strings" in call else tok.forward_bytes(text.values, text.offsets)
        assert {tensor.device.type for tensor in batch.values()} == {"lazy"}
        assert_equal({name: tensor.cpu() for name, tensor in batch.items()}, expected)
    assert not [name for name in metrics.counter_names() if "scatter" in name or "gather" in name]


@pytest.mark.parametrize("scripted", [False, True])
def test_on_a_device_other_than_cuda_the_cpu_ranks_cells(scripted, lazy):
    cells = tp.GeneTokenizer.fit([["A", "B", "C"]]).for_genes(["A", "B", "C"], expression="normalized")
    counts = torch.tensor([[1.0, 0, 3], [0, 2, 0]])
    csr = [torch.tensor(part).to(lazy) for part in [[0, 2, 3], [0, 2, 1], [1.0, 3, 2]]]
    there = torch.jit.script(moved(cells, lazy)) if scripted else moved(cells, lazy)
    metrics.reset()
    for batch in [there(counts.to(lazy)), there.forward_csr(*csr)]:
        assert {tensor.device.type for tensor in batch.values()} == {"lazy"}
        assert_equal({name: tensor.cpu() for name, tensor in batch.items()}, cells(counts))
    assert not [name for name in metrics.counter_names() if "scatter" in name or "gather" in name or "nonzero" in name]


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")
def test_float64_fields_go_to_mps_as_float32():
    batch = moved(tp.CausalLM(TOK, keep="weight"), "mps")([{"text": "a", "weight": np.float64(0.5)}])
    assert (batch["weight"].dtype, batch["weight"].tolist()) == (torch.float32, [0.5])


def test_the_two_sides_of_pairs_are_read_on_one_device(lazy):
    there, ids = TEXT.to(lazy), TOK.encode_batch(LINES).to(lazy)
    for sides in [(there, LINES), (LINES, there), (there, TEXT), (there, ids)]:
        assert all(side.rows is LINES or side.rows.values.is_cpu for side in on_one_device(*map(Column, sides)))
    assert [side.rows for side in on_one_device(Column(there), Column(there))] == [there, there]
    assert_equal(tp.CausalLM(TOK)(there, LINES), tp.CausalLM(TOK)(LINES, LINES))


@needs_gpu
@pytest.mark.parametrize("make", [lambda tok: tok, tp.CausalLM, tp.Seq2Seq])
def test_pairs_of_bytes_on_cuda_and_strings(make):
    assert_equal(moved(make(TOK), "cuda")(TEXT.to("cuda"), LINES), make(TOK)(LINES, LINES))


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
def test_a_loader_that_pins_gets_batches_from_the_cpu(kind, monkeypatch):
    pairs = moved(tp.EdgePairs(TOK), "cuda" if torch.cuda.is_available() else "meta")
    batches = iter(kind(LINES, collate_fn=pairs, pin_memory=torch.cuda.is_available()))
    if not torch.cuda.is_available():  # then a loader declines to pin, and no memory can be pinned
        batches._pin_memory, batches._pin_memory_device = True, None
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *device: tensor)
    with pytest.warns(UserWarning, match="pin_memory=True") as caught:
        assert [next(batches)["targets"].is_cpu for _ in LINES] == [True, True]
    assert sum("pin_memory=True" in str(warning.message) for warning in caught) == 1
    assert not next(iter(kind(LINES, collate_fn=pairs)))["targets"].is_cpu


@needs_triton
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_does_not_inherit_the_triton_engine():
    def collate(rows):
        return tp.engines.choice.forced_engine(), TOK(rows)

    with tp.engine("triton"):
        (found,) = DataLoader(LINES, 2, collate_fn=collate, num_workers=1, multiprocessing_context="fork")
        assert tp.engines.choice.forced_engine() == "triton"
    assert found[0] is None
    assert_equal(found[1], TOK(LINES))


@pytest.mark.skipif(torch.__version__ < "2.8", reason="needs the tag")
def test_the_compiled_operator_stays_out_of_cuda_graphs():
    from tokenpipe.tokenizers.adapters import compiled  # noqa: F401 (it registers the operator)

    assert torch.Tag.cudagraph_unsafe in torch.ops.tokenpipe.batch.default.tags


def test_labels_kept_fields_and_lengths_ignore_the_default_device(tmp_path):
    tok, rows = tp.WordTokenizer.fit(["a b"]), [{"text": "a b", "label": 1, "weight": 0.5}]
    (tmp_path / "a.txt").write_text("a b")
    tp.encode_files(tok, tmp_path / "a.txt", tmp_path / "tokens")
    collator, windows = (
        tp.Classification(tok, classes=2, keep=["weight"]),
        tp.TokenDataset(tmp_path / "tokens", length=1),
    )
    with torch.device("meta"):
        batch, lengths = collator(rows), windows.lengths()
    torch.testing.assert_close(batch, collator(rows))
    assert lengths.tolist() == [1, 1]
