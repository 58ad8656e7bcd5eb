"""Ranks that share a seed make different random draws."""

import json
import pickle
import sys

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

import tokenpipe as tp

NAMES = [f"G{number}" for number in range(40)]
WORDS, GENES = tp.WordTokenizer.fit(NAMES, mask_token="<MASK>"), tp.GeneTokenizer.fit([NAMES])
CHARACTERS = tp.CharTokenizer.fit(["ab"])
TEXTS, COUNTS = [" ".join(NAMES)] * 2, torch.ones(2, 40)
DRAWERS = {
    "masks": (lambda **rank: tp.MaskedLM(WORDS, **rank), [TEXTS]),
    "blanks": (lambda **rank: tp.CTC(CHARACTERS, range(1, 20), **rank), [["a"], ["b"]]),
    "genes": (lambda **rank: GENES.for_genes(NAMES, sample_genes="always", max_length=9, **rank), [COUNTS]),
    "ties": (lambda **rank: GENES.for_genes(NAMES, spread_ties="always", expression="bins", **rank), [COUNTS]),
    "masked cells": (lambda **rank: tp.MaskedLM(GENES.for_genes(NAMES), **rank), [COUNTS]),
    "masks of cells with a rank": (lambda **rank: tp.MaskedLM(GENES.for_genes(NAMES, **rank)), [COUNTS]),
}


def draws(module, arguments):
    torch.manual_seed(0)
    return [{name: tensor.tolist() for name, tensor in module(*arguments).items()} for _ in range(4)]


@pytest.mark.parametrize("name", DRAWERS)
def test_each_rank_has_its_own_draws_and_the_generators_stay_in_step(name):
    make, arguments = DRAWERS[name]
    found = [(draws(make(rank=rank), arguments), torch.get_rng_state()) for rank in range(3)]
    assert len({str(batches) for batches, _ in found}) == 3
    assert all(torch.equal(state, found[0][1]) for _, state in found)
    assert draws(make(), arguments) == found[0][0]
    assert draws(pickle.loads(pickle.dumps(make(rank=1))), arguments) == found[1][0]
    assert draws(make(rank=1).eval(), arguments) == draws(make().eval(), arguments)


@pytest.mark.parametrize("rank", [0, 1])
def test_every_rank_draws_from_the_same_distribution(rank):
    torch.manual_seed(0)
    collator = tp.CTC(CHARACTERS, {1: 1, 2: 3, 3: 0}, rank=rank)
    lengths = [int(collator(["a"], ["a"])["input_lengths"]) for _ in range(400)]
    assert (set(lengths), lengths.count(5)) == ({5, 7}, pytest.approx(100, abs=30))
    chosen = tp.MaskedLM(WORDS, rank=rank)(TEXTS * 200)["labels"] != -100
    assert chosen.float().mean() == pytest.approx(0.15, abs=0.01)


def routes(collator, contexts):
    """The draws of a collator, however it is run."""

    def loaded(context):
        torch.manual_seed(0)
        loader = DataLoader(TEXTS, 2, collate_fn=collator, num_workers=1, multiprocessing_context=context)
        return [batch["labels"].tolist() for batch in loader]

    return [draws(collator, [TEXTS]), draws(torch.jit.script(collator), [TEXTS]), *map(loaded, contexts)]


def streamed():
    return [
        batch["labels"].tolist() for batch in tp.TextStream(TEXTS, tp.MaskedLM(WORDS), 1, seed=0, uneven_ranks=True)
    ]


def run_rank(rank, folder):
    collator = tp.MaskedLM(WORDS)  # before there is a group, as under Trainer and Lightning
    dist.init_process_group("gloo", store=dist.FileStore(str(folder / "store"), 2), rank=rank, world_size=2)
    report = routes(collator, ["fork", "spawn"] if rank else []), streamed()
    (folder / f"{rank}.json").write_text(json.dumps(report))
    (folder / f"{rank}.pkl").write_bytes(pickle.dumps(collator))
    dist.barrier()
    dist.destroy_process_group()


@pytest.mark.full
def test_the_rank_is_that_of_the_process_group_in_workers_and_torchscript_too(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(run_rank, [tmp_path], nprocs=2)
    for rank in range(2):
        found, from_stream = json.loads((tmp_path / f"{rank}.json").read_text())
        assert found == routes(tp.MaskedLM(WORDS, rank=rank), ["fork", "fork"] if rank else [])
        # A stream seeds each batch for its rank already, and a saved state counts on those masks.
        stream = tp.TextStream(TEXTS, tp.MaskedLM(WORDS), 1, seed=0, rank=rank, world_size=2, uneven_ranks=True)
        assert from_stream == [batch["labels"].tolist() for batch in stream]
    # Any rank may load a checkpoint, so it keeps none.
    assert draws(pickle.loads((tmp_path / "1.pkl").read_bytes()), [TEXTS]) == draws(tp.MaskedLM(WORDS), [TEXTS])
