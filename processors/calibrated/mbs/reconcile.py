"""Compares the alarms that users were told of with those of a second, better informed run over the same time."""

import math
from collections import defaultdict
from itertools import chain

from femtowatch.processors.alerting import alarms
from femtowatch.topics.messages import Event


def untold(told: list[Event], replayed: list[Event]) -> list[Event]:
    """The second run's events that are news. Of the alarms that overlap a told one, the nearest is the same alarm."""
    told_ends = _ends(told)
    replayed_ends = _ends(replayed)
    unmatched: dict[tuple[str, str], list[Event]] = defaultdict(list)
    for alarm in _raised(replayed):
        unmatched[alarm["cell"], alarm["kind"]].append(alarm)
    news = []
    for alarm in _raised(told):
        told_end = told_ends.get(alarm["id"])
        others = unmatched[alarm["cell"], alarm["kind"]]
        overlapping = [
            other
            for other in others
            if other["id"] == alarm["id"]
            or (_began(other) < _ts(told_end) and _began(alarm) < _ts(replayed_ends.get(other["id"])))
        ]
        if overlapping:
            others.remove(same := min(overlapping, key=lambda other: abs(other["ts"] - alarm["ts"])))
            if not told_end and (end := replayed_ends.get(same["id"])):
                cleared_at = max(end["ts"], alarm["ts"])
                news.append(alarms.cleared(alarm, cleared_at, end["last_heard"], end["evidence"]["reason"]))
    for alarm in chain.from_iterable(unmatched.values()):
        news += [alarm, replayed_ends[alarm["id"]]] if alarm["id"] in replayed_ends else [alarm]
    return sorted(news, key=_ts)


def still_open(events: list[Event]) -> list[Event]:
    ends = _ends(events)
    return [alarm for alarm in _raised(events) if alarm["id"] not in ends]


def _raised(events: list[Event]) -> list[Event]:
    return [event for event in events if event["event"] == "raised"]


def _ends(events: list[Event]) -> dict[str, Event]:
    return {event["id"]: event for event in events if event["event"] == "cleared"}


def _began(alarm: Event) -> float:
    """With sightings missing, an outage may be raised only after the cell is back."""
    return alarm["last_heard"] or alarm["ts"] if alarm["kind"] == "outage" else alarm["ts"]


def _ts(event: Event | None) -> float:
    return event["ts"] if event else math.inf
