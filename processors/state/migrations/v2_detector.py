"""From format 2 to 3: the first stage gains a record of each cell's own traffic, and of each track's longest run."""

import numpy as np

from femtowatch.processors.state.migrations.edits import each_part, edited
from femtowatch.processors.state.protocol import State


def migrate(state: State) -> State:
    state = each_part(state, "fap.changes", _feed_changes)
    return each_part(each_part(state, "trigger", _first_stage), "scans.stage", _first_stage)


def _first_stage(old: State) -> State:
    if "coverage" not in old:
        return old  # of method cod
    # A run of misses that is so many times the mean is rarer than one in a million.
    tracks = edited(old["tracks"], longest_run=15 * old["tracks"]["mean_run"])
    return old | {"tracks": tracks, "traffic": np.zeros(len(old["coverage"]))}


def _feed_changes(old: State) -> State:
    """The usual length of a source's lists keeps the weight that it had."""
    return old | {"sources": edited(old["sources"], phones=old["sources"]["visits"])}
