"""The `femtowatch` command."""

import importlib
import pkgutil
import sys

import click

from femtowatch import commands
from femtowatch.topics.errors import InputError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="femtowatch")
def cli() -> None:
    """Find dead small cells in seconds, from what nearby phones and cells already measure."""


for _module in pkgutil.iter_modules(commands.__path__):
    if _command := getattr(importlib.import_module(f"{commands.__name__}.{_module.name}"), "command", None):
        cli.add_command(_command)


def main() -> None:
    try:
        cli()
    except (InputError, OSError) as error:
        click.echo(f"femtowatch: {error}", err=True)
        sys.exit(2)
