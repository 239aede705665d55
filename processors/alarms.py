"""Alarm events, with ids that are the same again on a replay."""

from typing import Any

import xxhash

from femtowatch.topics.messages import Event, FaultKind


def raised(cell: str, kind: FaultKind, ts: float, last_heard: float | None, evidence: dict[str, Any]) -> Event:
    return {
        "id": xxhash.xxh3_64_hexdigest(f"{cell}\n{kind}\n{ts:.3f}".encode()),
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
