"""The `femtowatch` command."""

import atexit
import functools
import gc
import importlib
import io
import os
import pkgutil
import signal
import sys
from typing import Any

import click

from femtowatch import commands
from femtowatch.commands import options
from femtowatch.report.model import printable
from femtowatch.topics.errors import InputError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Ctrl-C and a closed pipe end a command quietly, with the status that a shell gives them."""
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more at exit
            sys.exit(141)
        except (InputError, OSError) as error:
            named = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
            click.echo(f"femtowatch: {printable(named or str(error))}", err=True)
            sys.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="femtowatch")
def cli() -> None:
    """Find dead small cells in seconds, from what nearby phones and cells already measure."""


for _module in pkgutil.iter_modules(commands.__path__):
    if _command := getattr(importlib.import_module(f"{commands.__name__}.{_module.name}"), "command", None):
        _command.format_options = functools.partial(options.format_by_section, _command)
        _command.short_help = _command.help.partition("\n")[0]  # or click cuts it to fit one line
        cli.add_command(_command)


def main() -> None:
    # Our matrices are small: a pool of BLAS threads only spins, and costs start-up time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Looking for cycles among numba's objects, while it loads and again at exit, is a third of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does, where the locale is ASCII
    cli()
