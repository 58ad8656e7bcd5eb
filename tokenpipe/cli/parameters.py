"""The arguments and options that several commands take."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tokenpipe.core.storage.urls import as_path, is_url

KINDS = ["word", "caption", "char", "wordpiece", "bpe", "unigram", "gene", "dna", "kmer"]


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


def given_storage_options() -> dict[str, Any]:
    return click.get_current_context().meta.get("storage_options", {})


def _storage_options(context: click.Context, parameter: click.Parameter, settings: tuple[str, ...]) -> None:
    context.meta["storage_options"] = _options(context, parameter, settings)


class Location(click.Path):
    """A path, a pattern, the prefix of a Megatron pair, or a URL."""

    def convert(self, value: Any, parameter: click.Parameter | None, context: click.Context | None) -> Any:
        path = as_path(value, given_storage_options())
        if not (is_url(path) or re.search(r"[*?[]", str(path)) or Path(f"{path}.idx").is_file()):
            super().convert(str(path), parameter, context)
        return path


def reads_text(command: Callable[..., None]) -> Callable[..., None]:
    for parameter in [
        click.option(
            "--document",
            type=click.Choice(["line", "paragraph", "file"]),
            help="What a document is in plain text; a line by default.",
        ),
        click.option("--format", metavar="NAME", help="txt, csv, jsonl and so on, where a file's ending does not say."),
        click.option("--encoding", metavar="NAME", help="Such as latin-1; UTF-8 by default."),
        click.option(
            "--field",
            callback=_field,
            help="The field that holds the text; in a table without a header, its number from 0.",
        ),
    ]:
        command = parameter(command)
    return command


def _selecting(flag: str, help: str) -> Callable[..., Any]:
    def by_column(context: click.Context, parameter: click.Parameter, settings: tuple[str, ...]) -> Any:
        values: dict[str, list[str]] = {}
        for setting in settings:
            column, equals, value = setting.partition("=")
            if not equals:
                raise click.BadParameter(f"{setting!r} is not COLUMN=VALUE.")
            values.setdefault(column, []).append(value)
        return values or None

    return click.option(flag, multiple=True, metavar="COLUMN=VALUE", callback=by_column, help=help)


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    for parameter in [
        _selecting("--exclude", "Leave out the cells with this value in obs. May be repeated."),
        _selecting("--where", "Keep only the cells with this value in obs. Repeat it for more values or columns."),
        click.option(
            "--genes",
            multiple=True,
            callback=lambda context, parameter, names: names[0] if len(names) == 1 else names or None,
            help="Of cells, the column of var with the gene ids, if its index is not. Give it once, or for each file.",
        ),
        click.option("--layer", help='Of cells, the layer that holds the counts, or "raw".'),
        click.argument("files", nargs=-1, required=True, type=Location(exists=True)),
    ]:
        command = parameter(command)
    return reads_text(command)


kind = click.option(
    "--kind", type=click.Choice(KINDS), help="The family, if TOKENIZER is a bare vocabulary such as vocab.txt."
)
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
storage_options = click.option(
    "--storage-option",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_storage_options,
    is_eager=True,
    expose_value=False,
    help="An option of fsspec for URLs, such as endpoint_url=... May be repeated.",
)
dtype = click.option("--dtype", metavar="TYPE", help="Of the ids in a bare .bin, if not the smallest that fits.")
force = click.option("--force", is_flag=True, help="Replace what is at --out.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
ray = click.option("--ray", metavar="ADDRESS", help='Do the work on this Ray cluster; "auto" finds a running one.')
out_folder = click.option("--out", required=True, type=Location(file_okay=False), help="The folder to write.")


def check_replaceable(out: Path, force: bool) -> None:
    if out.exists() and not force:
        raise FileExistsError(f"{out} exists. Choose another --out, or pass --force to replace it.")
