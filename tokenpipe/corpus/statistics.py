"""How a tokenizer suits a corpus: its unknown tokens and its lengths, in one pass and in constant memory."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tokenpipe.core.ragged import Ragged
from tokenpipe.corpus.runner import map_shares
from tokenpipe.data import TokenDataset
from tokenpipe.engines.choice import choose_engine
from tokenpipe.engines.plan import compiled
from tokenpipe.inputs.ids import read_ids
from tokenpipe.inputs.texts import Text
from tokenpipe.layout.batch import assemble, plain_rows
from tokenpipe.layout.layout import with_overrides
from tokenpipe.layout.options import Overrides
from tokenpipe.layout.ragged_ops import drop_negative
from tokenpipe.readers.source import OnBatch, Source
from tokenpipe.readers.splitting import Share, split_by_size
from tokenpipe.tokenizers import Tokenizer

COMMONEST = 10
_READ_DOCUMENTS = 1024  # of token files, at a time
# Finding the text of unknown tokens needs the torch engine, which is slow and uses far more memory than the text.
SPELLED_BYTES = 8_000_000
SPELLED_AT_ONCE = 1 << 20


def describe(
    tokenizer: Tokenizer,
    sources: list[Source] | TokenDataset,
    max_lengths: Sequence[int],
    batch_size: int,
    progress: bool,
) -> dict[str, Any]:
    """Plain data. Lengths count the special tokens, as `max_length` does."""
    collector = _Collector(tokenizer)
    if isinstance(sources, TokenDataset):
        collector.add_token_files(sources)
        sources = []
    for _ in map_shares(split_by_size(sources), collector.add, None, progress):
        pass
    report = {
        "documents": collector.lengths.total(),
        "tokens": collector.tokens,
        "unknown": collector.unknown,
        "unknown_rate": collector.unknown / max(collector.tokens, 1),
        "commonest_unknowns": [{"token": token, "count": n} for token, n in collector.spellings.most_common(COMMONEST)],
        "unknowns_examined": collector.spellings.total(),
        "genes": {str(source.path): found for source in sources if (found := source.report(tokenizer)) is not None},
    }
    return report | describe_lengths(tokenizer, collector.lengths, max_lengths, batch_size)


def describe_lengths(
    tokenizer: Tokenizer, counted: Counter[int], max_lengths: Sequence[int], batch_size: int
) -> dict[str, Any]:
    lengths, counts = np.array(sorted(counted.items()) or [(0, 0)], np.int64).T
    limits = max_lengths or _default_limits(tokenizer, lengths, counts)
    return {
        "lengths": _summary(lengths, counts),
        "histogram": _histogram(lengths, counts),
        "batch_size": batch_size,
        "max_lengths": [_at_limit(lengths, counts, limit, batch_size) for limit in [*limits, None]],
    }


class _Collector:
    def __init__(self, tokenizer: Tokenizer) -> None:
        strict = copy.deepcopy(tokenizer)
        strict.on_unknown = "error"  # its pipeline leaves unknown tokens negative
        self.tokenizer, self.pipeline = tokenizer, strict.row_encoder.pipeline
        self.layout = with_overrides(tokenizer.row_encoder.layout, Overrides(truncation="none"))
        self.lengths, self.spellings = Counter[int](), Counter[str]()
        self.tokens = self.unknown = self.spelled_bytes = 0

    def add(self, share: Share, on_batch: OnBatch) -> None:
        for span in share.spans:
            for ids in span.source.encode(span, self.tokenizer, self._ids):
                self._count(ids)
                on_batch(len(ids))

    def add_token_files(self, dataset: TokenDataset) -> None:
        """The text of their unknown tokens is lost."""
        for start in range(0, len(dataset), _READ_DOCUMENTS):
            ids = read_ids([dataset[at] for at in range(start, min(start + _READ_DOCUMENTS, len(dataset)))])
            if self.tokenizer.unk_id not in (None, self.tokenizer.eos_id):
                self.unknown += int((ids.values == self.tokenizer.unk_id).sum())
            self._count(ids)

    def _count(self, ids: Ragged) -> None:
        self.tokens += len(ids.values)
        if self.tokenizer.on_unknown == "drop":
            ids = drop_negative(ids)
        rows = assemble(plain_rows(ids, None, self.layout))
        lengths, counts = np.unique(rows.lengths().numpy(), return_counts=True)
        self.lengths.update(dict(zip(lengths.tolist(), counts.tolist(), strict=True)))

    def _ids(self, batch: Text) -> Ragged:
        text = batch.rows
        ids = compiled(choose_engine(text), self.pipeline)(text)
        unknown = np.flatnonzero(ids.values.numpy() < 0)
        self.unknown += len(unknown)
        if len(unknown) and self.spelled_bytes < SPELLED_BYTES:
            rows = np.unique(ids.offsets.numpy().searchsorted(unknown, side="right") - 1)
            self.spellings.update(self._spell(text, rows))
        return ids

    def _spell(self, text: Ragged, rows: np.ndarray) -> Iterator[str]:
        values, offsets, room = text.values.numpy(), text.offsets.numpy(), SPELLED_AT_ONCE
        texts: list[str] = []
        for start, end in zip(offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True):
            texts.append(values[start : min(end, start + room)].tobytes().decode(errors="ignore"))
            if (room := room - (end - start)) <= 0:
                break
        sample = Ragged.from_texts(texts)
        data, tokens = sample.values.numpy().tobytes(), self.pipeline(sample, True)
        self.spelled_bytes += len(data)
        unknown = tokens.ids < 0
        if room < 0:  # the last token may have been cut in two
            unknown[-1:] = False
        starts = torch.cat(
            [(sample.values & 0xC0) != 0x80, torch.tensor([True], device=sample.values.device)]
        ).nonzero()[:, 0]
        firsts = starts[torch.searchsorted(starts, tokens.firsts[unknown], right=True) - 1]
        ends = starts[torch.searchsorted(starts, tokens.lasts[unknown], right=True)]
        return (data[first:end].decode()[:100] for first, end in zip(firsts.tolist(), ends.tolist(), strict=True))


def _quantile(lengths: np.ndarray, counts: np.ndarray, fraction: float) -> int:
    return int(lengths[counts.cumsum().searchsorted(fraction * counts.sum())])


def _summary(lengths: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    fractions = {"min": 0, "median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1}
    summary = {name: _quantile(lengths, counts, fraction) for name, fraction in fractions.items()}
    return {**summary, "mean": float(lengths @ counts / max(counts.sum(), 1))}


def _histogram(lengths: np.ndarray, counts: np.ndarray) -> list[dict[str, int]]:
    """Each bin ends at a power of two, as a `max_length` does."""
    powers = np.array([_power_above(length) for length in lengths.tolist()])
    return [
        {"from": 2**power // 2 + (power > 0), "to": 2**power, "documents": int(counts[powers == power].sum())}
        for power in range(powers[0], powers[-1] + 1)
    ]


def _power_above(length: int) -> int:
    return max(length - 1, 0).bit_length()


def _default_limits(tokenizer: Tokenizer, lengths: np.ndarray, counts: np.ndarray) -> list[int]:
    """The tokenizer's own, and the powers of two that keep half, most and nearly all documents whole."""
    limits = {2 ** _power_above(_quantile(lengths, counts, fraction)) for fraction in [0.5, 0.9, 0.99]}
    return sorted(limits | {tokenizer.row_encoder.layout.options.max_length or min(limits)})


def _at_limit(lengths: np.ndarray, counts: np.ndarray, limit: int | None, batch_size: int) -> dict[str, Any]:
    """Fractions. That for padding to the longest row is the expected value for batches drawn at random."""
    kept, chances = np.minimum(lengths, limit or lengths[-1]), counts / max(counts.sum(), 1)
    longest = kept @ np.diff(chances.cumsum() ** batch_size, prepend=0)

    def lost(part: float, whole: float) -> float:
        return max(float(1 - part / whole), 0.0) if whole and counts.any() else 0.0

    return {
        "max_length": limit,
        "documents_cut": float(chances[kept < lengths].sum()),
        "tokens_cut": lost(kept @ chances, lengths @ chances),
        "padding_to_longest": lost(kept @ chances, longest),
        "padding_to_max_length": lost(kept @ chances, limit or lengths[-1]),
    }
