"""tokenpipe verify"""

from pathlib import Path

import click

import tokenpipe as tp
from tokenpipe.cli import parameters
from tokenpipe.cli.printing import examples, print_json


@click.command(epilog=examples("verify tokens"))
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@parameters.as_json
def verify(folder: Path, as_json: bool) -> None:
    """Compare the token files in FOLDER with their checksums, as after a copy."""
    dataset = tp.TokenDataset(folder)
    dataset.verify(progress=True)
    if as_json:
        print_json({"folder": str(folder), "documents": len(dataset)})
    else:
        click.echo(f"All files in {folder} match their checksums")
