"""tokenpipe verify"""

from pathlib import Path

import click

import tokenpipe as tp
from tokenpipe.cli import parameters
from tokenpipe.cli.opening import open_tokenizer
from tokenpipe.cli.printing import examples, print_json


@click.command(epilog=examples("verify tokens", "verify train.bin --tokenizer tok"))
@click.argument("files", nargs=-1, required=True, type=parameters.Location(exists=True))
@click.option("--tokenizer", help="The one that wrote them. Then the ids of a .bin are checked against its vocabulary.")
@parameters.dtype
@parameters.storage_options
@parameters.as_json
def verify(files: tuple[Path, ...], tokenizer: str | None, dtype: str | None, as_json: bool) -> None:
    """Check token files, as after a copy.

    FILES are a folder from encode, which has checksums, or .bin files of Megatron, llm.c or nanoGPT.
    """
    from tokenpipe.data.tokens import are_other_token_files, id_type
    from tokenpipe.formats.other_token_files import check_sizes
    from tokenpipe.readers.paths import list_paths

    paths, name, documents = list_paths(files), ", ".join(map(str, files)), None
    are_others = are_other_token_files(paths[0])
    if are_others and tokenizer is None:
        check_sizes(paths, None if dtype is None else id_type(dtype))
        message = f"The sizes and indexes of {name} are right. To check the ids too, pass --tokenizer"
    else:
        dataset = tp.TokenDataset(
            paths, tokenizer=open_tokenizer(tokenizer, None, {}) if tokenizer else None, dtype=dtype
        )
        dataset.verify(progress=True)
        documents = len(dataset)
        message = (
            f"All ids in {name} are in the vocabulary" if are_others else f"All files in {name} match their checksums"
        )
    print_json({"folder": name, "documents": documents}) if as_json else click.echo(message)
