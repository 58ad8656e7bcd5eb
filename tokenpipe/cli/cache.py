"""tokenpipe cache"""

import shutil

import click

from tokenpipe.cli import parameters
from tokenpipe.cli.printing import examples, print_json
from tokenpipe.core.escapes import visible


@click.command(epilog=examples("cache", "cache --clear"))
@click.option("--clear", is_flag=True, help="Remove it all. Do not do this while a run is using it.")
@parameters.as_json
def cache(clear: bool, as_json: bool) -> None:
    """List or clear the cache of encoded data, indexes, fetched shards and tokenizers' tables.

    To keep it in another place, set XDG_CACHE_HOME.
    """
    from tokenpipe.core.storage.cache import cache_folder
    from tokenpipe.readers.cache import cache_entries

    folder, entries = cache_folder(), cache_entries()
    if clear:
        for part in filter(lambda part: part.is_dir(), folder.glob("*")):
            shutil.rmtree(part)
    if as_json:
        return print_json({"folder": str(folder), "entries": entries, "cleared": clear})
    for entry in [] if clear else entries:
        click.echo(f"{entry['bytes'] / 1e6:10,.1f} MB  {entry['path']}  {visible(entry['source'])}".rstrip())
    total = sum(entry["bytes"] for entry in entries) / 1e6
    click.echo(f"Removed {total:,.1f} MB from {folder}" if clear else f"{folder} holds {total:,.1f} MB")
