"""tokenpipe stats"""

from typing import Any

import click

from tokenpipe.cli import parameters
from tokenpipe.cli.opening import open_tokenizer
from tokenpipe.cli.printing import examples, print_json, print_table
from tokenpipe.core.escapes import visible

BAR_WIDTH = 40


@click.command(
    epilog=examples(
        "stats tok corpus.txt",
        "stats tok reviews.csv --field text --max-length 128 --max-length 256",
        "stats tok chats.jsonl",
        "stats tok cells.h5ad --layer raw",
    )
)
@parameters.tokenizer
@parameters.reads_files
@click.option("--max-length", "max_lengths", multiple=True, type=click.IntRange(1, 2**62), help="A limit to try out.")
@click.option("--batch-size", default=32, type=click.IntRange(1, 2**31), help="For the share of padding.")
@parameters.dtype
@parameters.kind
@parameters.options
@parameters.storage_options
@parameters.as_json
def stats(
    tokenizer: str,
    max_lengths: tuple[int, ...],
    batch_size: int,
    dtype: str | None,
    kind: str | None,
    options: dict[str, Any],
    as_json: bool,
    **given: Any,
) -> None:
    """Report unknown tokens and lengths, and what cutting and padding would cost.

    FILES may also be token files. Of conversations, it reports the share that is learnt, and the rows that are refused.
    """
    from tokenpipe.corpus.conversations import collator_for, describe_conversations
    from tokenpipe.corpus.statistics import describe
    from tokenpipe.data.tokens import TokenDataset, are_token_files
    from tokenpipe.readers.kinds import open_sources
    from tokenpipe.readers.matrices.selection import selection_of
    from tokenpipe.readers.paths import list_paths
    from tokenpipe.readers.source import ReadOptions

    loaded = open_tokenizer(tokenizer, kind, options)
    paths = list_paths(given.pop("files"))
    are_tokens = given["format"] is None and are_token_files(paths[0])
    for name, value in given.items() if are_tokens else [("dtype", dtype)]:
        if value is not None:
            raise click.UsageError(f"--{name} is {'not ' * are_tokens}for token files.")
    given["selection"] = selection_of(given.pop("where"), given.pop("exclude")) or None
    sources = (
        TokenDataset(paths, tokenizer=loaded, dtype=dtype)
        if are_tokens
        else open_sources(paths, ReadOptions(**given), type(loaded))
    )
    if isinstance(sources, list) and (collator := collator_for(loaded, sources[0])) is not None:
        report = describe_conversations(collator, sources, max_lengths, batch_size)
    else:
        report = describe(loaded, sources, max_lengths, batch_size, progress=True)
    if as_json:
        return print_json(report)
    click.echo(f"{report['documents']:,} documents, {report['tokens']:,} tokens")
    if "refused" in report:
        _print_learnt(report)
    else:
        _print_genes(report["genes"]) if report["genes"] else _print_unknown(report)
    if report["documents"]:
        _print_lengths(report)
        _print_limits(report)


def _print_learnt(report: dict[str, Any]) -> None:
    click.echo(f"\nLearnt: {report['learnt']:,} ({report['learnt_rate']:.2%})")
    click.echo(f"\nRefused rows: {len(report['refused']):,}")
    for row in report["refused"]:
        click.echo(visible(f"  {row['file']}, {row['place']}: {row['reason']}"))


def _print_genes(reports: dict[str, dict[str, Any]]) -> None:
    from tokenpipe.cells.columns import MatchReport

    for path, report in reports.items():
        click.echo(f"\n{visible(path)}")
        for line in repr(MatchReport(**report)).split("\n"):
            click.echo(f"  {visible(line)}")


def _print_unknown(report: dict[str, Any]) -> None:
    click.echo(f"\nUnknown: {report['unknown']:,} ({report['unknown_rate']:.2%})")
    if 0 < report["unknowns_examined"] < report["unknown"]:
        click.echo(f"The commonest among {report['unknowns_examined']:,} of them, from the first documents:")
    for unknown in report["commonest_unknowns"]:
        token = unknown["token"]
        click.echo(f"  {unknown['count']:>9,}  {visible(repr(token) if token.isspace() else token)}")


def _print_lengths(report: dict[str, Any]) -> None:
    summary = ", ".join(f"{name} {round(value, 1):,}" for name, value in report["lengths"].items())
    click.echo(f"\nLengths, with special tokens: {summary}")
    most = max(part["documents"] for part in report["histogram"])
    bars = [("#" * -(-BAR_WIDTH * part["documents"] // most)).ljust(BAR_WIDTH) for part in report["histogram"]]
    print_table(
        [
            [f"{part['from']:,}-{part['to']:,}", f"{part['documents']:,}", bar]
            for part, bar in zip(report["histogram"], bars, strict=True)
        ]
    )


def _print_limits(report: dict[str, Any]) -> None:
    click.echo(f"\nWhat is cut, and how much of a shuffled batch of {report['batch_size']} is padding:")
    names = ["documents_cut", "tokens_cut", "padding_to_longest", "padding_to_max_length"]
    rows = [
        [str(limit["max_length"] or "none"), *(f"{limit[name]:.1%}" for name in names)]
        for limit in report["max_lengths"]
    ]
    print_table([["max_length", "documents cut", "tokens cut", "padded to longest", "to max_length"], *rows])
