"""Learning a vocabulary by counting, in one streaming pass."""

import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from tokenpipe.core.checks import check_count
from tokenpipe.core.transfer import CPU
from tokenpipe.engines.choice import choose_engine
from tokenpipe.engines.definitions import PieceCounter
from tokenpipe.formats.roles import ROLES, usual_token
from tokenpipe.formats.templates import FIRST, SECOND
from tokenpipe.inputs import arrow
from tokenpipe.inputs.columns import refuse_columns, without_name
from tokenpipe.inputs.texts import Text, check_rows, read_text
from tokenpipe.stages.models.spelling import Spelling
from tokenpipe.stages.pipeline import Pipeline
from tokenpipe.tables.strings import Counts, Strings
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.options import Options
from tokenpipe.vocab import Vocab
from tokenpipe.vocab.tokens import Tokens

Family = TypeVar("Family", bound=Tokenizer)
Key = TypeVar("Key")
Count = Callable[[Iterable[Text]], Mapping[str, int]]
CHUNK_SIZE = 1 << 18  # characters, about
_DATA_FILE = re.compile(
    r"\S+\.(txt|text|md|jsonl?|ndjson|[ct]sv|parquet|fa|fasta|fna|faa|fq|fastq|h5ad)(\.(gz|bgz|bz2|xz|zst))?",
    re.IGNORECASE,
)


def of_specials(
    family: type[Family], roles: dict[str, str], specials: Sequence[str], options: dict[str, Any]
) -> Family:
    """A tokenizer of special tokens alone: the family's roles in their order, the caller's, then `specials`."""
    tokens, options = special_tokens(roles, specials, options)
    return family(tokens, **options)


def special_tokens(
    roles: dict[str, str], specials: Sequence[str], options: dict[str, Any]
) -> tuple[list[str], dict[str, Any]]:
    """The special tokens in order, and the options that name them. `specials` take the roles that they spell."""
    named = {f"{role}_token": roles.get(role) for role in [*roles, *ROLES]}
    template = Options.parse({name: options.get(name, ()) for name in ["template", "single_template"]})
    wrapping = [token for tokens in template.values() for token in tokens if token not in (FIRST, SECOND)]
    given = Options.of({"specials": specials}).specials
    specials = list(dict.fromkeys([*given, *wrapping]))
    spelled, displaced = {}, list[str]()
    for role in (role for role in ROLES if f"{role}_token" not in options):
        if role not in roles:
            spelled[f"{role}_token"] = usual_token(role, specials)
        elif (token := usual_token(role, given)) and roles[role] not in given:
            spelled[f"{role}_token"], displaced = token, [*displaced, roles[role]]
    options = named | options | {"specials": specials}
    return with_named_tokens([], options), options | spelled | {"specials": [*specials, *displaced]}


def with_named_tokens(tokens: Iterable[str], options: dict[str, Any]) -> list[str]:
    """`tokens`, and after them the special tokens that the options name."""
    named = [token for name, token in options.items() if name.endswith("_token") and isinstance(token, str)]
    return list(dict.fromkeys([*tokens, *named, *Options.of({"specials": options.get("specials", ())}).specials]))


def trained(untrained: Family, tokens: Iterable[str] | Strings, **learnt: Any) -> Family:
    """`untrained`, with this vocabulary. A repeated token counts where it comes first."""
    vocab = Vocab(Tokens([], tokens) if isinstance(tokens, Strings) else list(dict.fromkeys(tokens)))
    options = untrained.row_encoder.spec.options
    unknown = options.unk_token
    vocab.set_default_index(None if unknown is None else vocab[unknown])
    untrained._configure(vocab, options.updated(learnt))
    return untrained


class Countable(ABC):
    """Texts that can be counted where they lie, as on a cluster."""

    @abstractmethod
    def tally(self, count: Count) -> Counter[str]:
        """The sum of `count` over parts that together hold each text once."""


def count_pieces(untrained: Tokenizer, texts: Iterable[Any], min_freq: int) -> dict[str, int]:
    pieces = frequent(_tally(texts, partial(_count, untrained, False)).to_dict(), min_freq)
    for token in untrained.vocab:
        pieces.pop(token, None)
    return pieces


