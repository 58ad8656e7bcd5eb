"""TextStream and TokenBudgetSampler: every row once, and the same batches after a restart."""

import copy
import gzip
import multiprocessing
import random
from collections import Counter
from itertools import islice

import datasets
import pandas as pd
import pytest
import torch
from datasets.distributed import split_dataset_by_node
from hypothesis import given
from hypothesis import strategies as st
from tiers import full_except
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import tokenpipe as tp
from tokenpipe.data.sharding import SMALL_CORPUS_BYTES, Part, Reader, shard

DOCUMENTS = [" ".join([f"d{number}"] * random.Random(number).choice([1, 2, 3, 5, 11])) for number in range(700)]
TOK = tp.WordTokenizer.fit(DOCUMENTS, mask_token="<MASK>")
COLLATORS = {
    "masked": tp.MaskedLM(TOK),
    "concat": tp.CausalLM(TOK, pack="concat", max_length=4, return_attention_mask=True),
    "best_fit": tp.EdgePairs(TOK, pack="best_fit", max_length=4),
}


def write(folder, count):
    paths = [folder / f"part{number}.txt.gz" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(gzip.compress("\n".join(DOCUMENTS[number::count]).encode()))
    return paths


def rows_of(stream, workers=0, **options):
    return [row for batch in DataLoader(stream, batch_size=None, num_workers=workers, **options) for row in batch]


def two_ranks(source_of, **options):
    options |= {"world_size": 2, "uneven_ranks": True}
    return [tp.TextStream(source_of(rank), list, 16, rank=rank, **options) for rank in range(2)]


def plain(batches):
    return [{key: value.tolist() for key, value in batch.items()} for batch in batches]


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("kind", [1, 2, 7, "list", "function", "datasets"])
def test_each_document_comes_once_an_epoch(tmp_path, kind, workers):
    source = {
        "list": lambda: DOCUMENTS,
        "function": lambda: DOCUMENTS.__iter__,
        "datasets": lambda: datasets.Dataset.from_dict({"text": DOCUMENTS}).to_iterable_dataset(4),
    }.get(kind, lambda: list(map(str, write(tmp_path, kind))))()
    streams = two_ranks(lambda rank: source, shuffle_buffer=50)
    first, second = ([row for stream in streams for row in rows_of(stream, workers)] for _ in range(2))
    assert first != second
    for rows in first, second:
        assert sorted(row["text"] if kind == "datasets" else row for row in rows) == sorted(DOCUMENTS)


@pytest.mark.parametrize(("shards", "workers"), [(4, 0), (3, 2), (2, 2)])
@pytest.mark.parametrize("made_by_function", [False, True])
def test_a_dataset_that_was_split_by_node_is_not_split_again(shards, workers, made_by_function):
    def source_of(rank, world_size=2):
        whole = datasets.Dataset.from_dict({"text": DOCUMENTS}).to_iterable_dataset(shards)
        split = split_dataset_by_node(whole, rank, world_size).map(lambda row: row)
        return (lambda: split) if made_by_function else split

    rows = [row["text"] for stream in two_ranks(source_of) for row in rows_of(stream, workers)]
    assert sorted(rows) == sorted(DOCUMENTS)
    with pytest.raises(ValueError, match="split among 3 ranks"):
        list(two_ranks(lambda rank: source_of(rank, 3))[0])


class Documents(IterableDataset):
    def __init__(self, splits):
        self.splits = splits

    def __iter__(self):
        worker = get_worker_info()
        return iter(DOCUMENTS[worker.id :: worker.num_workers] if self.splits else DOCUMENTS)


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: rows.__iter__, lambda rows: tp.Mixture([rows])])
def test_a_source_that_splits_itself_among_workers_loses_no_row(wrap):
    assert sorted(rows_of(tp.TextStream(wrap(Documents(False)), list, 16), 2)) == sorted(DOCUMENTS)
    with pytest.raises(ValueError, match="shard_workers=False"):
        rows_of(tp.TextStream(wrap(Documents(True)), list, 16), 2)
    assert sorted(rows_of(tp.TextStream(wrap(Documents(True)), list, 16, shard_workers=False), 2)) == sorted(DOCUMENTS)


