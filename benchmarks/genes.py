"""Ranking cells against a NumPy argsort for each: in memory, and from an .h5ad file with its peak memory."""

import re
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice, pairwise
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch.utils.data import DataLoader

import tokenpipe as tp
from benchmarks.harness import ROUNDS, Batch, Table, cores

GENES = [f"ENSG{number:011}" for number in range(25_000)]
MEDIANS = np.random.default_rng(0).lognormal(1, 0.5, len(GENES)).astype(np.float32)
FIRST_ID, BATCH_SIZE, MAX_LENGTH = 2, 256, 2048


def random_cells(count: int, fewest: int, most: int, seed: int) -> sparse.csr_matrix:
    random = np.random.default_rng(seed)
    rows = [np.sort(random.choice(len(GENES), size, replace=False)) for size in random.integers(fewest, most, count)]
    offsets = np.cumsum([0, *map(len, rows)])
    counts = random.geometric(0.4, offsets[-1]).astype(np.float32)
    return sparse.csr_matrix((counts, np.concatenate(rows), offsets), (count, len(GENES)))


def with_tokenpipe(max_length: int | None) -> Callable[[Any], Batch]:
    tok = tp.GeneTokenizer(["<pad>", "<mask>", *GENES], medians=dict(zip(GENES, MEDIANS.tolist(), strict=True)))
    return tok.for_genes(GENES, max_length=max_length)


def with_argsort(matrix: sparse.csr_matrix, max_length: int | None, kind: Any = None) -> Batch:
    """It checks nothing. A stable sort settles ties as we do, but the default one is much quicker."""
    lengths = np.diff(matrix.indptr).clip(max=max_length)
    ids = np.zeros((len(lengths), lengths.max()), np.int64)
    for row, (start, end) in enumerate(pairwise(matrix.indptr)):
        columns = matrix.indices[start:end]
        order = np.argsort(-matrix.data[start:end] / MEDIANS[columns], kind=kind)[:max_length]
        ids[row, : len(order)] = columns[order] + FIRST_ID
    return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(ids != 0)}


def race(runs: dict[str, Callable[..., Batch]], work: Sequence[Any], amount: float) -> dict[str, list[float]]:
    """Each contestant's `amount` a second in each round, after checking that they agree."""
    for item in work:
        run, peer = runs.values()
        ours, theirs = run(item), peer(item, kind="stable")
        if not all(torch.equal(ours[key], theirs[key]) for key in theirs):
            raise AssertionError(f"{' and '.join(runs)} differ")
    speeds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            start = perf_counter()
            for item in work:
                run(item)
            speeds[name].append(amount / (perf_counter() - start))
    return speeds


def in_memory() -> None:
    matrices = [random_cells(BATCH_SIZE, 1000, 4001, seed) for seed in range(8)]
    table = Table("256 cells of 1,000 to 4,000 genes, from CSR to a padded batch", "M counts/s")
    for max_length in [None, MAX_LENGTH]:
        runs = {"tokenpipe": with_tokenpipe(max_length), "NumPy argsort": partial(with_argsort, max_length=max_length)}
        table.row(f"max_length={max_length}", race(runs, matrices, sum(matrix.nnz for matrix in matrices) / 1e6))