def count_characters(untrained: Tokenizer, texts: Iterable[Any], min_freq: int) -> dict[str, int]:
    return frequent(_tally(texts, partial(_count, untrained, True)).to_dict(), min_freq)


def rank_pieces(untrained: Tokenizer, texts: Iterable[Any], min_freq: int, most: int | None) -> Strings:
    """The `most` commonest, in that order and with ties by code point."""
    from tokenpipe.tokenizers.trainers.ranking import ranked  # Numba is slow to import

    check_count("min_freq", min_freq, 0)
    counts = _tally(texts, partial(_count, untrained, False))
    return ranked(counts, min_freq, most, without=untrained.vocab)


def _tally(texts: Iterable[Any], count: Count) -> Counts:
    return Counts.of(texts.tally(count) if isinstance(texts, Countable) else count(read_in_chunks(texts)))


def _count(untrained: Tokenizer, by_character: bool, texts: Iterable[Text]) -> Mapping[str, int]:
    tables = untrained.row_encoder.tables
    counters: dict[tuple[Any, Pipeline], Any] = {}
    for text in texts:
        engine, pipeline = choose_engine(text.rows), tables.pipeline_for(text, tables.pipeline)
        if (engine, pipeline) not in counters:
            spelling = Pipeline(list(pipeline.stages), Spelling(by_character))  # type: ignore[arg-type]
            counters[engine, pipeline] = engine.compile_counter(spelling) or PieceCounter(spelling)
        counters[engine, pipeline].add(text.rows)
    totals = [counter.total() for counter in counters.values()]
    return totals[0] if len(totals) == 1 else sum(map(Counter, totals), Counter[str]())


def frequent(counts: Mapping[Key, int], min_freq: int) -> dict[Key, int]:
    check_count("min_freq", min_freq, 0)
    return dict(counts) if min_freq <= 1 else {key: count for key, count in counts.items() if count >= min_freq}


def read_in_chunks(texts: Iterable[Any]) -> Iterator[Text]:
    rows_read = 0
    for chunk in chunks(texts):
        if rows_read == 0 and chunk and all(map(_names_a_file, chunk)):
            raise ValueError(
                f"fit takes texts, but {chunk[0]!r} is the name of a file. Pass tp.read_texts(paths), or call "
                'tp.fit_files. To learn from the names themselves, pass [name + "\\n" for name in names].'
            )
        try:
            yield read_text(chunk, CPU)
        except (TypeError, ValueError):
            check_rows(chunk, rows_read)
            raise
        rows_read += len(chunk)


def _names_a_file(row: Any) -> bool:
    if not isinstance(row, str):
        return isinstance(row, os.PathLike)
    return bool(_DATA_FILE.fullmatch(row)) or (("." in row or os.sep in row) and os.path.isfile(row))


def chunks(texts: Iterable[Any]) -> Iterator[list[Any]]:
    if isinstance(without_name(texts), str | bytes | os.PathLike):
        raise TypeError("fit takes an iterable of texts. Pass [text] for one, or tp.read_texts(path) for a file.")
    refuse_columns(texts)
    if type(texts) is list and {*map(type, texts)} == {str}:  # without a step in Python for each
        ends = np.fromiter(map(len, texts), np.int64, len(texts)).cumsum() + np.arange(len(texts), dtype=np.int64)
        bounds = np.flatnonzero(np.diff(ends // CHUNK_SIZE)) + 1
        yield from (texts[start:end] for start, end in pairwise([0, *bounds.tolist(), len(texts)]))
        return
    chunk, size = [], 0
    for text in (cell.as_py() for cell in texts) if arrow.is_column(texts) else texts:
        if type(text) is str:
            size += 1 + len(text)
        else:
            text = without_name(text)
            size += 1 + (len(text) if isinstance(text, (str, list)) else 0)
        chunk.append(text)
        if size >= CHUNK_SIZE:
            yield chunk
            chunk, size = [], 0
    yield chunk
