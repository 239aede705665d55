"""An alarm's evidence, for a person to read."""

from typing import Any

import numpy as np

from femtowatch.processors.calibrated.mbs.silences import Stop
from femtowatch.processors.calibrated.mbs.suspicions import Suspicion
from femtowatch.topics.messages import FaultKind
from femtowatch.topics.triggers import SEVERAL


def of_outage(
    misses: np.ndarray,
    scanned: np.ndarray,
    faps: list[str],
    nats: float,
    needed: float,
    sensed_nats: float,
    now: float,
    doubted: bool,
) -> dict[str, Any]:
    """`misses` are the `Miss` records that the test counted, and `scanned` says which are from sensors' scans."""
    single = misses["phone"] != SEVERAL
    phones, sensors = (len(set(misses["phone"][single & which].tolist())) for which in (~scanned, scanned))
    steps = sorted([*misses[["ts", "nats"]].tolist(), *([(now, sensed_nats)] if sensed_nats else [])])
    trace = list(zip([ts for ts, _ in steps], np.cumsum([step for _, step in steps]).tolist(), strict=True))
    expected_dbm = None
    findings = []
    if single.any():
        expected_dbm = round(float(np.average(misses["expected_dbm"][single], weights=misses["nats"][single])))
        who = _reporters(phones, sensors, faps)
        findings.append(f"{who} expected it at about {expected_dbm} dBm and did not hear it")
    own = ~single & (misses["fap"] < 0)
    if own.any():
        findings.append("its own scans stopped")
    if (~single & ~own).any():
        findings.append(
            "it fell silent together with several cells nearby, and phones in the area have not heard it since"
        )
    if sensed_nats:
        findings.append("sensors saw its power fall to zero")
    if doubted:
        findings.append("one phone still lists it, against the others")
    summary = "; ".join(findings)
    return _evidence(summary, nats, needed, phones, faps, int(misses["rows"].sum()), trace) | {
        "expected_dbm": expected_dbm,
        "sensors": sensors,
        "sensed": round(sensed_nats, 1),
    }


def of_stop(stop: Stop, needed: float, now: float) -> dict[str, Any]:
    summary = (
        f"its {stop.connections} open connections ended at one moment, and none has begun since. Nobody else is there "
        "to miss it, so a broken link to the collector would look the same"
    )
    return _evidence(
        summary, stop.nats, needed, stop.connections, [stop.cell], 0, [(stop.since, 0.0), (now, stop.nats)]
    )


def of_suspicion(kind: FaultKind, suspicion: Suspicion, scanned: np.ndarray, needed: float) -> dict[str, Any]:
    phones = int((~scanned).sum())
    sensors = int(scanned.sum())
    faps = sorted(filter(None, suspicion.faps))
    expected = suspicion.expected_dbm
    observed = suspicion.observed_dbm
    if kind == "degraded":
        finding = f"found it weak or missing; last heard at {observed:.0f} dBm where {expected:.0f} dBm is usual"
    else:
        finding = f"heard it best, last at {observed:.0f} dBm, and stayed on another cell"
    summary = f"{_reporters(phones, sensors, faps)} {finding}"
    return _evidence(summary, suspicion.nats, needed, phones, faps, suspicion.rows, suspicion.trace) | {
        "expected_dbm": round(expected),
        "observed_dbm": round(observed),
        "sensors": sensors,
    }


def _evidence(
    summary: str, nats: float, needed: float, phones: int, faps: list[str], rows: int, trace: list[tuple[float, float]]
) -> dict[str, Any]:
    return {
        "summary": f"{summary[0].upper()}{summary[1:]}.",
        "log_likelihood_ratio": round(nats, 1),
        "threshold": round(needed, 1),
        "phones": phones,
        "faps": faps,
        "reports": rows,
        "since": trace[0][0],
        "trace": [[ts, round(total, 1)] for ts, total in trace],
        "expected_dbm": None,
        "observed_dbm": None,
        "sensors": 0,
        "sensed": 0.0,
    }


def _reporters(phones: int, sensors: int, faps: list[str]) -> str:
    on_cells = f"{_count(phones, 'phone')} on {_count(len(faps), 'cell')}"
    scans = f"the scans of {_count(sensors, 'sensor')}"
    return " and ".join(words for words, number in ((on_cells, phones), (scans, sensors)) if number)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
