"""tokenpipe export"""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

import tokenpipe as tp
from tokenpipe.cli import parameters
from tokenpipe.cli.opening import open_tokenizer
from tokenpipe.cli.printing import examples, print_json
from tokenpipe.core.files import replacing
from tokenpipe.core.storage.urls import is_url

# The function in `tp.export`, and the usual file.
_ROUTES = {
    "torchscript": ("torchscript", "tokenizer.pt"),
    "pt2": ("program", "tokenizer.pt2"),
    "onnx": ("onnx", "tokenizer.onnx"),
}


@click.command(epilog=examples("export tok --format torchscript", "export tok --format onnx -o max_length=128"))
@parameters.tokenizer
@click.option("--format", "format", required=True, type=click.Choice(list(_ROUTES)), help="The kind of file.")
@click.option(
    "--out",
    type=parameters.Location(dir_okay=False),
    help="The file to write; by default tokenizer.pt, .pt2 or .onnx.",
)
@parameters.force
@parameters.kind
@parameters.options
@parameters.storage_options
@parameters.as_json
def export(
    tokenizer: str, format: str, out: Path | None, force: bool, kind: str | None, options: dict[str, Any], as_json: bool
) -> None:
    """Write a tokenizer as one file that runs without tokenpipe."""
    route, usual = _ROUTES[format]
    out = out or Path(usual)
    parameters.check_replaceable(out, force)
    with replacing(out) if is_url(out) else nullcontext(out) as local:
        getattr(tp.export, route)(open_tokenizer(tokenizer, kind, options), local)
    if as_json:
        print_json({"out": str(out), "format": format, "bytes": out.stat().st_size})
    else:
        click.echo(f"Saved {out} ({out.stat().st_size:,} bytes), and checked it against the tokenizer")
