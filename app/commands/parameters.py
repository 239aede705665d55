"""The arguments and options that several commands take."""

import math
import sys
from collections.abc import Callable
from datetime import tzinfo
from pathlib import Path
from typing import Any

import click

from femtowatch.commands import options
from femtowatch.feeds.settings import FeedSettings
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.report.model import moment
from femtowatch.topics.errors import InputError

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)

paths = click.argument("paths", metavar="PATH...", nargs=-1, required=True)
optional_paths = click.argument("paths", metavar="[PATH...]", nargs=-1)
since = click.option("--from", "since", metavar="TIME", help="Start of the period, in --zone. [default: the input's]")
until = click.option("--to", "until", metavar="TIME", help="Its end; a date alone is that day's first moment.")


def period(
    since: str | None, until: str | None, zone: tzinfo, first: float = -math.inf, last: float = math.inf
) -> tuple[float, float]:
    """As `--from` and `--to` give it, with `first` and `last` for the ends that were left out."""
    start = moment(since, "--from", zone, first)
    end = moment(until, "--to", zone, last)
    if start >= end:
        raise InputError("the period is empty: give a --from before a --to. Left out, they are the input's ends")
    return start, end


def layout(piped: str, *others: str) -> Callable[[Any], Any]:
    """`--format`, which is a table on a terminal and otherwise `piped`."""
    return click.option(
        "--format",
        "layout",
        type=click.Choice(["table", piped, *others], case_sensitive=False),
        default=lambda: "table" if sys.stdout.isatty() else piped,
        help=f"How to print. [default: table on a terminal, else {piped}]",
    )


alarm_layout = layout("json", "ves", "ts28532")


def pipeline_settings(**others: Any) -> Callable[[options.Command], options.Command]:
    """`feed`, `detector` and `sensing`, for a command that runs the pipeline."""
    return options.settings(feed=FeedSettings, detector=DetectorSettings, sensing=SensingSettings, **others)