def test_ranks_that_could_hang_are_refused():
    with pytest.raises(ValueError, match=r"steps_per_epoch=.*uneven_ranks=True"):
        iter(tp.TextStream(DOCUMENTS, list, 4, rank=0, world_size=2))


@pytest.mark.parametrize("kind", ["stream", "contiguous"])
def test_a_process_that_is_not_a_worker_counts_its_own_epochs(kind):
    def make():
        if kind == "stream":
            return tp.TextStream(DOCUMENTS, TOK, 4, shuffle_buffer=9, seed=0, steps_per_epoch=2)
        return tp.ContiguousBatches(TOK.encode_batch(DOCUMENTS), 4, 100, shuffle=True)

    source = make()
    other_rank = multiprocessing.get_context("fork").Process(target=list, args=[source])
    other_rank.start()
    other_rank.join()
    assert other_rank.exitcode == 0
    assert plain(source) == plain(make())


def test_an_epoch_reads_on_even_if_the_loop_did_not_ask_for_its_end():
    stream = tp.TextStream(iter(DOCUMENTS), list, 2, steps_per_epoch=2)
    assert [row for _ in range(3) for batch in islice(stream, 2) for row in batch] == DOCUMENTS[:12]


def test_a_seed_and_an_epoch_fix_the_order():
    def stream(seed=1):
        return tp.TextStream(DOCUMENTS, list, 16, shuffle_buffer=50, seed=seed)

    running, jumping = stream(), copy.deepcopy(stream())
    epochs = [rows_of(running, 2) for _ in range(2)]
    jumping.set_epoch(1)
    assert rows_of(jumping, 2, multiprocessing_context="spawn") == epochs[1] != rows_of(jumping, 2)
    assert rows_of(stream(2), 2) != epochs[0]


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"workers": 3, "persistent_workers": True}])
def test_steps_per_epoch_reads_on_into_the_next_epoch_and_pass(options):
    stream = tp.TextStream(DOCUMENTS[:60], list, 4, steps_per_epoch=6, shuffle_buffer=9)
    workers = options.pop("workers", 0)
    loader = DataLoader(stream, batch_size=None, num_workers=workers, **options)
    epochs = [list(loader) for _ in range(5)]
    assert [[len(batch) for batch in epoch] for epoch in epochs] == [[4] * len(loader)] * 5
    assert sorted(row for epoch in epochs for batch in epoch for row in batch) == sorted(DOCUMENTS[:60] * 2)


@pytest.mark.parametrize(("name", "workers"), [("masked", 0), ("masked", 2), ("concat", 0), ("best_fit", 0)])
def test_set_epoch_starts_where_an_unbroken_run_would(name, workers):
    def make():
        stream = tp.TextStream(DOCUMENTS[:20], COLLATORS[name], 4, steps_per_epoch=3, shuffle_buffer=9, seed=0)
        return DataLoader(stream, batch_size=None, num_workers=workers)

    running, jumping = make(), make()
    epochs = [plain(running) for _ in range(4)]
    jumping.dataset.set_epoch(2)
    assert [plain(jumping), plain(jumping)] == epochs[2:]
    jumping.dataset.set_epoch(1)
    assert plain(jumping) == epochs[1]


def test_skipping_epochs_needs_the_same_seed():
    stream = tp.TextStream(DOCUMENTS, list, 4, steps_per_epoch=3, shuffle_buffer=9)
    state = state_after(stream, 1)
    stream.set_epoch(2)
    with pytest.raises(ValueError, match="seed=0 in every run"):
        list(stream)
    assert len(resumed_from(state, stream)) == 2  # a state has the seed


