"""Alarm events, with ids that are the same again on a replay."""

from typing import Any

import xxhash

from femtowatch.topics.messages import Event, FaultKind


def raised(
    cell: str,
    kind: FaultKind,
    ts: float,
    last_heard: float | None,
    evidence: dict[str, Any],
    began: float | None = None,
) -> Event:
    """The id follows from when the fault `began`, by default at `ts`, and not from how soon it was decided."""
    began = ts if began is None else began
    return {
        "id": xxhash.xxh3_64_hexdigest(f"{cell}\n{kind}\n{began:.3f}".encode()),
        "ts": ts,
        "cell": cell,
        "event": "raised",
        "kind": kind,
        "last_heard": last_heard,
        "evidence": evidence,
    }


def cleared(alarm: Event, ts: float, last_heard: float | None, reason: str) -> Event:
    return alarm | {
        "ts": ts,
        "event": "cleared",
        "last_heard": last_heard,
        "raised_at": alarm["ts"],
        "evidence": {"reason": reason},
    }
