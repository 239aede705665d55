"""One run of `femtowatch explain`."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from femtowatch.api import evidence
from femtowatch.api.tidy import Evidence
from femtowatch.commands import output, parameters
from femtowatch.commands.feed.rerun import Rerun
from femtowatch.report import templates
from femtowatch.report.model import KIND_LABELS, STALL_ADVICE, counted, duration, local, printable
from femtowatch.streams.history import Past
from femtowatch.topics.errors import InputError

_COLUMNS = 72
_BLOCKS = "_▁▂▃▄▅▆▇█"
_MOST_TOLD = 8
_NEEDS = {
    "outage": "phones or sensors that expected to hear it and did not",
    "degraded": "phones or sensors that heard it well below its usual level",
    "not_serving": "phones that heard it best and stayed on another cell",
}


class Plot(NamedTuple):
    colour: str
    caption: str
    values: np.ndarray
    limits: np.ndarray  # at which an alarm is raised; for sightings, 1


def explain(
    cell: str, paths: Sequence[str], since: str | None, until: str | None, report: Path | None, **settings: Any
) -> None:
    output.check_writable(report, inputs=[*paths, settings["feed"].cells or "-"])
    rerun = Rerun(paths, **settings)
    zone = rerun.inventory.zone
    mbs = rerun.pipeline.mbs
    rows = evidence.follow(mbs, cell, *parameters.period(since, until, zone))
    past = rerun.past()
    if len(rows) < 2:
        raise InputError(f"no report had named {cell} in that period. `detect --cell-states` lists the cells")
    times = _column(rows, "ts")
    period = times[0], times[-1]
    # A sighting shows as a change of the time at which the cell was last heard.
    is_heard = np.diff(_column(rows, "last_heard"), prepend=2 * times[0] - times[1]) > 0
    kinds = {kind: label for kind, label in KIND_LABELS.items() if any(row[f"{kind}_threshold"] for row in rows)}
    plots = [Plot("healthy", "Heard", is_heard.astype(float), np.ones(len(rows)))] + [
        Plot(kind, label, _column(rows, f"{kind}_evidence"), _column(rows, f"{kind}_threshold"))
        for kind, label in kinds.items()
    ]
    ends = " to ".join(local(ts, zone=zone) for ts in period)
    title = f"{cell} from {ends} {zone}, in steps of {duration(mbs.steps.step_s)}"
    findings = [text.strip() for text in _findings(cell, rows, kinds, past._replace(episodes=past.during(period)))]
    lines = [title, "", *(f"{plot.caption:12}{_sparkline(times, plot)}" for plot in plots)]
    lines += [f"{'':12}A full block of evidence is at its threshold. A blank has no input.", "", *findings]
    print("\n".join(map(printable, lines)))
    if report:
        page = templates.render("explain.html", zone, title=title, findings=findings, times=times, series=plots)
        report.write_text(page, "utf-8")


def _column(rows: Evidence, name: str) -> np.ndarray:
    return np.array([row[name] for row in rows], float)


def _sparkline(times: np.ndarray, plot: Plot) -> str:
    """Each character has the highest value of its stretch of time."""
    columns = min(_COLUMNS, len(times) // 2 or 1)
    levels = np.full(columns, -1)
    places = np.interp(times, times[[0, -1]], (0, columns - 0.01)).astype(int)
    shares = np.nan_to_num(plot.values / plot.limits).clip(0, 1)
    np.maximum.at(levels, places, np.where(shares < 1, np.ceil(7 * shares), 8).astype(int))
    return "".join(f"{_BLOCKS} "[level] for level in levels)


def _findings(cell: str, rows: Evidence, kinds: dict[str, str], past: Past) -> Iterator[str]:
    """`kinds` are the faults that the method tested this cell for, with their labels."""

    def at(ts: float) -> str:
        return local(ts, zone=past.inventory.zone)

    alarms = [episode for episode in past.episodes if episode.cell == cell]
    if not alarms:
        yield "No alarm was raised."
    for alarm in alarms[:_MOST_TOLD]:
        end = f"cleared at {at(alarm.ended_at)}" if alarm.state == "over" else "did not clear"
        why = alarm.event["evidence"].get("summary", "")
        yield f"{KIND_LABELS[alarm.kind]}: an alarm was raised at {at(alarm.raised_at)}, and {end}. {why}"
    if untold := alarms[_MOST_TOLD:]:
        yield f"It had {counted(len(untold), 'more alarm')}."
    yield _silence(rows, past)
    for kind, label in kinds.items():
        if any(alarm.kind == kind for alarm in alarms):
            continue
        if not (tested := [row for row in rows if (row[f"{kind}_evidence"] or 0) > 0]):
            yield f"{label}: no step had any evidence. It takes {_NEEDS[kind]}."
            continue
        peak = max(tested, key=lambda row: row[f"{kind}_evidence"] - row[f"{kind}_threshold"])
        nats, needed = itemgetter(f"{kind}_evidence", f"{kind}_threshold")(peak)
        lack = f"It lacked more {_NEEDS[kind]}." if nats < needed else f"It was {_state(peak)}"
        yield f"{label}: the evidence came closest at {at(peak['ts'])}: {nats:.1f} of {needed:.1f}. {lack}"
    spells = [list(spell) for state, spell in groupby(rows, itemgetter("state")) if state not in ("healthy", "faulty")]
    for spell in sorted(sorted(spells, key=len)[-_MOST_TOLD:], key=lambda spell: spell[0]["ts"]):
        yield f"From {at(spell[0]['ts'])} to {at(spell[-1]['ts'])} it was {_state(spell[-1])}"
    problems = [episode for episode in past.episodes if not episode.cell and episode.kind != "incident"]
    for problem in problems[:_MOST_TOLD]:
        yield f"Feed problem since {at(problem.since)}: {problem.event.get('summary', STALL_ADVICE)}"


def _state(row: dict[str, Any]) -> str:
    return f"{row['state']}. {row['reason'] or ''}"


def _silence(rows: Evidence, past: Past) -> str:
    """The one that takes most of the period, beside how soon an outage would have shown when it began."""
    if not (heard := [row for row in rows if row["last_heard"]]):
        return "Nothing ever heard it, so nothing could miss it."
    end = max(heard, key=lambda row: min(row["silent_s"], row["ts"] - rows[0]["ts"]))
    then = next(row for row in heard if row["last_heard"] == end["last_heard"])
    began = local(end["last_heard"], zone=past.inventory.zone)
    told = f"The longest that it went unheard was {duration(end['silent_s'])}, from {began}."
    promise_s = then["notice_within_s"]
    if promise_s == math.inf or (then["state"] == "learning" and not promise_s):
        return f"{told} It was not watched then, so an outage might never have shown."
    # COD promises no time.
    return f"{told} An outage then needed up to {duration(promise_s)} to show." if promise_s else told
