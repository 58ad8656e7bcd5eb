"""The `tokenpipe` command. Commands only parse, call and print."""

from typing import Any

import click

from tokenpipe.cli.demo import demo


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (OSError, TypeError, ValueError) as error:  # bad input: one line, and no traceback
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands, commands=[demo])
@click.version_option(package_name="tokenpipe")
def main() -> None:
    """Tokenizers that are PyTorch modules."""
