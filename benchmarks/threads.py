"""GPT-2 on two cores. It runs in a process of its own, since the peers size their thread pools once."""

import os
import subprocess
import sys
from functools import partial

import torch

import tokenpipe as tp
from benchmarks import corpora, peers
from benchmarks.bpe import PAD
from benchmarks.harness import Table, cores, race


def main() -> None:
    environment = os.environ | {"RAYON_NUM_THREADS": "2", "TOKENIZERS_PARALLELISM": "true"}
    subprocess.run([sys.executable, "-m", __name__], env=environment, check=True)


def unpadded(path: str, threads: int) -> peers.Run:
    torch.set_num_threads(threads)
    encode = tp.from_pretrained(path).encode_batch
    return lambda rows: vars(encode(rows))


if __name__ == "__main__":
    path = corpora.tokenizer_file(corpora.GPT2)
    makers = {
        "tokenpipe": partial(tp.from_pretrained, path),
        "gigatoken": partial(peers.with_gigatoken, path, PAD, parallel=True),
        "gigatoken, one thread": partial(peers.with_gigatoken, path, PAD),
        "fastokens": partial(peers.with_fastokens, path, PAD),
        "snaptokens": partial(peers.with_snaptokens, path, PAD),
        "splintr": partial(peers.with_splintr, path, PAD),
        "tokie": partial(peers.with_tokie, path, PAD),
    }
    table = Table("BPE on two cores")
    with cores(2):
        for name, read in corpora.KINDS.items():
            table.race(name, makers, read(), 4096)
        table = Table("encode_batch in batches of 4,096")
        for name, read in corpora.KINDS.items():
            makers = {"two threads": partial(unpadded, path, 2), "one thread": partial(unpadded, path, 1)}
            table.row(name, race(makers, *read(), 4096))
