"""From format 2 to 3: open alarms in one place, weekends learned apart, replans, and one test of renaming."""

import msgspec
import numpy as np

from femtowatch.processors.state.migrations.edits import each_part, edited
from femtowatch.processors.state.protocol import State, pack, unpack


def migrate(state: State) -> State:
    state = each_part(state, "identity", lambda part: part | {"replans": pack({}), "problems": pack([])})
    return each_part(each_part(state, "mbs", _mbs), "renames", _renames)


def _renames(part: State) -> State:
    """Scans' matches of new ids to old ones, as confirmed ones of the test that reports have."""
    matches = msgspec.msgpack.decode(part["ids"].tobytes())[1]
    if not matches:
        return {}
    old = [(-1, -1e18, True)] * len(matches)
    new = [(number, ts, True) for number, (_, ts, _) in enumerate(matches.values())]
    free = (-1, -1e18, False)  # in a full table, ids that were not heard of late would be forgotten
    cells = np.array([*old, *new, free], [("old_id", "i4"), ("renamed_at", "f8"), ("is_real", "?")])
    unused = np.zeros(256)
    return {
        "names": pack([*matches, *(match[0] for match in matches.values()), None]),
        "problems": part["problems"],
        "feed": np.ones(1, [("reports", "i8")]),
        "cells": cells,
        "sources": np.zeros(len(cells)),
        "by_id": unused,
        "linked": unused,
    }


def _mbs(stage: State) -> State:
    habits = unpack(stage.pop("habits.ledger", pack({})))
    still_open = {}
    for of_cell in unpack(stage.pop("impact.open")).values():
        for name, added in of_cell.items():
            marks = habits.get("marks", {}).get(name, {})
            if marks.pop("raised_at", None):  # it was raised a second time, as overdue
                marks["revision"] = 1
                del marks["ts"]
            spell = [*habits["open"][name][:3], marks.get("expected_back", 0)]
            still_open[name] = {"spell": spell, "added": added | marks}
    stage["alarms.ledger"] = pack({"past": habits.get("past", {}), "open": still_open})
    return stage | {name: _with_weekends(stage[name]) for name in ("impact.cells", "impact.feed")}


def _with_weekends(records: np.ndarray) -> np.ndarray:
    """What was learned of all days is taken for working days, and weekends follow that until they are learned."""
    by_hour = {"reports", "seconds"}.intersection(records.dtype.names or ())
    return edited(records, {}, **{name: np.pad(records[name], ((0, 0), (0, 24))) for name in by_hour})
