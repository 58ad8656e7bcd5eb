"""A dataset of packed rows. Row i is a function of the data, the seed and i, so a run need save only a number."""

import copy
import operator
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from tokenpipe.collate import Collator, MaskedLM
from tokenpipe.collate.attention import Attention
from tokenpipe.core import notices
from tokenpipe.core.checks import check_choice, check_count, check_flag
from tokenpipe.core.extras import require
from tokenpipe.core.storage.urls import StorageOptions
from tokenpipe.data import frameworks
from tokenpipe.data.mixture import Mixture
from tokenpipe.data.order import permuted, random_for
from tokenpipe.data.packed.documents import Filler
from tokenpipe.data.packed.encoding import Corpus, open_corpus
from tokenpipe.data.packed.plans import plan_rows, without
from tokenpipe.data.packed.schedule import Schedule
from tokenpipe.data.packed.stacking import Batch, LoaderRow
from tokenpipe.data.tokens import TokenDataset
from tokenpipe.readers.fields import Field

_HELD_OUT_RUNS = 1 << 14  # at most: beyond that, neighbouring documents are held out together


class PackedDataset(Dataset[dict[str, Tensor]]):
    """The rows that a packing `collator` makes of `source`, for any loader or trainer, with no `collate_fn`.

    Row i, with its masks, depends only on the data, `seed` and i. The length is one pass over the data, or else `size`;
    each further pass has another order. After `done` rows, go on with `sampler=range(done + rank, size, world_size)`.
    `source` is a `TokenDataset`, rows in memory, `read_rows(...)`, paths or URLs as for `read_texts`, or a `Mixture`.
    What is not token files is encoded once, into a cache. `print(dataset)` says where, and what each source gives.
    A row that cannot be split and does not fit is an error, or is left out under `on_too_long="drop"`.
    With `shards_at_once`, token files are shuffled so many shards at a time, and so each is fetched once a pass.

    >>> import tokenpipe as tp
    >>> tok = tp.WordTokenizer.fit(["a b c"])
    >>> collator = tp.CausalLM(tok, pack="concat", max_length=3, return_attention_mask=True)
    >>> [row["input_ids"].tolist() for row in PackedDataset(["a", "b c", "c"], collator, shuffle=False)]
    [[3, 1, 4], [5, 1, 5], [1, 0, 0]]
    """

    def __init__(
        self,
        source: Any,
        collator: Collator,
        *,
        size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        on_too_long: str = "error",
        shards_at_once: int | None = None,
        field: Field = None,
        encoding: str | None = None,
        format: str | None = None,
        document: str | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        if not isinstance(collator, Collator) or not collator.pack:
            raise TypeError(
                'A PackedDataset needs a collator that packs, as in tp.CausalLM(tok, pack="concat", max_length=1024, '
                f"model=model), not {collator!r:.60}."
            )
        check_choice("on_too_long", on_too_long, ["error", "drop"])
        self.collator, self.shuffle, self.seed = collator, check_flag("shuffle", shuffle), check_count("seed", seed, 0)
        self._size = None if size is None else check_count("size", size, 1)
        self._at_once = None if shards_at_once is None else check_count("shards_at_once", shards_at_once, 1)
        if self._at_once and not shuffle:
            raise ValueError("shards_at_once= says how to shuffle. With shuffle=False, leave it out.")
        mixture = (source if isinstance(source, Mixture) else Mixture([source]))._flattened()
        if any(isinstance(inner, Mixture) for inner in mixture.sources):
            raise ValueError("A Mixture in a Mixture needs the same by= and when_exhausted=, and fixed weights.")
        self._stages, self._by = {0: mixture.weights} | mixture.changes, mixture.by
        self._drops_exhausted = mixture.when_exhausted == "drop"
        self._fill = Filler(collator)
        how = {"encoding": encoding, "format": format, "document": document, "storage_options": storage_options}
        corpora = mixture._opened(partial(open_corpus, collator, on_too_long == "drop", self.seed), field=field, **how)
        if self._at_once and all(corpus.cached is not None for corpus in corpora):
            raise ValueError("shards_at_once= is for token files that are read where they lie. Here, leave it out.")
        self.dropped = sum(len(corpus.too_long) for corpus in corpora)
        if self.dropped:
            print(f"Left out {self.dropped:,} row(s) of more than {self._fill.length} tokens.", file=sys.stderr)
        self._plan([_Source(corpus, _fitting(corpus)) for corpus in corpora])

    def __len__(self) -> int:
        return self._size or self._schedule.one_pass

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return self._batch([index]).row(0)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        frameworks.keep_rows_unpadded(self)
        batch = self._batch(indices)
        return [LoaderRow(batch, number) for number in range(len(indices))]

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        return map(self.__getitem__, range(len(self)))

    def __getstate__(self) -> dict[str, Any]:
        frameworks.keep_rows_unpadded(self)  # a spawned worker cannot find its loader
        return vars(self)

    def split(self, validation: float | int, *, seed: int = 0) -> tuple["PackedDataset", "PackedDataset"]:
        """A dataset to train on, and one to validate on that has this share, or this many, of each source's documents.

        No document is in both. Which are held out depends on this `seed`, and not on the dataset's.
        The second dataset is one pass in order, in which each of its documents comes once.
        """
        if not isinstance(validation, Real) or not (
            validation >= 1 if isinstance(validation, Integral) else 0 < validation < 1
        ):
            raise ValueError(f"validation is a share such as 0.01, or a number of documents, not {validation!r:.60}.")
        train, held_out, sources = copy.copy(self), copy.copy(self), self._sources
        rests = [without(each.ranges, each.held_out(validation, check_count("seed", seed, 0))) for each in sources]
        train._plan([_Source(each.corpus, rest) for each, rest in zip(sources, rests, strict=True)])
        held_out.shuffle, held_out._size, held_out._at_once, held_out._drops_exhausted = False, None, None, True
        held_out._stages = {0: [max(weights) for weights in zip(*self._stages.values(), strict=True)]}
        held_out._plan(
            [_Source(each.corpus, without(each.ranges, rest)) for each, rest in zip(sources, rests, strict=True)]
        )
        return train, held_out

    def summary(self) -> list[dict[str, Any]]:
        """For each source: its "tokens", its "share" of this dataset's tokens, its "passes" and its "cache"."""
        passes = [
            count / max(each.rows, 1)
            for count, each in zip(self._schedule.counts(len(self)), self._sources, strict=True)
        ]
        total = sum(count * each.tokens for count, each in zip(passes, self._sources, strict=True))
        return [
            {"source": each.corpus.name, "tokens": each.tokens, "share": count * each.tokens / total, "passes": count}
            | {"cache": each.corpus.cached and str(each.corpus.key)}
            for count, each in zip(passes, self._sources, strict=True)
        ]

    def __repr__(self) -> str:
        sources, dropped = self.summary(), f", without {self.dropped:,} that are too long" * bool(self.dropped)
        lines = [f"PackedDataset of {len(self):,} rows of {self._fill.length:,} tokens{dropped}"]
        lines += [f"{'tokens':>16}   share    passes  source"]
        lines += ["{tokens:16,}  {share:6.1%}  {passes:8,.2f}  {source}".format(**each) for each in sources]
        return "\n".join(
            lines + [f"{each['source']} is cached in {each['cache']}" for each in sources if each["cache"]]
        )

    def to_datasets(self) -> Any:
        """A view for TRL's `SFTTrainer`, which takes only a `datasets.Dataset`. Its rows are made as they are read."""
        attention = Attention(*self.collator.attention)
        if not self.collator.causal or attention.mask != "none" or attention.first_position:
            raise ValueError(
                "SFTTrainer tells a model of packed documents only by their positions. Give a CausalLM or a Chat "
                "model=model. If you did, this model needs another form: use transformers.Trainer."
            )
        numbers = require("datasets", "hf").Dataset.from_dict({"input_ids": np.arange(len(self))})
        return numbers.with_transform(self._for_trl)

    def _for_trl(self, numbers: dict[str, list[int]]) -> dict[str, list[list[int]]]:
        batch = self._packed(numbers["input_ids"])
        sizes = batch["attention_mask"].sum(1).tolist()
        rows = {key: [row[:size] for row, size in zip(batch[key].numpy(), sizes, strict=True)] for key in batch}
        rows["seq_lengths"] = [np.diff(np.flatnonzero(row == 0), append=len(row)) for row in rows["position_ids"]]
        return {key: [row.tolist() for row in rows[key]] for key in ["input_ids", "labels", "seq_lengths"]}

    def _plan(self, sources: list["_Source"]) -> None:
        for number, source in enumerate(sources):
            source.plan(self._fill.length, self.collator.pack or "", self._at_once, self.shuffle)
            if not source.rows and any(weights[number] for weights in self._stages.values()):
                raise ValueError(f"No tokens are left in {source.corpus.name}.")
        if len({repr(source.corpus.documents.kinds) for source in sources}) > 1:
            raise ValueError("The sources do not all have the same fields for their tokens. Give all rows one form.")
        # A weight is a share of tokens or of documents, and the schedule counts packed rows.
        units = [len(source.document_starts()) if self._by == "rows" else source.tokens for source in sources]
        scales = [source.rows / max(unit, 1) for source, unit in zip(sources, units, strict=True)]
        stages = {row: list(map(operator.mul, weights, scales)) for row, weights in self._stages.items()}
        self._sources, self._schedule = (
            sources,
            Schedule(stages, [each.rows for each in sources], self._drops_exhausted),
        )

    def _batch(self, indices: Sequence[int]) -> Batch:
        return Batch(self.collator, self._packed(indices))

    def _packed(self, indices: Sequence[int]) -> dict[str, Tensor]:
        numbers, size = list(map(operator.index, indices)), len(self)
        if not -size <= min(numbers) <= max(numbers) < size:
            raise IndexError(f"There is no row {max(numbers, key=abs)}: there are {size}. For more passes, pass size=.")
        groups: dict[tuple[int, int], list[tuple[int, int]]] = {}  # by source and pass: a row there, and its place here
        sources, place, width = self._sources, self._schedule.place, self._fill.width
        for at, number in enumerate(numbers):
            source, row = (0, number % size) if len(sources) == 1 else place(number % size)
            passes, row = divmod(row, sources[source].rows)
            groups.setdefault((source, passes), []).append((row, at * width))
        parts = []
        for (source, passes), pairs in groups.items():
            rows, places = np.array(list(zip(*pairs, strict=True)))
            key = (self.seed, source, passes) if self.shuffle else None
            parts.append((sources[source].corpus.documents, sources[source].spans(rows, places, key)))
        batch = self._fill(parts, len(numbers))
        if isinstance(self.collator, MaskedLM):
            seed = random_for("masks", self.seed).getrandbits(62)
            batch = self._fill.masked(batch, seed, [number % size for number in numbers])
        return self.collator.finish(batch)


class _Source:
    """The rows that are made of some ranges of a corpus, and their order in each pass."""

    def __init__(self, corpus: Corpus, ranges: np.ndarray) -> None:
        self.corpus, self.ranges, self.tokens = corpus, ranges, int(np.diff(ranges).sum())
        files = corpus.documents.ids.documents
        self.files = files if isinstance(files, TokenDataset) else None

    def plan(self, length: int, method: str, at_once: int | None, shuffle: bool) -> None:
        self.at_once, self.shards = at_once, range(len(self.corpus.documents.ids.shard_starts) - 1)
        self.rows_plan = plan_rows(self.corpus, self.ranges, length, method, at_once is not None)
        self.rows = int(self.rows_plan.first_rows[-1])
        if shuffle and self.files is not None and not self.files._fit_in_cache(self.shards[:at_once]):
            notices.warn(
                f"The shards of {self.corpus.name} that are shuffled together do not fit in cache_bytes, so they will "
                "be fetched again and again. Pass a small shards_at_once=, or give the TokenDataset more cache_bytes."
            )

    def spans(self, rows: np.ndarray, places: np.ndarray, key: tuple[int, ...] | None) -> np.ndarray:
        if key is not None and self.at_once:
            rows, shards = self._in_groups(rows, self.at_once, key)
        elif key is not None:
            rows, shards = permuted(rows, self.rows, *key), self.shards
        else:
            first = int(rows[0]) * len(self.shards) // self.rows
            shards = self.shards[first : first + 2]
        if self.files is not None:
            self.files._fetch_ahead(shards)
        return self.rows_plan.spans(rows, places)

    def _in_groups(self, rows: np.ndarray, at_once: int, key: tuple[int, ...]) -> tuple[np.ndarray, Sequence[int]]:
        """The shards are shuffled, and then the rows of each few. Also gives the shards of this group and the next."""
        first_rows, order = self.rows_plan.first_rows, _shard_order(len(self.shards), key)
        before = np.concatenate([[0], np.diff(first_rows)[order].cumsum()])
        groups, rows = (before.searchsorted(rows, "right") - 1) // at_once, rows.copy()
        for group in np.unique(groups).tolist():
            start, end = before[group * at_once], before[min((group + 1) * at_once, len(order))]
            rows[groups == group] = start + permuted(rows[groups == group] - start, int(end - start), *key, group)
        at = before.searchsorted(rows, "right") - 1
        return first_rows[order[at]] + rows - before[at], order[group * at_once : (group + 2) * at_once].tolist()

    def document_starts(self) -> np.ndarray:
        """Of the source's own rows in the ranges, but for empty ones."""
        parts = [bounds[:-1][np.diff(bounds) > 0] for bounds in self.corpus.row_bounds()]
        starts = np.concatenate([np.zeros(0, np.int64), *parts])
        return starts[self.ranges.ravel().searchsorted(starts, "right") % 2 == 1]

    def held_out(self, validation: float, seed: int) -> np.ndarray:
        """The documents are cut into equal parts, and each part gives a run from a random place."""
        bounds = np.append(self.document_starts(), self.ranges.max(initial=0))
        total = len(bounds) - 1
        count = int(validation) if isinstance(validation, Integral) else max(round(validation * total), 1)
        if count >= total:
            raise ValueError(f"{self.corpus.name} has {total:,} document(s), too few to hold out {count:,}.")
        runs, random = min(count, _HELD_OUT_RUNS), random_for("held out", seed)
        taken, left = (np.arange(runs + 1) * each // runs for each in (count, total - count))
        firsts = taken[:-1] + left[:-1] + np.array([random.randint(0, spare) for spare in np.diff(left).tolist()])
        return bounds[np.stack([firsts, firsts + np.diff(taken)], 1)]


def _fitting(corpus: Corpus) -> np.ndarray:
    """The ranges of all rows that are not too long."""
    everything = np.array([[0, len(corpus.documents.ids)]])
    if corpus.cached is None:
        return everything
    return without(everything, corpus.cached["row_offsets"][corpus.too_long[:, None] + np.arange(2)])


@lru_cache(maxsize=64)
def _shard_order(count: int, key: tuple[int, ...]) -> np.ndarray:
    return permuted(np.arange(count), count, "shards", *key)
