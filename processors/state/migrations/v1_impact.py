"""From version 1, which knew nothing of traffic: both stages start to learn it."""

import numpy as np

from femtowatch.processors.state.migrations.edits import each_part
from femtowatch.processors.state.protocol import State, nest, pack


def migrate(state: State) -> State:
    return each_part(each_part(state, "fap", _fap), "mbs", _mbs)


def _fap(stage: State) -> State:
    period = np.array([-np.inf, -np.inf, -np.inf, 0.0])
    return stage | nest("traffic", {"names": pack([]), "period": period, "tallies": np.zeros(0)})


def _mbs(stage: State) -> State:
    return stage | nest("impact", {"names": pack([]), "cells": np.zeros(0), "feed": np.zeros(1), "open": pack({})})
