"""Divide sources among workers. The result depends only on the arguments, so every process computes the same."""

from typing import NamedTuple

from tokenpipe.core.checks import check_count
from tokenpipe.readers.source import Source, Span

SHARE_BYTES = 64_000_000


class Share(NamedTuple):
    """One unit of work: spans that follow each other in the corpus."""

    number: int
    spans: list[Span]

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)

    def __str__(self) -> str:
        first, last = self.spans[0].source.path, self.spans[-1].source.path
        return str(first) if first == last else f"the files from {first} to {last}"


def split_by_size(sources: list[Source], size: int = SHARE_BYTES) -> list[Share]:
    """Shares of about `size` bytes, for any number of workers. Large files are split, and small ones are grouped."""
    size = check_count("shard_bytes", size, 1)
    shares: list[Share] = []
    remaining = -1
    for source in sources:
        for span in source.spans(size):
            if span.size > remaining:
                shares.append(Share(len(shares), []))
                remaining = size
            shares[-1].spans.append(span)
            remaining -= span.size
    return shares
