"""The decoders. Each is a list of operations on a row's tokens: edits of each token by itself, and stages."""

from dataclasses import dataclass

from tokenpipe.stages.decoders.edits import EARLIER, FIRST, LAST, LATER, Edit
from tokenpipe.stages.decoders.merging import BytesOfAlphabet, DropEmpty, DropRepeats, FuseTokens, JoinBytes, Repair
from tokenpipe.stages.finders import check_pattern
from tokenpipe.stages.pre_tokenizers.metaspace import MetaspaceSettings
from tokenpipe.stages.stage import Stage

Operations = list[Edit | Stage]

_CLEANUP = {" .": ".", " ?": "?", " !": "!", " ,": ",", " ' ": "'", " n't": "n't", " 'm": "'m", " do not": " don't"}
_CLEANUP |= {" 's": "'s", " 've": "'ve", " 're": "'re"}


@dataclass(frozen=True)
class Decoder:
    def operations(self) -> Operations:
        raise NotImplementedError


@dataclass(frozen=True)
class Join(Decoder):
    """Put a text between the tokens. Without any decoder, that is a space."""

    joiner: str = " "

    def operations(self) -> Operations:
        return [Edit("", self.joiner, LATER, at="start"), FuseTokens()]


class Fuse(Decoder):
    def operations(self) -> Operations:
        return [FuseTokens()]


class ByteLevelDecoder(Decoder):
    def operations(self) -> Operations:
        return [BytesOfAlphabet(), FuseTokens(), Repair()]


class ByteFallback(Decoder):
    def operations(self) -> Operations:
        return [JoinBytes()]


@dataclass(frozen=True)
class WordPieceDecoder(Decoder):
    prefix: str = "##"
    cleanup: bool = True

    def operations(self) -> Operations:
        spacing = [Edit("", " ", LATER, at="start"), Edit(f" {self.prefix}", "", LATER, at="start")]
        return [*spacing, *_cleanup(self.cleanup)]


@dataclass(frozen=True)
class MetaspaceDecoder(MetaspaceSettings, Decoder):
    def operations(self) -> Operations:
        if self.prepend_scheme == "never":
            return [Edit(self.replacement, " ")]
        return [Edit(self.replacement, "", FIRST), Edit(self.replacement, " ", LATER)]


@dataclass(frozen=True)
class BPEDecoder(Decoder):
    suffix: str = "</w>"

    def operations(self) -> Operations:
        return [Edit(self.suffix, " ", EARLIER), Edit(self.suffix, "", LAST)]


@dataclass(frozen=True)
class CTCDecoder(Decoder):
    pad_token: str = "<pad>"
    word_delimiter_token: str = "|"
    cleanup: bool = True

    def operations(self) -> Operations:
        spaces = [Edit(self.word_delimiter_token, " ")] if self.cleanup else []
        return [DropRepeats(), Edit(self.pad_token, ""), *_cleanup(self.cleanup), *spaces, DropEmpty()]


@dataclass(frozen=True)
class ReplaceDecoder(Decoder):
    pattern: dict[str, str]
    content: str

    def __post_init__(self) -> None:
        check_pattern(self.pattern)

    def operations(self) -> Operations:
        ((kind, pattern),) = self.pattern.items()
        return [Edit(pattern, self.content, is_regex=kind == "Regex")]


@dataclass(frozen=True)
class StripDecoder(Decoder):
    content: str = " "
    start: int = 0
    stop: int = 0

    def __post_init__(self) -> None:
        if len(self.content) != 1 or not (0 <= self.start <= 64 and 0 <= self.stop <= 64):
            raise ValueError(f"The decoder Strip takes one character, up to 64 times from each end, unlike {self}.")

    def operations(self) -> Operations:
        return [*[Edit(self.content, "", at="start")] * self.start, *[Edit(self.content, "", at="end")] * self.stop]


def _cleanup(wanted: bool) -> list[Edit]:
    return [Edit(old, new) for old, new in _CLEANUP.items() if wanted]
