"""Memory over ten simulated days, with a new phone id for every connection."""

import subprocess
from pathlib import Path

from benchmarks.timing import FEMTOWATCH, memory_mb, table, usage
from femtowatch.simulator.json_lines import report_text
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.simulator.truth import DAY_S

SEED = 9003
DAYS = 10


def main() -> None:
    if not Path("/proc/self/status").exists():
        print("The memory benchmark needs Linux's /proc.")
        return
    town = PRESETS["busy"].but(faps=60, hours=24 * DAYS, outages=100, id_churn=1, connection_s=20, idle_s=70)
    run = simulate(town, SEED)
    rows = []
    reports = 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    detect = subprocess.Popen([*FEMTOWATCH, "detect", "-"], stdin=subprocess.PIPE, **quiet)
    with detect.stdin as pipe:
        for stretch in run:
            pipe.write(report_text(stretch.reports))
            reports += len(stretch.reports)
            if len(stretch.reports) and stretch.reports.ts[-1] >= run.start + DAY_S * (len(rows) + 1) - 290:
                rows.append([len(rows) + 1, f"{reports:,}", f"{memory_mb(detect.pid):.1f}"])
    usage(detect)
    table("Memory of `detect -` on 60 small cells, with phone ids churning", ["Day", "Reports", "Resident, MB"], rows)
