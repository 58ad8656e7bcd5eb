"""Statistics for files of conversations: their lengths, the share that is learnt, and the rows that are refused."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from tokenpipe.chat.shapes import is_conversation, is_whole_row
from tokenpipe.collate import CausalLM, Chat, Collator, Preference
from tokenpipe.core.files import parse_json
from tokenpipe.corpus.statistics import describe_lengths
from tokenpipe.inputs.columns import Columns
from tokenpipe.readers.json_files import JsonLinesFile, row_of
from tokenpipe.readers.source import RowSource, Source, Span
from tokenpipe.tokenizers import Tokenizer

_ROWS_TO_TELL = 20  # the first may be one that is refused
_ROWS_AT_ONCE = 64

_Row = tuple[Any, Callable[[], str]]  # a dict or the error in its place, and where that is


def collator_for(tokenizer: Tokenizer, source: Source) -> Collator | None:
    """None if the file holds no conversations."""
    if not isinstance(source, RowSource):
        return None
    try:
        rows = [row for row, _ in islice(_rows(source), _ROWS_TO_TELL) if isinstance(row, dict)]
    except ValueError:  # such as a table without a header
        return None
    if (field := source.options.field) is not None:
        is_chat = any(is_conversation(row.get(field)) for row in rows)
        return Chat(tokenizer, field=str(field), truncation="none") if is_chat else None
    rows = list(filter(is_whole_row, rows))
    has_template = bool(getattr(tokenizer, "chat_template", None))
    if not rows or ("text" in rows[0] and not has_template):
        return None
    kind = Preference if "chosen" in rows[0] else CausalLM if "completion" in rows[0] and not has_template else Chat
    return kind(tokenizer, truncation="none")


def describe_conversations(
    collator: Collator, sources: list[Source], max_lengths: Sequence[int], batch_size: int
) -> dict[str, Any]:
    """Plain data. Each side of a preference counts as a document."""
    lengths, learnt, refused = Counter[int](), 0, []
    for source in sources:
        if not isinstance(source, RowSource):
            raise ValueError(f"{source.path} has no conversations, but {sources[0].path} has. Pass files of one kind.")
        rows = _rows(source)
        while block := list(islice(rows, _ROWS_AT_ONCE)):
            waiting = [block]
            while waiting:
                part = waiting.pop()
                try:
                    for row, _ in part:
                        if isinstance(row, ValueError):
                            raise row
                    made = collator.examples(Columns([row for row, _ in part]))["input_ids"]
                except (TypeError, ValueError) as error:
                    if len(part) > 1:
                        waiting += [[each] for each in reversed(part)]
                        continue
                    reason = vars(error).get("problem", str(error)).lstrip(": ")  # see core/errors.py
                    refused.append({"file": str(source.path), "place": part[0][1](), "reason": reason})
                    continue
                lengths.update(made.first.lengths().tolist())
                learnt += int((made.per_token[-1].values != collator.ignore_index).sum())
    tokens = sum(length * count for length, count in lengths.items())
    report = {"documents": lengths.total(), "tokens": tokens, "learnt": learnt, "learnt_rate": learnt / max(tokens, 1)}
    return report | {"refused": refused} | describe_lengths(collator.tokenizer, lengths, max_lengths, batch_size)


def _rows(source: RowSource) -> Iterator[_Row]:
    """In JSON Lines, a broken line does not hide the lines after it."""
    if not isinstance(source, JsonLinesFile):
        yield from ((row, partial(source.locate, Span(source), at)) for at, row in enumerate(source.rows(None)))
        return
    for number, line in enumerate(source.lines(), 1):
        if line.strip():
            place = partial("line {}".format, number)
            try:
                yield row_of(parse_json(line.rstrip(), source.path, number), None, "it"), place
            except ValueError as error:
                yield error, place