@pytest.mark.parametrize(("world_size", "workers", "steps"), [(1, 2, 10), (2, 0, 5), (1, 2, 5), (1, 2, 1)])
def test_files_of_unequal_size_come_equally_often(tmp_path, world_size, workers, steps):
    paths = [tmp_path / "small.txt", tmp_path / "large.txt"]
    for path, lines in zip(paths, [DOCUMENTS[:11], DOCUMENTS[11:]], strict=True):
        path.write_text("\n".join(lines))
    options = {"steps_per_epoch": steps, "world_size": world_size}
    streams = [
        tp.TextStream(paths, list, 700 // steps // world_size, rank=rank, **options) for rank in range(world_size)
    ]
    assert sorted(row for stream in streams for row in rows_of(stream, workers)) == sorted(DOCUMENTS)


def shares_of(sizes, world_size, workers, steps):
    """For a corpus that is large enough to be dealt in whole files. A document is its file and its line."""
    unit = SMALL_CORPUS_BYTES
    parts = [Part([(file, line) for line in range(size)].__iter__, size * unit) for file, size in enumerate(sizes)]
    readers = [Reader(rank, world_size, worker, workers) for rank in range(world_size) for worker in range(workers)]
    return {reader: [row for part in shard(parts, reader, steps) for row in part.read()] for reader in readers}


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.integers(1, 3), st.integers(1, 3), st.integers(1, 40))
def test_shares_are_in_proportion_to_the_batches_made_of_them(sizes, world_size, workers, steps):
    sizes = [500 * size for size in sizes]
    shares = shares_of(sizes, world_size, workers, steps)
    assert Counter(file for file, _ in {row for share in shares.values() for row in share}) == +Counter(
        dict(enumerate(sizes))
    )
    assert sum(map(len, shares.values())) == sum(sizes)
    for reader, share in shares.items():
        assert len(share) == pytest.approx(sum(sizes) / world_size * reader.batches_among(steps) / steps, rel=0.2)


def test_of_a_large_corpus_only_files_that_upset_the_balance_are_read_by_all():
    shares = shares_of([5000, *range(10, 70)], 4, 1, 100)
    readers_of = Counter(file for share in shares.values() for file in {file for file, _ in share})
    assert readers_of == {0: 4} | dict.fromkeys(range(1, 61), 1)


@pytest.mark.parametrize("name", COLLATORS)
def test_under_another_default_device(name):
    def read():
        return list(tp.TextStream(DOCUMENTS[:40], COLLATORS[name], 8, shuffle_buffer=9, seed=0, steps_per_epoch=9))

    with torch.device("meta"):
        batches = read()
    assert plain(batches) == plain(read())


def test_concatenating_a_stream_equals_concatenating_it_all():
    documents = [*DOCUMENTS[:300], "d1 " * 3000, *DOCUMENTS[300:]]  # one spans several pools
    batches = list(tp.TextStream(documents, COLLATORS["concat"], 7))
    assert {len(batch["input_ids"]) for batch in batches[:-1]} == {7}
    joined = {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}
    torch.testing.assert_close(joined, COLLATORS["concat"](documents))


def test_best_fit_over_a_stream_loses_no_token():
    def pairs(batches):
        both = [torch.stack([batch["input_ids"], batch["targets"]], 2)[batch["attention_mask"]] for batch in batches]
        return sorted(torch.cat(both).tolist())

    collator = COLLATORS["best_fit"]
    assert pairs(tp.TextStream(DOCUMENTS, collator, 7, shuffle_buffer=9)) == pairs([collator(DOCUMENTS)])


@pytest.mark.parametrize("steps", [None, 13])
@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str)
@pytest.mark.parametrize("name", full_except(COLLATORS, "masked"))
def test_it_resumes_with_the_batches_of_an_unbroken_run(tmp_path, name, options, steps):
    paths = write(tmp_path, 3)

    def make():
        stream = tp.TextStream(paths, COLLATORS[name], 70, shuffle_buffer=30, steps_per_epoch=steps)
        return StatefulDataLoader(stream, batch_size=None, **options)

    loader, states, second = make(), [], []
    first = plain(loader)
    for batch in loader:
        second += plain([batch])
        states.append((len(second), copy.deepcopy(loader.state_dict())))
    at_the_end, third = copy.deepcopy(loader.state_dict()), plain(loader)
    assert first != second != third

    for done, state in [states[0], states[8], states[-1]]:
        torch.save(state, tmp_path / "state.pt")
        resumed = make()
        resumed.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
        assert (plain(resumed), plain(resumed)) == (second[done:], third)
    resumed = make()
    resumed.load_state_dict(at_the_end)
    assert plain(resumed) == third


def test_a_state_fits_only_its_own_rank():
    first, second = (StatefulDataLoader(stream, batch_size=None) for stream in two_ranks(lambda rank: DOCUMENTS))
    second.load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="saved with rank=0, not 1"):
        next(iter(second))


