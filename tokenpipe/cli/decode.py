"""tokenpipe decode"""

import re
import sys
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import click

from tokenpipe.cli import parameters
from tokenpipe.cli.opening import open_tokenizer
from tokenpipe.cli.printing import examples, print_json
from tokenpipe.core.escapes import visible
from tokenpipe.core.storage.urls import as_path


@click.command(
    epilog=examples("decode tok 5 17 3", 'decode tok "[5, 17, 3]"', "decode tok < ids.txt", "decode tok train.bin 0")
)
@parameters.tokenizer
@click.argument("ids", nargs=-1)
@click.option("--skip-special-tokens", is_flag=True, help="Leave out padding and the like.")
@parameters.dtype
@parameters.kind
@parameters.options
@parameters.storage_options
@parameters.as_json
def decode(
    tokenizer: str,
    ids: tuple[str, ...],
    skip_special_tokens: bool,
    dtype: str | None,
    kind: str | None,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    """Turn ids into text.

    Without IDS, each line of the standard input is a row of them. IDS may also be token files, followed by the
    numbers of the documents to print, from 0. Without numbers, all are printed.
    """
    loaded = open_tokenizer(tokenizer, kind, options)
    for text in _texts(loaded, ids, dtype, skip_special_tokens):
        if as_json:
            print_json({"text": text})
        elif sys.stdout.isatty():
            click.echo("\n".join(map(visible, text.split("\n"))))
        else:
            click.echo(text, color=True)  # exactly: click would take escape sequences out


def _texts(tokenizer: Any, words: tuple[str, ...], dtype: str | None, skips: bool) -> Iterator[str]:
    from tokenpipe.data.tokens import TokenDataset

    options = parameters.given_storage_options()
    if files := list(takewhile(lambda word: _names_files(word, options), words)):
        dataset = TokenDataset(files, tokenizer=tokenizer, dtype=dtype, storage_options=options)
        for number in _read_ids(" ".join(words[len(files) :])) or range(len(dataset)):
            if not 0 <= number < len(dataset):
                raise ValueError(f"There is no document {number}: there are {len(dataset):,}.")
            yield tokenizer.decode(dataset[number], skips)
        return
    if dtype is not None:
        raise click.UsageError("--dtype is for token files.")
    for number, line in enumerate([" ".join(words)] if words else sys.stdin, 1):
        try:
            yield tokenizer.decode(_read_ids(line), skips)
        except ValueError as error:
            raise ValueError(error if words else f"Line {number}: {error}") from None


def _names_files(word: str, options: dict[str, Any]) -> bool:
    from tokenpipe.data.tokens import are_token_files

    return not re.fullmatch(r"[-0-9\s,\[\]]*", word) and ("*" in word or are_token_files(as_path(word, options)))


def _read_ids(line: str) -> list[int]:
    words = re.findall(r"[^\s,\[\]]+", line.removeprefix("\ufeff"))
    for word in words:
        if not re.fullmatch(r"-?[0-9]{1,18}", word):
            raise ValueError(f"{word!r:.60} is not an id. Give whole numbers, with spaces or commas between.")
    return list(map(int, words))
