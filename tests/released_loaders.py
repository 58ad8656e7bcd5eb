"""The loaders, datasets and readers that are saved with a release, and the results that must never change.

Run as a program with a release on the path, it writes that release's fixtures:

    python tests/released_loaders.py tests/released/COMMIT-data
"""

import gzip
import json
import os
import pickle
import sys
import warnings
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

import tokenpipe as tp

LINES = [" ".join(f"w{number}" for _ in range(1 + number % 4)) for number in range(40)]
FILES = {
    "a.txt": "\n".join(LINES[:25]),
    "b.txt": "\n".join(LINES[25:]),
    "table.csv": "label,text\nyes,a cat\nno,the dog\n",
    "genome.fa": ">chr1\nAACCGGTTAC\nGTAACGTTGA\n>chr2\nNNNAACGT\n",
    "sites.bed": "chr1\t4\t12\ts1\topen\t-\nchr2\t0\t8\ts2\tclosed\t+\n",
}


def loaders():
    """Each has epochs and a state. The files are in the current folder."""
    tok, files = tp.from_pretrained("tokenizer"), ["a.txt", "b.txt"]
    packer = tp.EdgePairs(tok, pack="best_fit", max_length=6)
    mixture = tp.Mixture([files, ["x", "y", "z"]], [3, 1])
    lengths, ragged = [1 + number % 7 for number in range(40)], tok.encode_batch(LINES, add_special_tokens=False)
    return {
        "stream": tp.TextStream(files, list, 3, shuffle_buffer=5, seed=1),
        "stream_of_steps": tp.TextStream(
            LINES, list, 2, shuffle_buffer=5, seed=2, steps_per_epoch=6, rank=1, world_size=2
        ),
        "packed_stream": tp.TextStream(files, packer, 2, shuffle_buffer=5, seed=3, steps_per_epoch=5),
        "mixed_stream": tp.TextStream(mixture, list, 4, shuffle_buffer=5, seed=4),
        "stream_of_tokens": tp.TextStream(tp.TokenDataset("tokens"), list, 4, shuffle_buffer=5, seed=5),
        "sampler": tp.TokenBudgetSampler(lengths, 14, seed=6, rank=1, world_size=2),
        "ordered_sampler": tp.TokenBudgetSampler(lengths, 14, shuffle=False),
        "contiguous": tp.ContiguousBatches(tp.TokenDataset("tokens"), 2, 5, tok.eos_id, shuffle=True, seed=7),
        "contiguous_rows": tp.ContiguousBatches(ragged, 2, 4, 0, rank=1, world_size=2),
    }


def datasets():
    return {
        "texts": tp.read_texts("table.csv", "text"),
        "paragraphs": tp.read_texts("b.txt", document="paragraph", encoding="latin-1"),
        "rows": tp.read_rows("table.csv", {"y": "label"}),
        "sequences": tp.read_sequences("genome.fa"),
        "documents": tp.TokenDataset("tokens"),
        "token_windows": tp.TokenDataset("tokens", length=16),
        "genome": tp.GenomeWindows("genome.fa", 4, 3, max_n=0.5),
        "sites": tp.GenomeWindows("genome.fa", 6, bed="sites.bed", anchor="center", columns={"label": 4}),
        "cells": tp.CellDataset("cells.h5ad", obs=["kind"]),
        "unseparated": tp.ContiguousBatches(tp.TokenDataset("tokens"), 2, 8),
    }


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def epochs_of(source, count=2):
    return [plain(list(source)) for _ in range(count)]


def stateful(source, workers):
    if isinstance(source, tp.TokenBudgetSampler):
        return StatefulDataLoader(range(40), batch_sampler=source, collate_fn=list, num_workers=workers)
    return StatefulDataLoader(source, batch_size=None, num_workers=workers)


def write_inputs():
    import anndata
    import pandas as pd

    for name, text in FILES.items():
        Path(name).write_text(text)
    tp.WordTokenizer.fit(LINES).save_pretrained("tokenizer")
    tp.encode_files(tp.from_pretrained("tokenizer"), ["a.txt", "b.txt"], "tokens", shard_bytes=300)
    obs, var = pd.DataFrame({"kind": ["T", "B"]}, index=["c0", "c1"]), pd.DataFrame(index=["TP53", "ACTB", "CD4"])
    anndata.AnnData(np.array([[1, 0, 3], [0, 2, 0]], np.float32), obs, var).write_h5ad("cells.h5ad")


def write():
    write_inputs()
    results, pickles, states = {}, {}, {}
    for name, source in (loaders() | datasets()).items():
        list(source)  # so that a loader is pickled at its second epoch
        pickles[name], results[name] = pickle.dumps(source), epochs_of(source)
    for workers in 0, 2:
        for name, source in loaders().items():
            loader = stateful(source, workers)
            list(loader)
            batches = iter(loader)
            list(islice(batches, 3))
            states[f"{name} {workers}"] = pickle.loads(pickle.dumps(loader.state_dict()))
            results[f"{name} {workers}"] = [plain(list(islice(batches, 99))), *epochs_of(loader, 1)]
    Path("pickles.pkl.gz").write_bytes(gzip.compress(pickle.dumps(pickles)))
    torch.save(states, "states.pt")
    lines = [f"{json.dumps(name)}: {json.dumps(result, separators=(',', ':'))}" for name, result in results.items()]
    Path("results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    # The paths of data files stay relative, so that the pickles open in any checkout.
    names = {*FILES, "tokens", "cells.h5ad"}
    absolute, abspath = Path.absolute, os.path.abspath
    with (
        patch.object(Path, "absolute", lambda path: path if str(path) in names else absolute(path)),
        patch.object(os.path, "abspath", lambda path: str(path) if str(path) in names else abspath(path)),
    ):
        write()
