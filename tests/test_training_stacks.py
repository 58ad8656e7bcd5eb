"""Collators inside the real datapipes, torchdata.nodes, DDP and Trainer."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
import torch
import transformers
from models import LINES, WORDS, language_model
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper
from torchdata import nodes

import tokenpipe as tp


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
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    done = subprocess.run(
        [*command, f"--master-port={port}", Path(__file__).with_name("two_ranks.py")],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    ranks = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]
    assert [line for rank in ranks for batch in rank["joined"] for line in batch] == lines
    assert [(len(rank["joined"]), len(rank["even"]), len(rank["sampled"])) for rank in ranks] == [(6, 5, 2), (2, 5, 2)]
    assert sorted(row for rank in ranks for batch in rank["sampled"] for row in batch) == list(range(9))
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
