"""Learn a vocabulary from files: each share is counted on its own, and the counts are added up."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, cast

from tokenpipe.core.ragged import Ragged
from tokenpipe.core.storage.urls import StorageOptions
from tokenpipe.corpus.runner import map_shares
from tokenpipe.readers.fields import Field
from tokenpipe.readers.kinds import open_sources
from tokenpipe.readers.matrices.opening import Genes
from tokenpipe.readers.matrices.selection import Values, selection_of
from tokenpipe.readers.paths import Paths
from tokenpipe.readers.source import OnBatch, ReadOptions
from tokenpipe.readers.splitting import Share, split_by_size
from tokenpipe.tables.strings import Counts
from tokenpipe.tokenizers import Tokenizer
from tokenpipe.tokenizers.trainers.fitting import Count, Countable, Family


def fit_files(
    family: type[Family],
    files: Paths,
    *,
    field: Field = None,
    encoding: str | None = None,
    format: str | None = None,
    document: str | None = None,
    layer: str | None = None,
    genes: Genes = None,
    where: Values = None,
    exclude: Values = None,
    storage_options: StorageOptions = None,
    ray: str | None = None,
    progress: bool = False,
    **options: Any,
) -> Family:
    """`family.fit(texts, **options)` on the documents of these files, which are read as by `encode_files`.

    With `ray`, the address of a cluster, they are counted there. A gene counts once for each cell that has it.
    """
    if not (isinstance(family, type) and issubclass(family, Tokenizer) and hasattr(family, "fit")):
        raise TypeError(f"fit_files takes a tokenizer's class, such as tp.WordTokenizer, not {family!r:.60}.")
    how = ReadOptions(field, layer, genes, encoding, format, document, selection_of(where, exclude) or None)
    sources = open_sources(files, how, family, storage_options)
    return cast(Any, family).fit(_Corpus(split_by_size(sources), ray, progress), **options)


@dataclass
class _Corpus(Countable):
    shares: list[Share]
    ray: str | None
    progress: bool

    def tally(self, count: Count) -> Counter[str]:
        total: Counter[str] = Counter()
        for counts in map_shares(self.shares, partial(_count_share, count), self.ray, self.progress):
            total.update(counts)
        return total

    def __iter__(self) -> Iterator[str]:
        """For a family that does more than count."""
        for strings in map_shares(self.shares, _strings, None, self.progress):
            yield from strings


def _count_share(count: Count, share: Share, on_batch: OnBatch) -> Counter[str]:
    counts: Counter[str] = Counter()
    for span in share.spans:
        counts.update(Counts.of(span.source.count(span, count, on_batch)).to_dict())
    return counts


def _strings(share: Share, on_batch: OnBatch) -> Iterator[str]:
    for span in share.spans:
        for text in span.source.batches(span):
            yield from _decoded(text.rows)
            on_batch(len(text.rows))


def _decoded(rows: Ragged) -> list[str]:
    data = rows.values.numpy().tobytes()
    return [data[start:end].decode() for start, end in pairwise(rows.offsets.tolist())]
