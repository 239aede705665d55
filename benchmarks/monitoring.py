"""What it costs to be looked at: a scrape of 10,000 cells beside a busy agent, and the console of 50,000."""

import subprocess
import sys
import time
from functools import partial

from benchmarks.timing import cpu_s, table
from femtowatch.report import live
from femtowatch.streams.metrics import Metrics
from femtowatch.streams.metrics_server import serving
from femtowatch.topics.messages import Estimate
from tests.support import samples
from tests.support.service import Service

CELLS = 10_000
ALARMS = 500
SCRAPES = 10
VIEWS = (
    "/",
    "/?view=alarms",
    "/?view=cells",
    "/?view=cells&q=north+fap-01&sort=-last_heard",
    "/?view=cell&cell=fap-00007",
    "/?view=availability",
    "/?view=areas",
)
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


def page_costs(metrics: Metrics, target: str) -> tuple[str, str, str, str]:
    answer = partial(live.answer, metrics, target)
    size = len(answer().body)
    metrics.kept.clear()
    return target, f"{cpu_s(answer):.2f} s", f"{cpu_s(answer):.2f} s", f"{size / 1e6:.2f} MB"


def main() -> None:
    names = samples.cell_names(CELLS)
    service = Service(names).with_a_month(ALARMS)
    metrics = service.metrics
    metrics.own("sensing", 0).estimated([Estimate(samples.START, "2500", dict.fromkeys(names, 1.5))])
    shard = service.mbs.shard
    handover_s = cpu_s(lambda: service.mbs.show_cells(shard.table, shard.alarms), 5)
    scrape_s, pause_s = scrape_beside_an_agent(metrics)
    rows = [
        ("Handing the cells to the metrics, CPU", f"{1000 * handover_s:.1f} ms"),
        ("A scrape, CPU", f"{cpu_s(metrics.exposition, 5):.2f} s"),
        (f"Slowest of {SCRAPES} scrapes beside a busy agent", f"{scrape_s:.2f} s"),
        ("The agent's longest pause meanwhile", f"{1000 * pause_s:.0f} ms"),
    ]
    table(f"Monitoring {CELLS:,} cells", ["", "Measured"], rows)
    large = Service(samples.cell_names(50_000)).with_a_month(5000).metrics
    small = Service(samples.cell_names(5000)).with_a_month(1000).metrics
    costs = [*(page_costs(large, target) for target in VIEWS), page_costs(small, "/report")]
    title = "The console: 50,000 cells and 5,000 alarms; for the report, 5,000 and 1,000"
    table(title, ["Page", "CPU with new sums", "CPU with kept sums", "Size"], costs)
