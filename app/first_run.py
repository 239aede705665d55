"""Compiles the kernels, by running them on small samples in two processes at once.

Installing runs this module. The first run compiles only if the installed code does not suit its machine.
"""

import gc
import math
import subprocess
import sys
from itertools import islice
from typing import Any

import numpy as np
import orjson

from femtowatch.commands import output
from femtowatch.feeds.json.json_reports import ScanningDecoder
from femtowatch.processors.calibrated.fap import loop
from femtowatch.processors.calibrated.fap.stage import CalibratedTrigger
from femtowatch.processors.calibrated.mbs.loop import phone_of
from femtowatch.processors.impact.stage import Impact
from femtowatch.processors.kernels.cache import is_missing
from femtowatch.processors.kernels.compiler import PLAIN_PYTHON
from femtowatch.processors.pipeline.fap import FapStage
from femtowatch.processors.pipeline.mbs import MbsStage
from femtowatch.processors.settings import DetectorSettings
from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.triggers import Triggers
from femtowatch.topics.wire import Message

# Long enough to end a period of traffic counts, and with an id that is no cell, so that a batch is repaired.
_JSON = [
    orjson.dumps({"ts": 1e9 + 10 * n, "ue": "u", "serving": "a", "rsrp": {"a": -80 - n % 3, "b": -90, "99999": -140}})
    for n in range(200)
]


def compile_kernels(settings: DetectorSettings) -> None:
    """This process takes one half of the detector, and another puts the other half in the cache meanwhile."""
    if PLAIN_PYTHON or settings.method != "calibrated" or not is_missing(loop.run):
        return
    output.note("Compiling for this machine. Only the first run does, and it takes up to half a minute.")
    with _start("feed", stderr=subprocess.DEVNULL):
        _compile("detector")


def _compile(part: str) -> None:
    gc.disable()  # it would search numba's objects again and again
    try:
        PARTS[part]()
    finally:
        gc.enable()


def _start(part: str, **options: Any) -> subprocess.Popen:
    command = [sys.executable, "-P", "-m", "femtowatch.first_run", part]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, **options)


class _NoTriggers:
    """Stands in for the first stage."""

    def process(self, batch: ReportBatch, stamps: np.ndarray) -> Triggers:
        return Triggers.empty()


def _detector() -> None:
    batch = ScanningDecoder().decode(_JSON)[0]
    triggers = CalibratedTrigger(DetectorSettings(), Inventory()).process(batch, batch.ts)
    mbs = MbsStage(DetectorSettings(), Inventory())
    mbs.accept(Message("sample", 0, triggers))
    mbs.cells()
    phone_of(0, 0)


def _feed() -> None:
    fap = FapStage(DetectorSettings(), Inventory(), _NoTriggers())  # type: ignore[arg-type]
    triggers = [fap.process(ReportDecoder().decode(_JSON)[0]), fap.idle(math.inf)]
    list(Impact(1, Inventory()).learn_from(Triggers.concatenate(triggers)))


def _readers() -> None:
    ScanningDecoder().decode(_JSON)


def _sensing() -> None:
    """With the simulator, which `demo` needs too."""
    from femtowatch.processors.sensing.settings import SensingSettings
    from femtowatch.processors.sensing.stage import SensingStage
    from femtowatch.simulator.town import PRESETS, simulate

    stage = SensingStage(SensingSettings())
    for stretch in islice(simulate(PRESETS["demo"], 0), 2):
        stage.process(stretch.observations)


PARTS = {"detector": _detector, "feed": _feed, "readers": _readers, "sensing": _sensing}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        _compile(sys.argv[1])
    elif not PLAIN_PYTHON:
        for pair in (("detector", "feed"), ("readers", "sensing")):  # sensing uses the first two
            with _start(pair[0]) as one, _start(pair[1]) as other:
                statuses = one.wait(), other.wait()
            if any(statuses):
                sys.exit(1)
