"""Offices that stand far apart. Only their own phones hear them, and the macrocell's reports are not in the feed."""

import numpy as np

from tests.support.street import HOUR, START

STOP_S = 2.5 * HOUR + 130  # not at the end of a file
OFFICES = [f"office-{number}" for number in range(5)]


def offices(end_s=STOP_S + HOUR, every_s=40.0, call_s=300.0, is_open=lambda cell, seconds: True, seed=0):
    """In each office a call begins every `every_s` while it `is_open`, and reports every 10 s."""
    rng = np.random.default_rng(seed)
    reports = [
        {
            "ts": START + seconds,
            "ue": f"{cell} {began}",
            "serving": cell,
            "rsrp": {cell: -70 + int(rng.integers(5)), "macro": -100 + int(rng.integers(5))},
        }
        for cell in OFFICES
        for began in (np.arange(0, end_s, every_s) + rng.uniform(0, 5)).round(2).tolist()
        if is_open(cell, began)
        for seconds in np.arange(began, min(began + call_s, end_s), 10.0).tolist()
    ]
    return sorted(reports, key=lambda report: report["ts"])


def without(reports, cells, from_s=STOP_S, until_s=np.inf):
    return [r for r in reports if not (r["serving"] in cells and from_s <= r["ts"] - START < until_s)]
