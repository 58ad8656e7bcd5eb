"""Race tokenizers on the same batches, and print how they compare.

Each round builds every contestant anew, warms it on one text, and times it on new string objects of
another. So no memo has seen the timed text, and no string has a cached hash or UTF-8 form. Contestants
take turns within a round, because a machine's speed drifts. Outputs are compared before any timing.
"""

import gc
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import torch

Batch = dict[str, torch.Tensor]
Maker = Callable[[], Callable[[Any], Batch]]
ROUNDS = int(os.environ.get("ROUNDS", 7))


@contextmanager
def cores(count: int) -> Iterator[None]:
    """Hold this thread, and those that it starts, to so many cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    torch.set_num_threads(count)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def batches(rows: Sequence[str], size: int) -> list[list[str]]:
    copies = [row.encode().decode() for row in rows]
    return [copies[start : start + size] for start in range(0, len(copies), size)]


def race(
    makers: dict[str, Maker],
    warm: Sequence[str],
    timed: Sequence[str],
    size: int,
    inputs: dict[str, Callable[[list[str]], Any]] | None = None,
    rounds: int = ROUNDS,
    compared: Callable[[Any], Batch] = dict,
    drops_peers: bool = False,
) -> dict[str, list[float]]:
    """Each contestant's MB/s in each round. With `drops_peers`, one that fails or differs is left out.

    Outside the timing, `inputs` converts batches for some, and `compared` takes what must agree from an output.
    """

    def prepared(name: str, rows: Sequence[str]) -> list[Any]:
        return list(map((inputs or {}).get(name, list), batches(rows, size)))

    def check(name: str) -> None:
        for ours, theirs in zip(expected, map(makers[name](), prepared(name, timed)), strict=True):
            for key, tensor in compared(theirs).items():
                if not (ours[key].dtype == tensor.dtype and torch.equal(ours[key], tensor)):
                    raise AssertionError(f"{name} and {first} differ in {key}")

    first, *others = makers
    expected = list(map(compared, map(makers[first](), prepared(first, timed))))
    speeds: dict[str, list[float]] = {first: []}
    for name in others:
        with suppress(*[Exception] * drops_peers):  # each library refuses a tokenizer in its own way
            check(name)
            speeds[name] = []
    expected.clear()

    megabytes = sum(len(row.encode()) for row in timed) / 1e6
    for _ in range(rounds):
        for name, taken in speeds.items():
            run, warming, work = makers[name](), prepared(name, warm), prepared(name, timed)
            gc.collect()
            for batch in warming:
                run(batch)
            start = perf_counter()
            for batch in work:
                run(batch)
            taken.append(megabytes / (perf_counter() - start))
    return speeds


def filling_speed(make: Maker, timed: Sequence[str], size: int) -> float:
    """The MB/s of a contestant that only wrote to each item of these outputs, in memory that it has used before."""
    outputs = [tensor.numpy() for batch in map(make(), batches(timed, size)) for tensor in batch.values()]
    memory, taken = np.ones(max(output.nbytes for output in outputs), np.uint8), []
    for _ in range(ROUNDS):
        views = [memory[: output.nbytes] for output in outputs]
        start = perf_counter()
        for view in views:
            view.fill(1)
        taken.append(perf_counter() - start)
    return sum(len(row.encode()) for row in timed) / 1e6 / median(taken)


def peak_megabytes(program: str, *arguments: str) -> float:
    """The most memory that a program took, in a process of its own."""
    report = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"  # getrusage has the parent's
    return int(subprocess.check_output([sys.executable, "-c", f"{program}\n{report}", *arguments]).split()[-1]) / 1e3


def ratio(ours: list[float], theirs: list[float]) -> float:
    return median(a / b for a, b in zip(ours, theirs, strict=True))


class Table:
    """Markdown, a row at a time. The first contestant is ours, and the last column its lead on the best other."""

    def __init__(self, title: str, unit: str = "MB/s") -> None:
        print(f"\n### {title}\n")
        self.unit = unit
        self.names: list[str] = []

    def row(self, label: str, speeds: dict[str, list[float]], limit: float | None = None) -> None:
        """`limit` is the speed of only filling the output."""
        last = [] if limit is None else [f"{limit:.0f}"]
        self.names = self.names or self._header(list(speeds))
        ours, *peers = speeds.values()
        cells = [f"{median(speeds[name]):.1f}" if name in speeds else "" for name in self.names]
        lead = f"{min(ratio(ours, peer) for peer in peers):.2f}" if peers else ""
        print(f"| {label} | {' | '.join([*cells, lead, *last])} |", flush=True)

    def race(self, label: str, makers: dict[str, Maker], corpus: tuple[list[str], list[str]], size: int) -> None:
        """A row for batches of this size, without the peers that fail on this text or give other ids."""
        self.names = self.names or self._header(list(makers), "filling only")
        limit = filling_speed(next(iter(makers.values())), corpus[1], size)
        self.row(f"{label}, batch {size:,}", race(makers, *corpus, size, drops_peers=True), limit)

    def _header(self, names: list[str], *last: str) -> list[str]:
        header = [*names, "ratio to the best", *last]
        print(f"| {self.unit} | {' | '.join(header)} |\n| --- {'| ---: ' * len(header)}|")
        return names


def padded(flat: np.ndarray, lengths: np.ndarray, pad_id: int) -> Batch:
    """The quickest way that we found from a peer's flat ids to tensors."""
    if len(lengths) == 1:
        ids = flat.astype(np.int64, copy=False)[None]
        return {
            "input_ids": torch.from_numpy(ids),
            "attention_mask": torch.from_numpy(np.ones(ids.shape, bool)),
        }
    mask = np.arange(lengths.max(), dtype=np.int32) < lengths.astype(np.int32)[:, None]
    ids = np.full(mask.shape, pad_id, np.int64)
    ids[mask] = flat
    return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask)}


def padded_lists(rows: list[list[int]], pad_id: int) -> Batch:
    lengths = [len(row) for row in rows]
    return padded(np.fromiter(chain.from_iterable(rows), np.int64, sum(lengths)), np.array(lengths), pad_id)
