"""tokenpipe show"""

import re
import shutil
from itertools import cycle
from typing import Any

import click

from tokenpipe.cli import parameters
from tokenpipe.cli.opening import open_tokenizer
from tokenpipe.cli.printing import examples, print_json
from tokenpipe.core.escapes import visible
from tokenpipe.core.files import parse_json

_COLOURS = ["bright_cyan", "bright_yellow", "bright_green", "bright_magenta"]
_ROW_FIELDS = "messages|conversations|instruction|completion|chosen"
_CONVERSATION = re.compile(rf'\s*(\[\s*\{{.*"(role|from)"|\{{.*"({_ROW_FIELDS})")\s*:', re.DOTALL)


@click.command(
    epilog=examples(
        'show tok "some text"',
        'show tok "$(head -n 1 chats.jsonl)"',
        'show openai-community/gpt2 "Hello, world"',
        "show tok",
    )
)
@parameters.tokenizer
@click.argument("text", required=False)
@parameters.kind
@parameters.options
@parameters.storage_options
@parameters.as_json
def show(tokenizer: str, text: str | None, kind: str | None, options: dict[str, Any], as_json: bool) -> None:
    """Show the tokens of a text with their ids, or a summary of the tokenizer.

    If the tokenizer has a chat template, TEXT may be a conversation as JSON. What is learnt of it is marked with ^.
    """
    loaded = open_tokenizer(tokenizer, kind, options)
    if text is None:
        summary = _summary(loaded)
        print_json(summary) if as_json else _print_summary(summary, repr(loaded))
    elif getattr(loaded, "chat_template", None) and _CONVERSATION.match(text):
        shown = loaded.show(parse_json(text, "The conversation"))
        columns = {"tokens": "token", "ids": "id", "learnt": "is_learnt"}
        listed = {name: [getattr(token, field) for token in shown.tokens] for name, field in columns.items()}
        print_json(listed) if as_json else click.echo(repr(shown))
    else:
        ids = loaded.encode(text)
        tokens = loaded.vocab.lookup_tokens(ids)
        print_json({"tokens": tokens, "ids": ids}) if as_json else _print_tokens(tokens, ids, loaded.unk_id)


def _summary(tokenizer: Any) -> dict[str, Any]:
    from tokenpipe.tokenizers.fingerprint import fingerprint

    spec = tokenizer.row_encoder.spec
    return {
        "kind": tokenizer.family,
        "vocab_size": tokenizer.vocab_size,
        "roles": {
            role: {"token": spec.vocab.lookup_token(at), "id": at}
            for role, at in spec.role_ids.items()
            if at is not None
        },
        "on_unknown": tokenizer.on_unknown,
        "first_tokens": list(spec.vocabulary.ordinary_ids())[:12],
        "fingerprint": fingerprint(tokenizer),
    }


def _print_summary(summary: dict[str, Any], heading: str) -> None:
    lines = {"kind": summary["kind"], "tokens": f"{summary['vocab_size']:,}"}
    lines |= {role: f"{named['token']} ({named['id']})" for role, named in summary["roles"].items()}
    lines |= {"on_unknown": summary["on_unknown"], "first tokens": " ".join(summary["first_tokens"])}
    click.echo(visible(heading))
    for name, value in (lines | {"fingerprint": summary["fingerprint"]}).items():
        click.echo(f"  {name:13}{visible(value)}")


def _print_tokens(tokens: list[str], ids: list[int], unk_id: int | None) -> None:
    """Each token with its id after it: one above the other, wide characters would not line up."""
    line: list[str] = []
    room = width = shutil.get_terminal_size().columns
    for token, token_id, colour in zip(map(visible, tokens), ids, cycle(_COLOURS)):
        size = len(f"{token}:{token_id} ")
        if line and size > room:
            click.echo(" ".join(line))
            line, room = [], width
        shown = click.style(token, fg="black", bg="bright_red" if token_id == unk_id else colour)
        line.append(shown + click.style(f":{token_id}", dim=True))
        room -= size
    click.echo(" ".join(line))
