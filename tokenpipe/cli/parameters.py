"""The arguments and options that several commands take."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click


def _field(context: click.Context, parameter: click.Parameter, name: str | None) -> str | int | None:
    return int(name) if name is not None and name.isdecimal() else name


def _options(context: click.Context, parameter: click.Parameter, settings: tuple[str, ...]) -> dict[str, Any]:
    options = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise click.BadParameter(f"{setting!r} is not NAME=VALUE.")
        try:
            value = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except ValueError:
            value = text
        options[name.replace("-", "_")] = value
    return options


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    for parameter in [
        click.option("--genes", help="In .h5ad, the column of var that holds the gene ids, if its index does not."),
        click.option("--layer", help='In .h5ad, the layer that holds the counts, or "raw".'),
        click.option(
            "--field",
            callback=_field,
            help="The field that holds the text; in a table without a header, its number from 0.",
        ),
        click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)),
    ]:
        command = parameter(command)
    return command


tokenizer = click.argument("tokenizer")
options = click.option(
    "--option",
    "-o",
    "options",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_options,
    help="Any option of the tokenizer, such as on_unknown=drop. May be repeated.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
ray = click.option("--ray", metavar="ADDRESS", help='Do the work on this Ray cluster; "auto" finds a running one.')
out_folder = click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder to write."
)
