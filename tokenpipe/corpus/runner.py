"""Run a function on each share of a corpus, here or on a Ray cluster, with a progress bar."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from tokenpipe.core.progress import progress_bar
from tokenpipe.corpus.cluster import map_unordered
from tokenpipe.readers.source import OnBatch
from tokenpipe.readers.splitting import Share

Result = TypeVar("Result")


def map_shares(
    shares: list[Share], work: Callable[[Share, OnBatch], Result], ray: str | None, progress: bool
) -> Iterator[Result]:
    """The result of each share: in order here, and in any order from the cluster at `ray`."""
    total, documents = sum(share.size for share in shares), 0
    with progress_bar(
        total=total, unit="B", unit_scale=True, miniters=0, leave=False, disable=None if progress else True
    ) as bar:

        def on_batch(count: int) -> None:
            nonlocal documents
            documents += count
            bar.set_postfix_str(f"{documents:,} documents", refresh=False)
            bar.update(0)

        if ray is None:
            results: Iterator[Any] = (_run_share(work, share, on_batch) for share in shares)
        else:
            results = map_unordered(ray, partial(_run_share, work), shares)
        for size, result in results:
            bar.update(size)
            yield result


def _run_share(
    work: Callable[[Share, OnBatch], Result], share: Share, on_batch: OnBatch = lambda count: None
) -> tuple[int, Result]:
    return share.size, work(share, on_batch)
