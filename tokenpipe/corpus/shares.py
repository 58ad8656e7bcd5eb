"""Files as shares of work. They depend on the files alone, so results do not depend on who does which."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tqdm import tqdm

from tokenpipe.corpus import cluster
from tokenpipe.corpus.sources import CellFile, Source, Span, source_of
from tokenpipe.data.tables import Field
from tokenpipe.files import StrPath
from tokenpipe.ops.layout import check_count
from tokenpipe.tokenizers import GeneTokenizer

Files = StrPath | Iterable[StrPath]
Result = TypeVar("Result")
Tick = Callable[[int], None]  # is told of each batch how many documents it had
SHARE_BYTES = 64_000_000


class Share(NamedTuple):
    number: int
    spans: list[tuple[Source, Span]]

    @property
    def size(self) -> int:
        return sum(span.size for _, span in self.spans)


def sources_of(files: Files, family: type, field: Field, layer: str | None, genes: str | None) -> list[Source]:
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not paths:
        raise ValueError("There are no files. If they come from a pattern, it matches none.")
    sources = [source_of(Path(os.path.abspath(path)), field, layer, genes) for path in paths]
    for source in sources:
        if isinstance(source, CellFile) and not issubclass(family, GeneTokenizer):
            raise ValueError(f"{source.path} holds cells, which take a gene tokenizer, not a {family.__name__}.")
    return sources


def shares_of(sources: list[Source], size: int = SHARE_BYTES) -> list[Share]:
    """Large files are cut, and small ones put together."""
    size = check_count("shard_bytes", size, 1)
    shares: list[Share] = []
    room = -1
    for source in sources:
        for span in source.spans(size):
            if span.size > room:
                shares.append(Share(len(shares), []))
                room = size
            shares[-1].spans.append((source, span))
            room -= span.size
    return shares


def work_through(
    shares: list[Share], work: Callable[[Share, Tick], Result], ray: str | None, progress: bool
) -> Iterator[Result]:
    """The result of each share: in order here, and in any order from the cluster at `ray`."""
    total, documents = sum(share.size for share in shares), 0
    with tqdm(
        total=total, unit="B", unit_scale=True, miniters=0, leave=False, disable=None if progress else True
    ) as bar:

        def tick(count: int) -> None:
            nonlocal documents
            documents += count
            bar.set_postfix_str(f"{documents:,} documents", refresh=False)
            bar.update(0)

        if ray is None:
            results: Iterator[Any] = (_sized(work, share, tick) for share in shares)
        else:
            results = cluster.map_unordered(ray, partial(_sized, work), shares)
        for size, result in results:
            bar.update(size)
            yield result


def _sized(work: Callable[[Share, Tick], Result], share: Share, tick: Tick = lambda count: None) -> tuple[int, Result]:
    return share.size, work(share, tick)