def state_after(source, steps):
    batches = iter(source)
    list(islice(batches, steps))
    return batches.state_dict()


def resumed_from(state, source):
    batches = iter(source)
    batches.load_state_dict(state)
    return list(batches)


@pytest.mark.parametrize("name", COLLATORS)
def test_with_steps_per_epoch_and_one_seed_a_state_serves_every_rank(name):
    def make(rank, seed=0):
        options = {"shuffle_buffer": 9, "seed": seed, "steps_per_epoch": 9, "rank": rank, "world_size": 2}
        return tp.TextStream(DOCUMENTS[:30], COLLATORS[name], 4, **options)

    state = state_after(make(0), 5)
    assert plain(resumed_from(state, make(1))) == plain(make(1))[5:]
    with pytest.raises(ValueError, match="the same seed="):
        resumed_from(state, make(1, seed=1))


@pytest.mark.parametrize("collator", [list, COLLATORS["concat"]], ids=["rows", "packed"])
@pytest.mark.parametrize("kind", ["list", "function", "file", "gzip"])
def test_a_state_fits_only_its_own_source(tmp_path, kind, collator):
    def make(documents):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.txt{'.gz' * (kind == 'gzip')}"  # a copy will do
        text = "\n".join(documents).encode()
        path.write_bytes(gzip.compress(text, mtime=len(list(tmp_path.iterdir()))) if kind == "gzip" else text)
        return tp.TextStream({"list": documents, "function": documents.__iter__}.get(kind, path), collator, 10)

    state = state_after(make(DOCUMENTS), 5)
    assert len(resumed_from(state, make(DOCUMENTS))) == len(list(make(DOCUMENTS))) - 5
    others = [DOCUMENTS[:20], DOCUMENTS[::-1]]
    if kind != "function":  # which has no end to look at
        others += [DOCUMENTS[:-1], DOCUMENTS[:-2] + DOCUMENTS[:-3:-1]]
    for documents in others:
        with pytest.raises(ValueError, match="saved with other data"):
            resumed_from(state, make(documents))


@pytest.mark.parametrize(
    "change", [{"shuffle_buffer": 5}, {"steps_per_epoch": 5}, {"rank": 0, "world_size": 2}], ids=str
)
def test_a_state_fits_only_its_own_settings(change):
    state = state_after(tp.TextStream(DOCUMENTS, list, 4), 2)
    with pytest.raises(ValueError, match=f"saved with {list(change)[-1]}="):
        resumed_from(state, tp.TextStream(DOCUMENTS, list, 4, uneven_ranks=True, **change))
    with pytest.raises(ValueError, match="not a TokenBudgetSampler's"):
        resumed_from(state, tp.TokenBudgetSampler([1], 1))


def test_a_state_of_version_1_keeps_its_whole_files(tmp_path):
    stream = tp.TextStream(write(tmp_path, 2), list, 4, steps_per_epoch=3, rank=1, world_size=2)
    state = {"version": 1, "seed": 0, "epoch": 0, "step": 1, "passes": 0, "documents": 4, "tokens": 0, "rows": 0}
    state |= {"rank": 1, "world_size": 2, "worker": 0, "workers": 1, "files": 2, "shuffle_buffer": 0, "pack": None}
    batches = resumed_from(state, stream)
    stream.set_epoch(1)
    batches += resumed_from(state_after(stream, 0), stream)
    assert [row for batch in batches for row in batch] == DOCUMENTS[1::2][4:24]


@pytest.mark.parametrize("ahead", [False, True])
def test_device_loader_passes_the_state_on(ahead):
    def make():
        stream = tp.TextStream(DOCUMENTS, COLLATORS["masked"], 100, seed=0)
        loader = tp.DeviceLoader(StatefulDataLoader(stream, batch_size=None), "cpu")
        loader._fetches_ahead = ahead  # as it does on CUDA
        return loader

    loader, resumed = make(), make()
    batches = iter(loader)
    assert len(list(islice(batches, 3))) == 3
    resumed.load_state_dict(loader.state_dict())
    assert plain(resumed) == plain(batches) != []
    with pytest.raises(TypeError, match="StatefulDataLoader"):
        tp.DeviceLoader([], "cpu").state_dict()


