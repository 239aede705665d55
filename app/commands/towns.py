"""What `simulate`, `demo` and `evaluate` share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from femtowatch.commands import output
from femtowatch.report.model import duration, utc
from femtowatch.simulator.town.settings import PAPER, PRESETS
from femtowatch.topics.errors import InputError

if TYPE_CHECKING:
    from femtowatch.simulator.truth import Fault, Scenario

seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=1, show_default=True, help="The same seed gives the same run."
)


def town_option(default_help: str) -> Callable[[Any], Any]:
    choices = click.Choice([*PRESETS, PAPER], case_sensitive=False)
    return click.option("--town", type=choices, help=f"A preset, which town settings change. [default: {default_help}]")


def open_town(preset: str, changed: dict[str, Any], seed: int, live: bool = False) -> "Scenario":
    from femtowatch.simulator.papers.cod import world
    from femtowatch.simulator.town.live import live_town
    from femtowatch.simulator.town.simulation import simulate

    if preset != PAPER:
        return (live_town if live else simulate)(PRESETS[preset].but(**changed), seed)
    if changed or live:
        raise InputError("the paper's world is fixed: it takes no town setting, and cannot be live")
    return world.PaperRun(seed)


def announce(fault: "Fault") -> None:
    output.note(f"{utc(fault.start)}  injected      {fault.cell}: {fault.kind} for {duration(fault.end - fault.start)}")
