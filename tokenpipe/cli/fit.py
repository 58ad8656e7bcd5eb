"""tokenpipe fit"""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

import tokenpipe as tp
from tokenpipe.cli import parameters
from tokenpipe.cli.parameters import KINDS
from tokenpipe.cli.printing import examples, print_json

_SIZE_NAMES = {"word": "max_size", "gene": "max_size"} | dict.fromkeys(["wordpiece", "bpe", "unigram"], "vocab_size")
_OTHER_TOKENIZER_FILES = ["vocab.txt", "merges.txt", "*.model", "*.tiktoken"]


@click.command(
    epilog=examples(
        "fit corpus.txt --kind word --min-freq 2 -o lowercase=true --out tok",
        "fit captions.json --kind caption --field caption --out tok",
        "fit *.parquet --kind bpe --field text --vocab-size 8000 --out tok",
    )
)
@parameters.reads_files
@click.option("--kind", required=True, type=click.Choice(KINDS), help="The family of the tokenizer.")
@parameters.out_folder
@parameters.force
@click.option("--min-freq", default=1, type=click.IntRange(0), help="Leave out what is rarer than this.")
@click.option("--vocab-size", type=click.IntRange(1), help="The most tokens. For subwords, 30000 by default.")
@parameters.options
@parameters.ray
@parameters.storage_options
@parameters.as_json
def fit(
    kind: str, out: Path, force: bool, vocab_size: int | None, options: dict[str, Any], as_json: bool, **given: Any
) -> None:
    """Learn a tokenizer from files, and save it."""
    if vocab_size is not None:
        if kind not in _SIZE_NAMES:
            raise click.UsageError(f"--kind {kind} takes no --vocab-size. Use --min-freq.")
        given[_SIZE_NAMES[kind]] = vocab_size
    from tokenpipe.formats.folder import holds_tokenizer
    from tokenpipe.pretrained import FAMILIES

    if not force and (holds_tokenizer(out) or any(any(out.glob(name)) for name in _OTHER_TOKENIZER_FILES)):
        raise FileExistsError(f"{out} holds a tokenizer. Choose another --out, or pass --force to replace it.")
    with redirect_stdout(sys.stderr):  # Ray prints its notices
        tokenizer = tp.fit_files(FAMILIES[kind], progress=True, **given | options)
    if not tokenizer.row_encoder.spec.vocabulary.ordinary_ids():
        raise ValueError("Nothing was learnt, so nothing is saved: the files hold no text, or --min-freq is too high.")
    tokenizer.save_pretrained(out)
    if as_json:
        print_json({"out": str(out), "kind": kind, "vocab_size": tokenizer.vocab_size})
    else:
        click.echo(f"Saved a {kind} tokenizer of {tokenizer.vocab_size:,} tokens in {out}")
