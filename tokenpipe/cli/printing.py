"""What the commands print with."""

import json
from collections.abc import Sequence
from typing import Any

import click


def examples(*commands: str) -> str:
    """For the end of a help page. click does not rewrap a paragraph that follows a backspace."""
    return "\b\nExamples:\n" + "\n".join(f"  tokenpipe {command}" for command in commands)


def print_json(result: Any) -> None:
    click.echo(json.dumps(result))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  " + "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
