"""tokenpipe compile"""

import sys
from typing import Any

import click

from tokenpipe.cli import parameters
from tokenpipe.cli.opening import open_tokenizer
from tokenpipe.cli.printing import examples, print_json


@click.command("compile", epilog=examples("compile", "compile tok -o max_length=128"))
@click.argument("tokenizers", nargs=-1)
@parameters.kind
@parameters.options
@parameters.storage_options
@parameters.as_json
def compile_kernels(tokenizers: tuple[str, ...], kind: str | None, options: dict[str, Any], as_json: bool) -> None:
    """Compile the CPU kernels ahead of time, so that no first call has to.

    Those that the TOKENIZERS use, or without any, those of all families and of tokenizer.json's steps.
    """
    if (options or kind) and not tokenizers:
        raise click.UsageError("Options need a TOKENIZER.")
    from tqdm import tqdm

    from tokenpipe.cli.first_calls import make_first_calls, sample_tokenizers
    from tokenpipe.jit.compiler import check_cache

    check_cache()
    opened = [open_tokenizer(name, kind, options) for name in tokenizers] or sample_tokenizers()
    for tokenizer in tqdm(opened, unit="tokenizer", disable=not sys.stderr.isatty(), leave=False):
        make_first_calls(tokenizer)
    check_cache()
    if as_json:
        print_json({"tokenizers": len(opened)})
    else:
        click.echo("The kernels are compiled and cached")
