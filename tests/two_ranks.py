"""Run by torchrun: trains on uneven shards, and writes down what each rank saw."""

import json
import pickle
from pathlib import Path

import datasets
import torch
import torch.distributed as dist
from datasets.distributed import split_dataset_by_node
from torch import nn
from torch.distributed.algorithms import Join
from torch.utils.data import DataLoader

import tokenpipe as tp


class Model(nn.Module):
    def __init__(self, tok):
        super().__init__()
        self.collator, self.logits = tp.EdgePairs(tok), nn.Embedding(tok.vocab_size, tok.vocab_size)

    def forward(self, texts):
        batch = self.collator(texts)
        return nn.functional.cross_entropy(self.logits(batch["input_ids"]).transpose(1, 2), batch["targets"])


def main():
    dist.init_process_group("gloo")
    files = sorted(Path().glob("*.txt"))
    tok = tp.WordTokenizer.fit(line for file in files for line in tp.read_texts(file))
    model = nn.parallel.DistributedDataParallel(Model(tok))
    optimizer = torch.optim.SGD(model.parameters(), 1.0)

    def epoch(stream, **options):
        seen = []
        for texts in DataLoader(stream, batch_size=None, **options):
            optimizer.zero_grad()
            model(texts).backward()
            optimizer.step()
            seen.append(texts)
        return seen

    with Join([model]):
        joined = epoch(tp.TextStream(files, list, 2, uneven_ranks=True), num_workers=1, multiprocessing_context="spawn")
    running = tp.ContiguousBatches(tp.Ragged(torch.arange(25), torch.tensor([0, 25])), 2, 3, shuffle=True)
    pickles = [pickle.dumps(tp.TextStream(files, list, 7, steps_per_epoch=1))]
    dist.broadcast_object_list(pickles)  # the first rank's
    split = split_dataset_by_node(datasets.Dataset.from_dict({"text": list("abcd")}), dist.get_rank(), 2)
    refusals = []
    for source in split, list("abcd")[dist.get_rank() :: 2], datasets.Dataset.from_dict({"text": list("abcd")}):
        try:
            tp.TextStream(source, list, 1, steps_per_epoch=2)
        except ValueError as error:
            refusals.append(str(error))
    report = {
        "refusals": refusals,
        "unpickled": epoch(pickle.loads(pickles[0])),
        "joined": joined,
        "even": epoch(tp.TextStream(files, list, 2, steps_per_epoch=5)),
        "sampled": list(tp.TokenBudgetSampler([2] * 9, 6)),
        "windows": [batch["input_ids"].tolist() for batch in DataLoader(running, batch_size=None, num_workers=1)],
        "buffer_bytes": sum(buffer.nbytes for buffer in model.buffers()),
        "weights": model.module.logits.weight.tolist(),
    }
    Path(f"rank{dist.get_rank()}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
