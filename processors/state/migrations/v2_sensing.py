"""From format 2 to 3: total powers go through the bands' own monitor, and that monitor keeps less.

Format 2 held each total's last few readings in another form. They are left out, and new readings replace them. What
scans have shown of each link stays, and so do the open alarms.
"""

import msgspec

from femtowatch.processors.state.migrations.edits import each_part, edited, msgpack
from femtowatch.processors.state.protocol import State, nest, unnest


def migrate(state: State) -> State:
    return each_part(state, "sensing", _stage)


def _stage(stage: State) -> State:
    if "progress" not in stage:
        return stage
    progress, names = msgspec.msgpack.decode(stage["progress"].tobytes())
    bands = {name: unnest(str(number), stage) for number, name in enumerate(names) if "\0" not in name}
    migrated = {key: array for key, array in stage.items() if not (key[0].isdigit() or key.startswith("totals."))}
    migrated["progress"] = msgpack((progress, list(bands)))
    for number, band in enumerate(bands.values()):
        band["steps"] = msgpack(msgspec.msgpack.decode(band["steps"].tobytes())[:2])  # without the last estimate
        band["seen.sensors"] = band.pop("sensors.seen")
        band["seen.transmitters"] = band.pop("transmitters.seen")
        migrated |= nest(str(number), each_part(band, "monitor", _monitor))
    return migrated


def _monitor(monitor: State) -> State:
    bands = monitor["bands"].copy()
    bands["before_ts"][bands["seen_at"] == 0] = 0  # it now also marks an unexplained change
    transmitters = edited(monitor["transmitters"], {"reference_level": "least_level"})
    transmitters["least_level"] -= transmitters["reference_range"]
    return monitor | {"bands": bands, "transmitters": transmitters}