def test_what_a_stream_refuses(tmp_path):
    once = tp.TextStream(iter(DOCUMENTS), list, 400, drop_last=True)
    assert list(once) == [DOCUMENTS[:400]]
    with pytest.raises(ValueError, match="only once"):
        list(once)
    with pytest.raises(ValueError, match="no documents"):
        list(tp.TextStream(["a"], list, 1, steps_per_epoch=1, rank=1, world_size=2))
    with pytest.raises(FileNotFoundError):
        tp.TextStream([str(tmp_path / "missing.txt")], list, 1)
    with pytest.raises(FileNotFoundError):
        tp.TextStream([str(*write(tmp_path, 1)), "part1.tx"], list, 1)
    with pytest.raises(TypeError, match="one column of a table"):
        tp.TextStream(pd.DataFrame({"text": DOCUMENTS}), list, 1)
    with pytest.raises(ValueError, match="both rank and world_size"):
        tp.TextStream(DOCUMENTS, list, 1, rank=0)


@given(st.lists(st.integers(0, 20), max_size=60), st.integers(20, 90), st.integers(1, 4))
def test_the_sampler_keeps_its_budget_and_gives_every_rank_as_many_steps(lengths, budget, world_size):
    samplers = [tp.TokenBudgetSampler(lengths, budget, rank=rank, world_size=world_size) for rank in range(world_size)]
    shares = list(map(list, samplers))
    assert {len(share) for share in shares} == {len(samplers[0])}
    batches = [batch for share in shares for batch in share]
    assert all(len(batch) * max(lengths[row] for row in batch) <= budget for batch in batches)
    rows = [row for batch in batches for row in batch]
    assert set(rows) == set(range(len(lengths)))
    assert len(rows) == max(len(lengths), len(batches))


@pytest.mark.parametrize("options", [{"repeat_rows": False}, {"shuffle": False}], ids=str)
@given(st.lists(st.integers(0, 20), max_size=12), st.integers(20, 40), st.integers(1, 5))
def test_the_sampler_repeats_no_row_for_evaluation(options, lengths, budget, world_size):
    options = options | {"world_size": world_size}
    samplers = [tp.TokenBudgetSampler(lengths, budget, rank=rank, **options) for rank in range(world_size)]
    shares = list(map(list, samplers))
    assert list(map(len, shares)) == list(map(len, samplers))
    assert sorted(row for share in shares for batch in share for row in batch) == list(range(len(lengths)))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"rank": 0, "world_size": 2}, "world_size=1, not 2"),
        ({"max_tokens": 9}, "max_tokens=8, not 9"),
        ({"seed": 1}, "seed=0, not 1"),
        ({"shuffle": False}, "shuffle=True"),
        ({"lengths": [1, 2] * 9}, "other data"),
        ({"lengths": [2, 1] * 10}, "other data"),
    ],
)
def test_a_state_fits_only_its_own_sampler(change, named):
    options = {"lengths": [1, 2] * 10, "max_tokens": 8}
    with pytest.raises(ValueError, match=f"saved with {named}"):
        resumed_from(state_after(tp.TokenBudgetSampler(**options), 1), tp.TokenBudgetSampler(**options | change))


@pytest.mark.parametrize("workers", [0, 2])
def test_the_sampler_reshuffles_pads_little_and_resumes(workers):
    def make():
        sampler = tp.TokenBudgetSampler(TOK.encode_batch(DOCUMENTS).lengths(), 200)
        return StatefulDataLoader(DOCUMENTS, batch_sampler=sampler, collate_fn=TOK, num_workers=workers)

    loader, resumed = make(), make()
    first, batches = list(loader), iter(loader)
    assert torch.cat([batch["attention_mask"].flatten() for batch in first]).float().mean() > 0.9
    assert plain(islice(batches, 3)) != plain(first[:3])
    resumed.load_state_dict(loader.state_dict())
    assert (plain(resumed), plain(resumed)) == (plain(batches), plain(loader))


def test_the_sampler_refuses_a_row_over_the_budget():
    with pytest.raises(ValueError, match="Row 1 has the length 9"):
        tp.TokenBudgetSampler([3, 9], 8)
