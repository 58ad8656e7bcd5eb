"""tokenpipe decode"""

import re
import sys
from typing import Any

import click

from tokenpipe.cli import parameters
from tokenpipe.cli.opening import open_tokenizer
from tokenpipe.cli.printing import examples, print_json
from tokenpipe.core.escapes import visible


@click.command(epilog=examples("decode tok 5 17 3", 'decode tok "[5, 17, 3]"', "decode tok < ids.txt"))
@parameters.tokenizer
@click.argument("ids", nargs=-1)
@click.option("--skip-special-tokens", is_flag=True, help="Leave out padding and the like.")
@parameters.kind
@parameters.options
@parameters.as_json
def decode(
    tokenizer: str,
    ids: tuple[str, ...],
    skip_special_tokens: bool,
    kind: str | None,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    """Turn ids into text.

    Without IDS, each line of the standard input is a row of them.
    """
    loaded = open_tokenizer(tokenizer, kind, options)
    for number, line in enumerate([" ".join(ids)] if ids else sys.stdin, 1):
        try:
            text = loaded.decode(_read_ids(line), skip_special_tokens)
        except ValueError as error:
            raise ValueError(error if ids else f"Line {number}: {error}") from None
        if as_json:
            print_json({"text": text})
        elif sys.stdout.isatty():
            click.echo("\n".join(map(visible, text.split("\n"))))
        else:
            click.echo(text, color=True)  # exactly: click would take escape sequences out


def _read_ids(line: str) -> list[int]:
    words = re.findall(r"[^\s,\[\]]+", line.removeprefix("\ufeff"))
    for word in words:
        if not re.fullmatch(r"-?[0-9]{1,18}", word):
            raise ValueError(f"{word!r:.60} is not an id. Give whole numbers, with spaces or commas between.")
    return list(map(int, words))
