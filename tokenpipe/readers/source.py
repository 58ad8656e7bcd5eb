"""What a kind of file must offer (`Source`), and a part of one that is read on its own (`Span`)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tokenpipe.core.files import UTF8, read_lines
from tokenpipe.core.ragged import Ragged
from tokenpipe.inputs.texts import Text
from tokenpipe.readers.fields import Field, Fields
from tokenpipe.tokenizers import Tokenizer
from tokenpipe.tokenizers.trainers.fitting import Count, read_in_chunks

EncodeText = Callable[[Text], Ragged]
OnBatch = Callable[[int], None]  # called after each batch with its number of documents, to show progress


class ReadOptions(NamedTuple):
    """How the user wants files to be read. Each kind of file accepts some of these."""

    field: Field = None
    layer: str | None = None
    genes: Any = None  # a name; until the files are opened, perhaps one for each
    encoding: str | None = None
    format: str | None = None
    document: str | None = None
    selection: Any = None  # of cells


class Span(NamedTuple):
    """A part of a source that any process can read on its own: a range of bytes, row groups or cells."""

    source: Any  # a `Source`
    start: int = 0
    end: int | None = None  # None is the whole of a file that cannot be split
    size: int = 0  # in bytes, roughly


@dataclass(frozen=True)
class Source(ABC):
    """A file of documents. It holds no open handle, so it can be sent to another process."""

    path: Path
    options: ReadOptions
    accepted_options: ClassVar[tuple[str, ...]] = ()

    def spans(self, size: int) -> list[Span]:
        """The whole file, in spans of about `size` bytes if it can be split."""
        return [Span(self, size=self.path.stat().st_size)]

    def locate(self, span: Span, row: int) -> str:
        """Where a span's document is in the file, for an error message."""
        return f"document {row} (counting from 0)"

    @abstractmethod
    def batches(self, span: Span) -> Iterator[Any]:
        """The documents of one of its `spans`, a batch at a time."""

    @abstractmethod
    def check_family(self, family: type) -> None:
        """Raise a ValueError if this class of tokenizer cannot take the documents."""

    @abstractmethod
    def encode(self, span: Span, tokenizer: Tokenizer, encode_text: EncodeText) -> Iterator[Ragged]:
        """The ids of each batch, without truncation or special tokens. Text goes through `encode_text`."""

    @abstractmethod
    def count(self, span: Span, count_text: Count, on_batch: OnBatch) -> Mapping[str, int]:
        """How often each token occurs, for a vocabulary. Text goes through `count_text`."""

    @abstractmethod
    def report(self, tokenizer: Tokenizer) -> dict[str, Any] | None:
        """What the file adds to the statistics of a corpus, as plain data, if anything."""

    def _encode_batches(self, span: Span, encode: Callable[[Any], Ragged]) -> Iterator[Ragged]:
        """An error about a row of a batch is rewritten to name that row's position in the file."""
        done = 0
        for batch in self.batches(span):
            try:
                ids = encode(batch)
            except ValueError as error:
                fields = vars(error)  # see core/errors.py
                is_of_row = "row" in fields
                problem = (
                    f", {self.locate(span, done + fields['row'])}{fields['problem']}" if is_of_row else f": {error}"
                )
                raise ValueError(f"{self.path}{problem}") from None
            yield ids
            done += len(ids)


class TextSource(Source):
    """A file whose documents are strings. A subclass needs only `__iter__`.

    If the file can be split, it also overrides `spans`, `batches` and `locate`.
    """

    @abstractmethod
    def __iter__(self) -> Iterator[str]:
        """All documents, from the start of the file."""

    @property
    def encoding(self) -> str:
        return self.options.encoding or UTF8

    def lines(self, keep_cr: bool = False) -> Iterator[str]:
        return read_lines(self.path, keep_cr=keep_cr, encoding=self.encoding)

    def batches(self, span: Span) -> Iterator[Text]:
        return read_in_chunks(self)

    def check_family(self, family: type) -> None:
        pass

    def encode(self, span: Span, tokenizer: Tokenizer, encode_text: EncodeText) -> Iterator[Ragged]:
        return self._encode_batches(span, encode_text)

    def count(self, span: Span, count_text: Count, on_batch: OnBatch) -> Mapping[str, int]:
        def batches() -> Iterator[Text]:
            for text in self.batches(span):
                yield text
                on_batch(len(text.rows))

        return count_text(batches())

    def report(self, tokenizer: Tokenizer) -> dict[str, Any] | None:
        return None


class RowSource(TextSource):
    """A file whose documents have fields."""

    @abstractmethod
    def rows(self, fields: Fields | None) -> Iterator[dict[str, Any]]:
        """All rows, with these fields or else with all that they have."""


class FileReader(ABC):
    """What `read_texts` and `read_rows` return.

    Unlike a generator, it can be pickled for a worker, and is not empty in the second epoch.
    """

    path: Path
    gives_rows: ClassVar[bool] = False

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    @abstractmethod
    def source(self) -> TextSource: ...

    def locate(self, row: int) -> str:
        source = self.source()
        return f"{self.path}, {source.locate(Span(source), row)}"

    @abstractmethod
    def settings(self) -> Any:
        """Plain data that changes if the same file would give other rows."""


@dataclass(frozen=True)
class FileReaders:
    """The files that match a pattern, one after the other."""

    readers: list[FileReader]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.readers)


def checked(readers: list[FileReader]) -> FileReader | FileReaders:
    """A mistyped name or option fails here, and not later in a worker."""
    for reader in readers:
        reader.source()
    return readers[0] if len(readers) == 1 else FileReaders(readers)
