"""One run of `femtowatch sense`."""

import sys
from collections.abc import Callable, Sequence

import msgspec

from femtowatch.commands import output
from femtowatch.feeds import files
from femtowatch.feeds.settings import FeedSettings
from femtowatch.processors.sensing import units
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.sensing.stage import DROP_REASONS, SensingStage
from femtowatch.report.model import utc
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Estimate, Observation


def run(paths: Sequence[str], layout: str | None, sensing: SensingSettings, feed: FeedSettings) -> None:
    stage = SensingStage(sensing, fusion=False)
    refusals = output.Refusals()
    reports = 0
    bands = set[str]()
    write = _table_writer() if (layout or ("table" if sys.stdout.isatty() else "json")) == "table" else _write_json
    with output.progress("Sensing") as show:
        for chunk in files.read(paths, feed):
            refusals.add(chunk.refusals)
            reports += len(chunk.reports)
            observations = [each for each in chunk.observations if isinstance(each, Observation)]
            _check_graph(sensing, observations)
            _check_units(observations)
            estimates = stage.process(chunk.observations)[0]
            bands.update(estimate.band for estimate in estimates)
            write(estimates)
            show(chunk.progress, f"{stage.counts['observations']:,} observations")
    estimates = stage.finish()[0]
    bands.update(estimate.band for estimate in estimates)
    write(estimates)
    refusals.summarise()
    if not stage.counts["observations"] and (reports or refusals.total):
        hint = f"{reports:,} reports, which are for `femtowatch detect`" if reports else "lines that were refused"
        raise InputError(f"no observations in the input, only {hint}")
    _summarise(stage, len(bands))


def _check_graph(settings: SensingSettings, observations: list[Observation]) -> None:
    """A worker dead-letters such a sensor and goes on. Here the user can mend the setting and run again."""
    if settings.sensor_graph and settings.estimator != "adaptive":
        linked = {sensor for edge in settings.sensor_graph for sensor in edge}
        if apart := {observation.sensor for observation in observations} - linked:
            raise InputError(f"sensor_graph is disconnected: no edge has sensor {min(apart)!r}")


def _check_units(observations: list[Observation]) -> None:
    if len(observations) > 2 and all(map(units.looks_like_decibels, observations)):
        raise InputError(units.ADVICE)


def _write_json(estimates: list[Estimate]) -> None:
    output.write_lines(msgspec.to_builtins(estimates))


def _table_writer() -> Callable[[list[Estimate]], None]:
    table = output.Table({"TIME (UTC)": 19, "BAND": 12, "IDLE": 4, "TRANSMITTING": 0})

    def write(estimates: list[Estimate]) -> None:
        for estimate in estimates:
            on = [f"{name} {power:.3g}" for name, power in estimate.power.items() if power]
            alike = [f"cannot tell {' from '.join(group)}" for group in estimate.ambiguous]
            table.row(utc(estimate.ts), estimate.band, str(len(estimate.power) - len(on)), ", ".join(on + alike))

    return write


def _summarise(stage: SensingStage, bands: int) -> None:
    counts = stage.counts
    output.note(
        f"{output.counted(counts['observations'], 'observation')}, {output.counted(bands, 'band')}, "
        f"{output.counted(counts['steps'], 'estimate')}."
    )
    if counts["iterations"]:
        output.note(
            f"ADMM took {counts['iterations']:,} iterations and {counts['messages']:,} messages between sensors."
        )
    for reason, count in stage.dropped.most_common():
        output.note(f"Left out {count:,}: {DROP_REASONS[reason]}.")
    if (disordered := stage.dropped["late"] + stage.dropped["wrong_clock"]) > max(counts["observations"] / 4, 10):
        raise InputError(f"{disordered:,} observations were too far out of order: sort each file by time")
