"""One run of `femtowatch sense`."""

from collections.abc import Sequence

import msgspec

from femtowatch.commands import output
from femtowatch.commands.feed.reading import Reading
from femtowatch.feeds.settings import FeedSettings
from femtowatch.processors.sensing import units
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.sensing.stage import DROP_REASONS, SensingStage
from femtowatch.report.model import counted, local
from femtowatch.topics.errors import InputError
from femtowatch.topics.messages import Estimate, Observation


def run(paths: Sequence[str], layout: str, sensing: SensingSettings, feed: FeedSettings) -> None:
    stage = SensingStage(sensing, fusion=False)
    reading = Reading(paths, feed)
    table = output.Table(output.time_column(reading.zone) | {"BAND": 12, "IDLE": 4, "TRANSMITTING": 0})
    bands = set[str]()

    def write(estimates: list[Estimate]) -> None:
        bands.update(estimate.band for estimate in estimates)
        if layout == "json":
            return output.write_lines(msgspec.to_builtins(estimates))
        for estimate in estimates:
            on = [f"{name} {power:.3g}" for name, power in estimate.power.items() if power]
            alike = [f"cannot tell {' from '.join(group)}" for group in estimate.ambiguous]
            idle = len(estimate.power) - len(on)
            table.row(local(estimate.ts, zone=reading.zone), estimate.band, str(idle), ", ".join(on + alike))

    for chunk in reading:
        observations = [each for each in chunk.observations if isinstance(each, Observation)]
        _check_graph(sensing, observations)
        if len(observations) > 2 and all(map(units.looks_like_decibels, observations)):
            raise InputError(units.ADVICE)
        write(stage.process(chunk.observations)[0])
    write(stage.finish()[0])
    reading.refusals.summarise()
    reports = reading.reports
    if not stage.counts["observations"] and (reports or reading.refusals.total):
        hint = f"{reports:,} reports, which are for `femtowatch detect`" if reports else "lines that were refused"
        raise InputError(f"no observations in the input, only {hint}")
    _summarise(stage, len(bands))


def _check_graph(settings: SensingSettings, observations: list[Observation]) -> None:
    """A worker dead-letters such a sensor and goes on. Here the user can mend the setting and run again."""
    if settings.sensor_graph and settings.estimator != "adaptive":
        linked = {sensor for edge in settings.sensor_graph for sensor in edge}
        if apart := {observation.sensor for observation in observations} - linked:
            raise InputError(f"sensor_graph is disconnected: no edge has sensor {min(apart)!r}")


def _summarise(stage: SensingStage, bands: int) -> None:
    counts = stage.counts
    output.note(
        f"{counted(counts['observations'], 'observation')}, {counted(bands, 'band')}, "
        f"{counted(counts['steps'], 'estimate')}."
    )
    if counts["iterations"]:
        output.note(
            f"ADMM took {counts['iterations']:,} iterations and {counts['messages']:,} messages between sensors."
        )
    for reason, count in stage.dropped.most_common():
        output.note(f"Left out {count:,}: {DROP_REASONS[reason]}.")
    if (disordered := stage.dropped["late"] + stage.dropped["wrong_clock"]) > max(counts["observations"] / 4, 10):
        raise InputError(f"{disordered:,} observations were too far out of order: sort each file by time")
