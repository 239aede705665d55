"""What it costs to be looked at: a scrape of 10,000 cells beside a busy agent, and a report of 500 alarms."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import cpu_s, table
from femtowatch.report.page import Recorder
from femtowatch.streams.metrics import Metrics
from femtowatch.streams.metrics_server import serving
from femtowatch.streams.metrics_settings import MetricsSettings
from femtowatch.topics.messages import Estimate
from tests.support import samples

CELLS = 10_000
ALARMS = 500
SCRAPES = 10
SCRAPER = f"""
import sys, time, urllib.request as web
for _ in range({SCRAPES}):
    began = time.perf_counter()
    web.urlopen(web.Request(sys.argv[1], headers={{"Accept-Encoding": "gzip"}})).read()
    print(time.perf_counter() - began)
"""


def scrape_beside_an_agent(metrics: Metrics) -> tuple[float, float]:
    """The slowest scrape, and the longest pause of a thread that never yields the interpreter, in wall seconds."""
    with serving(metrics) as url:
        scraper = subprocess.Popen([sys.executable, "-c", SCRAPER, f"{url}/metrics"], stdout=subprocess.PIPE)
        pause_s = 0.0
        while scraper.poll() is None:
            last = time.perf_counter()
            for _ in range(1_000_000):
                pause_s = max(pause_s, (now := time.perf_counter()) - last)
                last = now
        return max(map(float, scraper.communicate()[0].split())), pause_s


def main() -> None:
    names = samples.cell_names(CELLS)
    inventory = samples.inventory(names)
    cells = samples.table(names, faulty=range(ALARMS))
    alarms = [samples.alarm(cell, samples.START + 10 * row) for row, cell in enumerate(names[:ALARMS])]
    metrics = Metrics(MetricsSettings(metrics_port=0), inventory)
    metrics.own("sensing", 0).estimated([Estimate(samples.START, "2500", dict.fromkeys(names, 1.5))])
    handover_s = cpu_s(lambda: metrics.own("mbs", 0).show_cells(cells, alarms), 5)
    scrape_s, pause_s = scrape_beside_an_agent(metrics)
    recorder = Recorder(inventory)
    recorder.add(alarms)
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        report_s = cpu_s(lambda: recorder.write(page, cells, "a city"))
        size = page.stat().st_size
    rows = [
        ("Handing the cells to the metrics, CPU", f"{1000 * handover_s:.1f} ms"),
        ("A scrape, CPU", f"{cpu_s(metrics.exposition, 5):.2f} s"),
        (f"Slowest of {SCRAPES} scrapes beside a busy agent", f"{scrape_s:.2f} s"),
        ("The agent's longest pause meanwhile", f"{1000 * pause_s:.0f} ms"),
        ("The HTML report, CPU", f"{report_s:.1f} s"),
        ("Its size", f"{size / 1e6:.1f} MB"),
    ]
    table(f"Monitoring {CELLS:,} cells with {ALARMS} open alarms", ["", "Measured"], rows)
