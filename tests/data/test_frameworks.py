"""Collators, samplers and streams in the real datapipes, torchdata.nodes, DDP, accelerate, Trainer and Lightning."""

import json
import os
import socket
import subprocess
import sys
import warnings

import datasets
import pytest
import stack_runs
import torch
import transformers
from locations import TESTS
from models import LINES, WORDS, language_model
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper
from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader

import tokenpipe as tp


def run_on_two_ranks(program, folder):
    """What each rank reported."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    done = subprocess.run(
        [*command, f"--master-port={port}", (TESTS / program)],
        cwd=folder,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2)]


def test_a_prepared_loader_does_not_batch_finished_batches_again():
    for stream in tp.TextStream(LINES, WORDS, 2), tp.ContiguousBatches(WORDS.encode_batch(LINES), 2, 2):
        with pytest.raises(ValueError, match="batch_size=None"):
            next(iter(stack_runs.make_accelerator().prepare(DataLoader(stream))))


def test_datapipes_shard_tokenize_and_collate():
    collator = tp.CausalLM(WORDS)
    texts = IterableWrapper(LINES).sharding_filter()
    for pipe in [texts.tokenize(WORDS).batch(3), texts.batch(3).tokenize(WORDS), texts.batch(3)]:
        batches = list(DataLoader(pipe.collate(collator), batch_size=None, num_workers=2))
        torch.testing.assert_close(batches, [collator(LINES[0::2]), collator(LINES[1::2])])


@pytest.mark.parametrize("method", ["thread", "process"])
def test_torchdata_nodes(method):
    collator = tp.MaskedLM(tp.CharTokenizer.fit(LINES)).eval()
    rows = nodes.Batcher(nodes.IterableWrapper(LINES), 3, drop_last=False)
    batches = list(nodes.Loader(nodes.ParallelMapper(rows, collator, num_workers=2, method=method)))
    torch.testing.assert_close(batches, [collator(LINES[:3]), collator(LINES[3:])])


@pytest.mark.full
def test_two_ranks_with_uneven_shards(tmp_path):
    lines = [f"line {number}" for number in range(14)]
    (tmp_path / "long.txt").write_text("\n".join(lines[:11]))
    (tmp_path / "short.txt").write_text("\n".join(lines[11:]))
    ranks = run_on_two_ranks("two_ranks.py", tmp_path)
    assert [line for rank in ranks for batch in rank["joined"] for line in batch] == lines
    assert [(len(rank["joined"]), len(rank["even"]), len(rank["sampled"])) for rank in ranks] == [(6, 5, 2), (2, 5, 2)]
    assert sorted(row for rank in ranks for batch in rank["sampled"] for row in batch) == list(range(9))
    assert torch.tensor([rank["windows"] for rank in ranks]).flatten().sort().values.tolist() == list(range(24))
    assert sorted(line for rank in ranks for line in rank["unpickled"][0]) == sorted(lines)
    assert ["split it by rank" in refusal for rank in ranks for refusal in rank["refusals"]] == [True, True]
    assert ranks[0]["weights"] == ranks[1]["weights"]
    assert ranks[0]["buffer_bytes"] == 0


def test_trainer_on_a_hugging_face_dataset(tmp_path):
    def train(**options):
        model = language_model("gpt2", WORDS.vocab_size)
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=20, learning_rate=0.02, report_to=[], save_strategy="no", use_cpu=True, **options
        )
        dataset = datasets.Dataset.from_dict({"text": LINES})
        transformers.Trainer(model, arguments, data_collator=tp.CausalLM(WORDS), train_dataset=dataset).train()
        return model.eval()

    batch = tp.CausalLM(WORDS)(LINES)
    assert train(remove_unused_columns=False)(**batch).loss < language_model("gpt2", WORDS.vocab_size)(**batch).loss / 2
    with pytest.raises(ValueError, match="remove_unused_columns=False"):
        tp.CausalLM(WORDS)([{}, {}])


@pytest.mark.full
def test_two_ranks_see_every_row_once_and_resume_in_each_stack(tmp_path):
    first, second = run_on_two_ranks("stack_runs.py", tmp_path)
    runs = [name for name in first if " " in name]
    assert len(runs) == 16
    for name in runs:
        for rank in first, second:
            unbroken = rank[name].pop("0")
            assert len(unbroken) == 9, name
            assert rank[name] == {done: unbroken[int(done) :] for done in rank[name]} != {}, name
            rank[name] = unbroken
        steps = [[*one, *other] for one, other in zip(first[name], second[name], strict=True)]
        epochs = [[row for step in steps[start : start + 3] for row in step] for start in (0, 3, 6)]
        if "sampler" in name:
            assert [sorted(epoch) for epoch in epochs] == [list(range(48))] * 3, name
            assert epochs[0] != epochs[1] != epochs[2], name
        else:
            assert len({row for epoch in epochs for row in epoch}) == 36, name

    for rank in first, second:
        assert "class StreamTrainer" in rank["Trainer"]
        for case in "stream", "stream in workers", "sharded stream":
            assert "num_processes=1, process_index=0" in rank["accelerate"][case]
        assert "dispatch_batches=False" in rank["accelerate"]["dispatched sampler"]
        assert "Leave out rank and world_size" in rank["accelerate"]["other ranks"]
        assert "even_batches=False" in rank["accelerate"]["even batches"]
    for case, rows in ("whole stream", [1, 2, 3, 4]), ("no repeats", [0, 1, 2]):
        assert sorted(row for rank in (first, second) for batch in rank["accelerate"][case] for row in batch) == rows


@pytest.mark.parametrize("kind", ["stream", "sampler"])
def test_a_prepared_loader_keeps_the_epoch_that_was_chosen(kind):
    def epochs(loader, count):
        return [[stack_runs.numbers_in(batch["input_ids"]) for batch in loader] for _ in range(count)]

    loader = stack_runs.make_loader(kind, 0)
    (loader.dataset if kind == "stream" else loader.batch_sampler).set_epoch(2)
    assert epochs(stack_runs.make_accelerator().prepare(loader), 2) == epochs(stack_runs.make_loader(kind, 0), 4)[2:]


@pytest.mark.parametrize("kind", ["stream", "sampler"])
def test_a_prepared_loader_that_was_left_early_goes_on_or_takes_the_epoch_that_is_set(kind):
    def first_of(loader):
        return stack_runs.numbers_in(next(iter(loader))["input_ids"])

    plain, prepared = (stack_runs.make_loader(kind, 0) for _ in range(2))
    prepared = stack_runs.make_accelerator().prepare(prepared)
    firsts = [first_of(prepared) for _ in range(3)]
    assert firsts[0] == first_of(plain)
    assert firsts[0] != firsts[1] != firsts[2] != firsts[0]
    prepared.set_epoch(0)
    assert first_of(prepared) == firsts[0]


@pytest.mark.full
def test_ranks_of_one_tensor_parallel_group_get_the_same_batches(tmp_path):
    first, second = run_on_two_ranks("tensor_parallel.py", tmp_path)
    assert first == second
    for framework in "accelerate", "Lightning":
        for kind in "stream", "stream in workers", "sampler", "contiguous":
            assert sorted(first[framework][kind]) == list(range(24)), (framework, kind)


def test_accelerate_in_one_process_leaves_a_given_share_alone():
    stream = tp.TextStream(["d1", "d2", "d3", "d4"], stack_runs.COLLATOR, 2, rank=1, world_size=2, uneven_ranks=True)
    (batch,) = stack_runs.make_accelerator().prepare(DataLoader(stream, batch_size=None))
    assert stack_runs.numbers_in(batch["input_ids"]) == [2, 4]


def test_a_stream_as_the_dataset_of_a_plain_trainer(tmp_path):
    def train(checkpoint=None, **options):
        trainer = stack_runs.make_trainer(tmp_path, train_dataset=stack_runs.make_stream(), **options)
        trainer.train(resume_from_checkpoint=checkpoint)
        return trainer.model.seen

    def first(batches):
        return batches[0]

    with pytest.raises(ValueError, match="class StreamTrainer"):
        train()
    with pytest.raises(ValueError, match="would batch again"):
        train(batch_size=8, data_collator=first)
    unbroken = train(data_collator=first)
    assert train(tmp_path / "checkpoint-7", data_collator=first) == unbroken[7:] != []


@pytest.mark.parametrize("steps", [None, 12])
def test_lightning_resumes_at_the_next_batch(tmp_path, steps):
    def fit(checkpoint=None):
        loader = StatefulDataLoader(stack_runs.make_stream(steps, batch_size=4), batch_size=None)
        return stack_runs.fit(loader, tmp_path, checkpoint and tmp_path / f"{checkpoint}.ckpt", max_epochs=2)

    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="tokenpipe")
        unbroken = fit()
        assert len(unbroken) == 24
        assert [fit("step5"), fit("step11"), fit("epoch12")] == [unbroken[5:], unbroken[11:], unbroken[12:]]


@pytest.mark.parametrize("limit", [{"max_epochs": 4}, {"max_steps": 12}], ids=str)
@pytest.mark.parametrize("steps", [None, 3])
def test_lightning_resumes_after_an_epochs_validation(tmp_path, steps, limit):
    def fit(checkpoint=None):
        loader = StatefulDataLoader(stack_runs.make_stream(steps, batch_size=16), batch_size=None)
        return stack_runs.fit(loader, tmp_path, checkpoint and tmp_path / f"{checkpoint}.ckpt", True, **limit)

    unbroken = fit()
    assert len(unbroken) == 12
    assert fit("validated6") == fit("epoch6") == unbroken[6:]


def test_lightning_reads_ahead_of_workers_that_have_no_length(tmp_path):
    loader = StatefulDataLoader(stack_runs.make_stream(None), batch_size=None, num_workers=1)
    with pytest.raises(ValueError, match=r"one batch ahead.*steps_per_epoch="):
        stack_runs.fit(loader, tmp_path, max_steps=1)


@pytest.mark.full
def test_a_packed_dataset_goes_into_each_trainer_on_two_ranks_and_resumes(tmp_path, cache):
    reports = run_on_two_ranks("packed_runs.py", tmp_path)
    for name in "with_trainer", "with_trl", "with_accelerate", "with_lightning":
        assert sorted(row for report in reports for row in report[name][0]) == sorted(reports[0]["rows"]), name
        for whole, resumed in (report[name] for report in reports):
            assert resumed == whole[4:], name
