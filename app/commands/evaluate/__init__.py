"""`femtowatch evaluate`: methods side by side, on a feed whose truth is known."""

from pathlib import Path
from typing import Any

import click

from femtowatch.commands import options, output, parameters, towns
from femtowatch.commands.parameters import INPUT_FILE, OUTPUT_FILE
from femtowatch.feeds.settings import FeedSettings
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.simulator.town.settings import TownSettings, changes
from femtowatch.topics.errors import InputError

METHODS = ("calibrated", "phones-only", "cod", "timer", "lists", "lof")
SWEEP = (10, 1, 0.1, 0.01, 0.001)


def _list_of(kind: click.ParamType) -> Any:
    def convert(ctx: click.Context, parameter: click.Parameter, text: str | None) -> list[Any]:
        items = [] if text is None else text.split(",")
        return list(dict.fromkeys(kind.convert(item.strip(), parameter, ctx) for item in items))

    return convert


@click.command("evaluate")
@parameters.optional_paths
@towns.town_option("demo, if no PATH is given")
@towns.seed_option
@click.option("--runs", type=click.IntRange(min=1), default=1, help="Pool this many runs, with seeds counting up.")
@click.option(
    "--truth",
    type=INPUT_FILE,
    help="The faults that the files hold; none is injected. [default: truth.json in a folder given]",
)
@click.option(
    "--tickets",
    type=INPUT_FILE,
    help="Score the files' alarms against this CSV of trouble tickets (Cell, Opened, Closed), with times in --zone.",
)
@click.option(
    "--methods",
    callback=_list_of(click.Choice(METHODS, case_sensitive=False)),
    help=f"Some of {', '.join(METHODS)}, with commas between. [default: all that can run]",
)
@click.option(
    "--budgets",
    callback=_list_of(click.FLOAT),
    help="False alarms per cell-day to try, with commas between. [default: the detector's]",
)
@click.option(
    "--plot",
    type=OUTPUT_FILE,
    help=f"Draw delay against false alarms, as PNG, SVG or PDF. Budgets then default to {','.join(map(str, SWEEP))}.",
)
@parameters.layout("json")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@options.settings(changed=TownSettings, feed=FeedSettings, detector=DetectorSettings, sensing=SensingSettings)
def command(
    paths: tuple[str, ...],
    town: str | None,
    seed: int,
    runs: int,
    truth: Path | None,
    tickets: Path | None,
    methods: list[str],
    budgets: list[float],
    plot: Path | None,
    layout: str,
    as_json: bool,
    changed: Any,
    feed: FeedSettings,
    detector: DetectorSettings,
    sensing: SensingSettings,
) -> None:
    """Score methods on a simulated town, or on your own files with faults injected.

    Files are taken as healthy, and their 20 most heard cells are each silenced for 30 minutes, after 40% of the time.
    --outages, --degraded, --not-serving, --fault-s, --drop-db and --learn-hours change that.
    With --tickets nothing is injected.
    """
    as_json = as_json or layout == "json"
    changed = changes(changed)
    if tickets:
        from femtowatch.commands.evaluate.tickets import run
        from femtowatch.commands.feed.rerun import Rerun

        if not paths:
            raise InputError("--tickets needs the feed's PATH")
        if town or truth or methods or plot or budgets or changed or runs > 1:
            raise InputError("--tickets scores the detector as it is set, and takes no option for a town or a contest")
        return run(tickets, Rerun(paths, feed, detector, sensing), feed, as_json)

    from femtowatch.commands.evaluate import contests
    from femtowatch.evaluation import trials
    from femtowatch.evaluation.comparison import Contest
    from femtowatch.topics.times import zone_named

    budgets = budgets or (list(SWEEP) if plot else [detector.false_alarms_per_cell_day])
    for budget in budgets:
        options.build_settings({"false_alarms_per_cell_day": budget}, DetectorSettings)
    output.check_writable(plot)
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{plot}: the plot's name must end in one of .png, .svg, .pdf")
    if paths and town:
        raise InputError("give PATH or --town, not both")
    if truth and not paths:
        raise InputError("--truth needs the files that it describes")
    zone = zone_named(feed.zone)
    seeds = range(seed, seed + runs)
    town = town or "demo"
    if paths:
        feeds = contests.from_files(paths, feed, truth, changed, seeds)
    else:
        feeds = (trials.simulated(towns.open_town(town, changed, seed)) for seed in seeds)
    results = contests.run(Contest(methods, budgets, detector, sensing), feeds, runs)
    contests.show(results, as_json, zone)
    if plot:
        from femtowatch.evaluation.plot import plot as draw

        draw(results, plot, f"{', '.join(paths) or f'The {town} town'}: {contests.extent(results)}")
