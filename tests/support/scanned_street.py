"""Six cells in a row that scan each other, in which a test can break exactly one thing."""

import math

import numpy as np

from femtowatch.streams.local import Pipeline
from femtowatch.topics.messages import Scan, TotalPower

START = 1_767_272_400.0
CELLS = [f"c{number}" for number in range(6)]
FALL = START + 7200
BACK = START + 8100
END = START + 9000


def levels_dbm(sensor, ts, loss_db):
    """c2 loses `loss_db` from FALL to BACK."""
    away = {cell: abs(number - CELLS.index(sensor)) for number, cell in enumerate(CELLS)}
    levels = {cell: -80.0 - 10 * steps for cell, steps in away.items() if 0 < steps <= 3}
    return {cell: dbm - (loss_db if cell == "c2" and FALL <= ts < BACK else 0) for cell, dbm in levels.items()}


def feed(loss_db=math.inf, scan_s=30, total_s=0, silent=("c2",), seed=0):
    """The `silent` sensors send nothing from FALL to BACK."""
    rng = np.random.default_rng(seed)
    messages = []

    def times(sensor, period_s):
        due = np.arange(START + rng.uniform(0, period_s), END, period_s).round(3).tolist() if period_s else []
        return [ts for ts in due if not (sensor in silent and FALL <= ts < BACK)]

    for sensor in CELLS:
        for ts in times(sensor, scan_s):
            read = {cell: dbm + rng.normal(0, 1.5) for cell, dbm in levels_dbm(sensor, ts, loss_db).items()}
            heard = {cell: float(round(dbm)) for cell, dbm in read.items() if dbm > -124 and rng.random() > 0.05}
            messages.append(Scan(ts, sensor, heard))
        for ts in times(sensor, total_s):
            total_mw = sum(10 ** (dbm / 10) for dbm in levels_dbm(sensor, ts, loss_db).values()) * 600 + 1e-10
            messages.append(TotalPower(ts, sensor, "b", round(10 * math.log10(total_mw) + rng.normal(0, 0.2), 1)))
    return sorted(messages, key=lambda message: message.ts)


def alarms(messages, pipeline=None):
    pipeline = pipeline or Pipeline()
    events = pipeline.push(None, messages) + pipeline.finish()
    return [event for event in events if event["event"] in ("raised", "cleared")]
