"""From version 1: each band's arrays, whose parts and fields have new names."""

import re

import numpy as np

from femtowatch.processors.state.migrations.edits import edited
from femtowatch.processors.state.protocol import State

# The stage's prefix with the band's number, the part, and its array.
_KEY = re.compile(r"((?:.*\.)?sensing\.\d+)\.(\w+)\.(\w+)")
_PARTS = {"levels": "changes", "watch": "monitor"}
_ARRAYS = {("watch", "habits"): "duty_cycles"}
_FIELDS = {
    ("estimator", "sensors"): {"log_own": "log_factor", "from_gains": "gain_error_share"},
    ("levels", "sensors"): {"wander_samples": "lagged_samples", "wander_var": "lagged_var"},
    ("watch", "bands"): {"owing": "pending"},
    ("watch", "transmitters"): {
        "lost": "lost_power",
        "told_off": "reported_off",
        "owed_nats": "pending_nats",
        "owed_step": "pending_step",
        "proof_due_at": "verify_due_at",
        "sighting_due_at": "heartbeat_due_at",
        "proved_power": "verified_power",
        "witness": "reference_sensor",
        "witness_level": "reference_level",
        "witness_range": "reference_range",
    },
}


def migrate(state: State) -> State:
    migrated = {}
    for key, array in state.items():
        if match := _KEY.fullmatch(key):
            band, part, name = match.groups()
            key = f"{band}.{_PARTS.get(part, part)}.{_ARRAYS.get((part, name), name)}"
            if fields := _FIELDS.get((part, name)):
                array = edited(array, fields)
            if (part, name) == ("sensors", "seen"):  # no link was scanned; a band makes room for its names itself
                migrated[f"{band}.scanned.levels_mw"] = np.zeros((0, 0))
        migrated[key] = array
    return migrated
