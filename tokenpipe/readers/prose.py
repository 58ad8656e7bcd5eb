"""Plain text whose documents hold line breaks: paragraphs, or the whole file."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice

from tokenpipe.core.files import read_whole
from tokenpipe.inputs.texts import Text
from tokenpipe.readers.lines import LineFile, read_blocks
from tokenpipe.readers.source import Span, TextSource
from tokenpipe.tokenizers.trainers.fitting import read_in_chunks


class ParagraphFile(LineFile):
    """Lines that are empty, or only white space, stand between its documents."""

    splits_after_blank = True

    def __iter__(self) -> Iterator[str]:
        return _paragraphs(super().__iter__())

    def batches(self, span: Span) -> Iterator[Text]:
        return read_in_chunks(_paragraphs(self._lines_of(span)))

    def locate(self, span: Span, row: int) -> str:
        runs = groupby(enumerate(self._lines_of(span)), lambda line: _has_text(line[1]))
        starts = (next(run)[0] for has_text, run in runs if has_text)
        return f"the paragraph at {super().locate(span, next(islice(starts, row, None)))}"

    def _lines_of(self, span: Span) -> Iterator[str]:
        if span.end is None:
            yield from super().__iter__()
            return
        try:
            for block in read_blocks(self.path, span.start, span.end):
                yield from block.decode().split("\n")[:-1]
        except UnicodeDecodeError:
            for _ in self.lines():  # which fails too, and names the line
                pass
            raise


class WholeFile(TextSource):
    accepted_options = LineFile.accepted_options

    def __iter__(self) -> Iterator[str]:
        yield read_whole(self.path, unpack=True, encoding=self.encoding)


def _has_text(line: str) -> bool:
    return bool(line) and not line.isspace()


def _paragraphs(lines: Iterable[str]) -> Iterator[str]:
    return ("\n".join(run) for has_text, run in groupby(lines, _has_text) if has_text)