def write_file(path: Path, count: int) -> None:
    block = random_cells(2000, 500, 1501, 0)
    obs, var = pd.DataFrame(index=list(map(str, range(count)))), pd.DataFrame(index=GENES)
    anndata.AnnData(obs=obs, var=var).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        anndata.io.write_elem(file, "X", block)
        for _ in range(count // block.shape[0] - 1):
            anndata.io.sparse_dataset(file["X"]).append(block)


def from_file(path: Path) -> None:
    dataset, cells, backed = tp.CellDataset(path), with_tokenpipe(MAX_LENGTH), anndata.read_h5ad(path, backed="r").X
    runs = {
        "tokenpipe": lambda indices: cells(dataset.__getitems__(indices)),
        "anndata backed, NumPy argsort": lambda indices, kind=None: with_argsort(backed[indices], MAX_LENGTH, kind),
    }
    table, count = Table(f"From a file of {len(dataset):,} cells of 500 to 1,500 genes", "k cells/s"), 24 * BATCH_SIZE
    shuffled = np.random.default_rng(0).permutation(len(dataset))
    for label, order in [("in order", np.arange(count)), ("shuffled", shuffled[:count])]:
        table.row(label, race(runs, list(order.reshape(-1, BATCH_SIZE)), count / 1e3))


def compressed(count: int = 40_000) -> None:
    """Whole epochs, from the file to ranked batches. `shuffle=True` is timed on its first batches only."""
    block = random_cells(2000, 500, 1501, 0)
    adata = anndata.AnnData(sparse.vstack([block] * (count // 2000), "csr"), var=pd.DataFrame(index=GENES))
    cells, table = with_tokenpipe(MAX_LENGTH), Table(f"Shuffling {count:,} cells of a compressed file", "k cells/s")
    with cores(1), TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", tp.TokenpipeWarning)  # about shuffle=True
        adata.write_h5ad(Path(folder, "cells.h5ad"), compression="gzip")
        adata.write_zarr(Path(folder, "cells.zarr"))
        for path in sorted(Path(folder).iterdir()):
            dataset = tp.CellDataset(path)
            stream = tp.TextStream(dataset, cells, BATCH_SIZE, shuffle_buffer=16384, seed=0)
            at_random = DataLoader(dataset, BATCH_SIZE, shuffle=True, collate_fn=cells)
            ways: dict[str, Callable[[], Any]] = {
                "shuffled by blocks": partial(DataLoader, stream, None),
                "in order": partial(DataLoader, dataset, BATCH_SIZE, collate_fn=cells),
                "in order by blocks": partial(DataLoader, tp.TextStream(dataset, cells, BATCH_SIZE), None),
                "shuffle=True": partial(islice, at_random, 8),
            }
            for name, batches in ways.items():
                seen = []
                for batch in batches():
                    seen.append(batch["cell_index"].numpy())
                    if not torch.equal(batch["input_ids"], cells(adata.X[seen[-1]])["input_ids"]):
                        raise AssertionError(f"{name} gives other ids than the matrix in memory")
                if name != "shuffle=True" and not np.array_equal(np.sort(np.concatenate(seen)), np.arange(count)):
                    raise AssertionError(f"{name} does not give each cell once")
            speeds: dict[str, list[float]] = {name: [] for name in ways}
            for _ in range(3):
                for name, batches in ways.items():
                    start = perf_counter()
                    speeds[name].append(
                        sum(len(batch["input_ids"]) for batch in batches()) / 1e3 / (perf_counter() - start)
                    )
            table.row(path.suffix, speeds)


def epoch(path: Path) -> tuple[float, float]:
    """The cells a second of a whole shuffled pass, and this process's peak memory in MB."""
    dataset, cells = tp.CellDataset(path), with_tokenpipe(MAX_LENGTH)
    cells([dataset[0]])
    start = perf_counter()
    count = sum(len(batch["input_ids"]) for batch in DataLoader(dataset, BATCH_SIZE, shuffle=True, collate_fn=cells))
    # Not getrusage, whose peak is inherited from the parent.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return count / (perf_counter() - start), int(kilobytes) / 1e3


def main() -> None:
    with cores(1), TemporaryDirectory() as folder:
        in_memory()
        paths = {count: Path(folder, f"{count}.h5ad") for count in [20_000, 200_000]}
        for count, path in paths.items():
            write_file(path, count)
        from_file(paths[200_000])
        print("\n### A shuffled epoch in a new process\n")
        print("| cells | file, MB | cells/s | peak memory, MB |\n| ---: | ---: | ---: | ---: |")
        for count, path in paths.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                speed, peak = process.submit(epoch, path).result()
            print(f"| {count:,} | {path.stat().st_size / 1e6:,.0f} | {speed:,.0f} | {peak:.0f} |", flush=True)
    compressed()
