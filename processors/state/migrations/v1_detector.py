"""From version 1: the state of the detector, whose few wide records became one for each step of the method."""

import numpy as np

from femtowatch.processors.state.migrations.edits import each_part, edited
from femtowatch.processors.state.protocol import State, pack, unpack

# For each new array, its fields as `new=old`, or as a name that has not changed.
_FROM_POOL = {
    "progress": "ticked_at=second housekeeping_at=chores_at",
    "feed": """reports phones=phones_seen floor_dbm period_s=interval_s period_samples=intervals jitter_db2
        miss_rate miss_rate_samples""",
    "network": "first_weights second_weights second_bias last_weights last_bias",
    "sampler": "reports=sampled_from credit=sample_credit",
    "easy_errors": "total=easy_errors",
    "residuals": "counts=residuals",
    "allowance": "blocks=block_allowance",
}
_FROM_CELLS = {
    "status": """last_heard sightings watched_from fault_from fault_until degraded_since=weak_since
        degraded_cusum=weakness is_degraded=is_weak silence_nats=evidence silent_housekeepings=chores_silent""",
    "silence": """heard_by sent_phone=told_witness other_phones_nats=dissent
        unsent_nats=untold others_heard assumed_heard_until=told_until unsent_from=untold_from
        unsent_window_s=untold_window_s last_miss""",
    "degradation": """run=weak_run on_air_nats=weak_levels sent_cusum=told_weakness
        expected_dbm=weak_expected_dbm observed_dbm=weak_observed_dbm was_silent""",
    "service": """first_served last_served served not_serving_nats=shunning refused_by=shunned_by
        refusal_bin=shun_bin refused refused_lately""",
    "coverage": """sent_at=watch_told visits=watch_visits samples=watch_samples sampled_nats=watch_nats
        expected_dbm heard_dbm""",
    "delayed": "count=lessons bin=lesson_bin chance=lesson_chance features=lesson_features",
    "tables": "next_row blocks block",
}
_TRACK = {"drift": "drift_db2", "chance": "last_miss_nats", "spent": "run_nats", "looked": "has_estimate"}
_TEST = {"wary_until": "hold_down_until", "chores_silent": "silent_housekeepings"}
_OUTAGE = {"claimant": "sole_reporter", "claimed_at": "reported_at", "discredited": "contradicted"}
_DROPPED_FEATURES = [43, 44]  # of rows written since the cell was last heard, and 0 if there were none
_PHONE = {"witness": "phone"}
_TRIGGER_ROW = ("stamp", "ts", "cell", "fap", "value", "expected", "observed", "witness", "kind", "source")


def migrate(state: State) -> State:
    state = {key: edited(rows, _PHONE) if rows.dtype.names == _TRIGGER_ROW else rows for key, rows in state.items()}
    return each_part(each_part(state, "trigger", _first_stage), "decider", _decider)


def _first_stage(old: State) -> State:
    if "pool" not in old:
        return old  # of method cod
    pool = old["pool"]
    new = {
        **{name: _fields(pool, fields) for name, fields in _FROM_POOL.items()},
        **{name: _fields(old["cells"], fields) for name, fields in _FROM_CELLS.items()},
        "reliability": _columns(pool["outcomes"][0], "hits misses predicted_hits predicted_misses"),
        "refusals": _columns(pool["attachments"][0], "chances refusals"),
        "blocks": _wider_rows(old["blocks"]),
        "free_blocks": np.concatenate((pool["free_blocks"], old["free_blocks"])),
        "phones": edited(old["phones"], {"level_sum": "checksum"}),
        "tracks": edited(old["tracks"], _TRACK),
        "names": old["names"],
        "power_changed": old["relearned"],
        "feed_bursts": np.zeros(1),
        "bursts": np.zeros(len(old["cells"])),
        "cover": np.zeros(len(old["cells"])),
    }
    network = new["network"]
    delayed = new["delayed"]
    delayed["chance"][delayed["chance"] == 0] = 1  # 0 stood for a miss that was all but ruled out
    return new | {
        "network": edited(network, first_weights=np.delete(network["first_weights"], _DROPPED_FEATURES, axis=1)),
        "delayed": edited(delayed, features=np.delete(delayed["features"], _DROPPED_FEATURES, axis=2)),
    }


def _decider(old: State) -> State:
    no_problems = {"problems": pack([])}
    if "ledger" not in old:
        return old | no_problems | {"rest": pack([*unpack(old["rest"]), 0.0])}  # of method cod
    ledger = unpack(old["ledger"])
    ledger["housekeeping_at"] = ledger.pop("chores_at")
    for cell, outage in ledger["outages"].items():
        ledger["outages"][cell] = {_OUTAGE.get(name, name): value for name, value in outage.items()}
    for of_kind in ledger["suspicions"].values():
        for suspicion in of_kind.values():
            suspicion["phones"] = suspicion.pop("witnesses")
            suspicion["window_s"] = min(max(suspicion["window_s"], 1.0), 900.0)  # version 1 did this on each use
    # Short and long silences had a threshold each.
    totals = old["docket.courts"]
    tests = old["docket.cases"]
    joined = {"threshold": totals["threshold"].max(axis=1), "peaks": totals["peaks"].sum(axis=1)}
    return no_problems | {
        "ledger": pack(ledger),
        "cells.totals": edited(totals, {"wake_at": "next_timer"}, **joined),
        "cells.tests": edited(tests, _TEST, peak=tests["peak"].max(axis=1)),
        "cells.misses": edited(old["docket.misses"], _PHONE),
        "cells.views": edited(old["docket.links"], _PHONE),
        "cells.names": old["docket.names"],
    }


def _wider_rows(old: np.ndarray) -> np.ndarray:
    """Cell numbers had 16 bits and now have 20. The highest stands for none."""
    return edited(old, {"owner": "phone"}, cell=np.where(old["cell"] == 0xFFFF, np.uint32(0xFFFFF), old["cell"]))


def _fields(records: np.ndarray, fields: str) -> np.ndarray:
    names = {field.rpartition("=")[2]: field.partition("=")[0] for field in fields.split()}
    return edited(records[list(names)], names)


def _columns(table: np.ndarray, names: str) -> np.ndarray:
    return np.ascontiguousarray(table).view([(name, table.dtype) for name in names.split()])[:, 0]
