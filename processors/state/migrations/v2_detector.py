"""From format 2 to 3: the first stage gains a record of each cell's own traffic, and of each track's longest run."""

import numpy as np
from numpy.lib.recfunctions import merge_arrays, unstructured_to_structured

from femtowatch.processors.state.migrations.edits import each_part
from femtowatch.processors.state.protocol import State


def migrate(state: State) -> State:
    return each_part(each_part(state, "trigger", _first_stage), "scans.stage", _first_stage)


def _first_stage(old: State) -> State:
    if "coverage" not in old:
        return old  # of method cod
    # A run of misses that is so many times the mean is rarer than one in a million.
    longest_run = unstructured_to_structured(15 * old["tracks"]["mean_run"].reshape(-1, 1), names=["longest_run"])
    tracks = merge_arrays([old["tracks"], longest_run], flatten=True).reshape(old["tracks"].shape)
    return old | {"tracks": tracks, "traffic": np.zeros(len(old["coverage"]), [("verdict", "u1")])}
