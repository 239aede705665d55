"""The same input gives the same output, byte for byte, whatever the processor."""

import os
import subprocess
import sys

import numpy as np
import orjson
import pytest

FEMTOWATCH = [sys.executable, "-m", "femtowatch"]
TOWN = (
    "--town tiny --seed 3 --faps 12 --faps-per-km2 400 --macro-power-dbm 35 --hours 1.6 --learn-hours 1 --fault-s 400"
    " --residents-per-fap 0.7 --bystanders-per-fap 0 --walkers-per-fap 0 --outages 6 --degraded 1"
    " --sensing-period-s 20 --scan-period-s 60 --total-power-period-s 20"
)


def oldest_processor(cache):
    """Numba, numpy and OpenBLAS each choose their instructions at run time. This takes the choice from all three."""
    found = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    return {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CACHE_DIR": str(cache),
        "NPY_DISABLE_CPU_FEATURES": " ".join(found),
        "OPENBLAS_CORETYPE": "Nehalem" if os.uname().machine == "x86_64" else "ARMV8",
    }


def output(*arguments, **variables):
    return subprocess.run([*FEMTOWATCH, *arguments], env=os.environ | variables, capture_output=True, check=True).stdout


@pytest.mark.timeout(900)  # it compiles every kernel
def test_alarms_and_estimates_are_those_of_the_oldest_processor(tmp_path):
    town = tmp_path / "town"
    output("simulate", *TOWN.split(), "--out", town)
    feed = town / "reports.jsonl", town / "observations.jsonl"
    alarms = output("detect", *feed)
    estimates = output("sense", feed[1])
    evidence = [each["evidence"] for each in map(orjson.loads, alarms.splitlines()) if each["event"] == "raised"]
    assert any(each.get("sensed") for each in evidence) and any(each.get("phones") for each in evidence)
    assert b'"band":"carrier"' in estimates and b'"band":"band-' in estimates

    oldest = oldest_processor(tmp_path / "kernels")
    assert output("detect", *feed, **oldest) == alarms
    assert output("sense", feed[1], **oldest) == estimates
