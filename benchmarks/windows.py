"""Windows of a plain FASTA file in random order, against htslib."""

import gzip
import random
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import pysam

import tokenpipe as tp
from benchmarks import corpora
from benchmarks.harness import ROUNDS, Table, cores


def race(path: Path, length: int, count: int) -> dict[str, list[float]]:
    """The peer is given each window's place, which `GenomeWindows` has to work out."""
    windows, peer = tp.GenomeWindows(path, length, stride=1), pysam.FastaFile(str(path))
    speeds: dict[str, list[float]] = {"tokenpipe": [], "pysam": []}
    for seed in range(ROUNDS):
        indices = random.Random(seed).sample(range(len(windows)), count)
        places = list(map(windows.coordinates, indices))
        assert all(windows[index] == peer.fetch(*place) for index, place in zip(indices, places, strict=True))
        start = perf_counter()
        for index in indices:
            windows[index]
        between = perf_counter()
        for place in places:
            peer.fetch(*place)
        for name, seconds in zip(speeds, [between - start, perf_counter() - between], strict=True):
            speeds[name].append(length * count / seconds / 1e6)
    return speeds


def main() -> None:
    packed, table = corpora.path("dna/GCF_001457455.1_NCTC11397_genomic.fna.gz"), Table("Windows of a FASTA file")
    with TemporaryDirectory() as folder, cores(1):
        (path := Path(folder, "genome.fa")).write_bytes(gzip.decompress(packed.read_bytes()))
        for length, count in [(1000, 50_000), (131_072, 2000)]:
            table.row(f"{length:,} bases", race(path, length, count))
