"""tokenpipe encode"""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

import tokenpipe as tp
from tokenpipe.cli import parameters
from tokenpipe.cli.opening import open_tokenizer
from tokenpipe.cli.printing import examples, print_json


@click.command(
    epilog=examples(
        "encode tok corpus.txt --out tokens",
        "encode tok genome.fna.gz --out tokens",
        "encode tok /data/*.parquet --field text --out /data/tokens --ray auto",
    )
)
@parameters.tokenizer
@parameters.reads_files
@parameters.out_folder
@click.option("--shard-bytes", type=click.IntRange(1), help="About how much input makes a shard; 64 MB by default.")
@click.option(
    "--output-format",
    default="tokenpipe",
    type=click.Choice(["tokenpipe", "megatron"]),
    help="With megatron, --out is the prefix of a .bin and an .idx.",
)
@parameters.kind
@parameters.options
@parameters.ray
@parameters.storage_options
@parameters.as_json
def encode(
    tokenizer: str,
    out: Path,
    shard_bytes: int | None,
    kind: str | None,
    options: dict[str, Any],
    as_json: bool,
    **given: Any,
) -> None:
    """Write the ids of each document to token files, for tp.TokenDataset.

    FILES are text, JSON, tables, Parquet, FASTA, FASTQ, or cells: .h5ad, .loom, zarr, and 10x's .h5 or folder.
    If it is interrupted, run the same command again.
    """
    from tokenpipe.formats.token_files import read_manifest

    if shard_bytes is not None:
        given["shard_bytes"] = shard_bytes
    loaded = open_tokenizer(tokenizer, kind, options)
    with redirect_stdout(sys.stderr):  # Ray prints its notices
        dataset = tp.encode_files(loaded, out=out, progress=True, **given)
    if given["output_format"] == "megatron":
        result = {"out": str(out), "documents": len(dataset)}
        return print_json(result) if as_json else click.echo(f"{out} holds {len(dataset):,} documents for Megatron")
    manifest = read_manifest(out)
    result = {name: manifest[name] for name in ["documents", "tokens", "dtype", "fingerprint"]}
    if as_json:
        print_json({"out": str(out), "shards": len(manifest["shards"]), **result})
    else:
        click.echo(f"{out} holds {result['documents']:,} documents, {result['tokens']:,} tokens as {result['dtype']}")
