"""The `tokenpipe` command. Commands only parse, call and print, and import torch only once they run."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import click

from tokenpipe.cli.cache import cache
from tokenpipe.cli.compile import compile_kernels
from tokenpipe.cli.decode import decode
from tokenpipe.cli.demo import demo
from tokenpipe.cli.encode import encode
from tokenpipe.cli.export import export
from tokenpipe.cli.fit import fit
from tokenpipe.cli.printing import examples
from tokenpipe.cli.show import show
from tokenpipe.cli.stats import stats
from tokenpipe.cli.verify import verify
from tokenpipe.core.escapes import visible

_FLAGS = {
    r"\b(field|genes|where|exclude)=(?=[ .])": r"--\1",
    r'\b(encoding|format)="([\w-]+)"': r"--\1 \2",
    r"for_genes\(adata[^)]*\) or CellDataset\(path, genes=(\S+)\)": r"--genes \1",
    r"CellDataset\(\.\.\., (layer=\S+)\)": r"\1",
    r"\blayer=(?=['\"])": "--layer ",
    r"\bstorage_options=": "--storage-option",
    r"\bcheck dtype=": "check --dtype",
    r"\blayer=None": "X (leave --layer out)",
    r"\bvocab_size=(?=\d)|^max_size ": "--vocab-size ",
    r"\bPass medians=PATH(.*) pass medians=None": r"Pass -o medians=PATH\1 pass -o medians=null",
    r'choose on_unknown="drop"': "choose -o on_unknown=drop",
}


class Commands(click.Group):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        with _in_one_line(context) if arguments else nullcontext():  # with none, click prints the help
            return super().parse_args(context, arguments)

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        """click would cut each summary to one line."""
        summaries = [(name, command.get_short_help_str(limit=1000)) for name, command in sorted(self.commands.items())]
        with formatter.section("Commands"):
            formatter.write_dl(summaries)

    def invoke(self, context: click.Context) -> Any:
        with _in_one_line(context):
            return super().invoke(context)


@contextmanager
def _in_one_line(context: click.Context) -> Iterator[None]:
    """Warnings and bad input, without a traceback or the usage."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    except BrokenPipeError:  # as after `| head`, which click ends quietly
        raise
    except click.UsageError as error:
        problem, path = _one_line(error.format_message()).rstrip("."), (error.ctx or context).command_path
        click.echo(f"Error: {problem}. See '{path} --help'.", err=True)
        context.exit(error.exit_code)
    except (ImportError, OSError, TypeError, ValueError) as error:
        raise click.ClickException(_one_line(error)) from None


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {_one_line(message)}", err=True)


def _one_line(message: object) -> str:
    """Messages quote the user's files, and speak of Python's arguments."""
    text = re.sub(r"\s*\n\s*", " ", str(message).strip())
    for python, flag in _FLAGS.items():
        text = re.sub(python, flag, text)
    return visible(text)


@click.group(
    cls=Commands,
    commands=[fit, show, decode, stats, encode, verify, cache, export, compile_kernels, demo],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog=examples(
        "fit corpus.txt --kind word --out tok",
        'show tok "some text"',
        "stats tok corpus.txt",
        "encode tok corpus.txt --out tokens",
    ),
)
@click.version_option(package_name="tokenpipe")
def main() -> None:
    """Tokenizers that are PyTorch modules.

    A TOKENIZER is a saved folder, a tokenizer.json, the name of a model on the Hugging Face hub, or a bare
    vocabulary such as vocab.txt.
    """
