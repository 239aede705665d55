"""Real Prometheus and Alertmanager, watching a worker on Apache Kafka through an outage."""

import contextlib
import csv
import time

import msgspec

from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.topics import catalog
from tests.deploy.queries import QUERIES
from tests.support import monitoring as tools
from tests.support.kafka import wait_until

TOWN = PRESETS["tiny"].but(hours=1.5, learn_hours=1, outages=1, fault_s=900, sensing_period_s=30)


def write_inventory(inventory, path):
    with path.open("w", newline="") as file:
        rows = [[at.cell, f"House {at.cell}", at.area, at.lat, at.lon, "Acme"] for at in inventory.cells.values()]
        csv.writer(file).writerows([["cell", "name", "area", "lat", "lon", "vendor"], *rows])
    return path


def test_an_outage_is_shown_and_alerted_and_resolves(kafka, tmp_path):
    run = simulate(TOWN, seed=1, start=time.time() - 3600 * TOWN.hours)
    stretches = list(run)
    (fault,) = run.faults

    def publish(wanted):
        observations = [at for stretch in stretches for at in stretch.observations if wanted(at.ts)]
        kafka.produce(catalog.OBSERVATIONS, map(msgspec.json.encode, observations))
        reports = [zip(stretch.reports.ts, report_lines(stretch.reports), strict=True) for stretch in stretches]
        kafka.produce(catalog.REPORTS, [line for stretch in reports for ts, line in stretch if wanted(ts)])

    def raised(events):
        return [event for event in events if (event["event"], event.get("cell")) == ("raised", fault.cell)]

    def notified(status):
        about = {"alertname": "CellOutage", "cell": fault.cell}
        return [alert for alert in alerts if alert["status"] == status and about.items() <= alert["labels"].items()]

    cells = write_inventory(run.inventory, tmp_path / "cells.csv")
    options = "--cells", cells, "--checkpoint-interval-s", 1
    worker = kafka.start_worker(*options)
    with (
        tools.webhook() as (url, alerts),
        tools.alertmanager(tmp_path, url) as alertmanager,
        tools.prometheus(tmp_path, [worker.port], alertmanager) as prometheus,
    ):
        # An increase shows only if the counter was scraped before it.
        wait_until(lambda: worker.get("/ready") and prometheus.query("femtowatch_cells"), "a first scrape")
        publish(lambda ts: ts < fault.end)
        (alert, *_) = wait_until(lambda: notified("firing"), "the alert")
        (alarm, *_) = raised(kafka.read(catalog.ALARMS, until=raised))
        assert alert["labels"]["id"] == alarm["id"]
        assert alarm["evidence"]["summary"] in alert["annotations"]["description"]
        assert alarm["impact"]["summary"] in alert["annotations"]["description"]
        assert (alert["labels"]["severity"], alert["labels"]["inventory"]) == (alarm["severity"], "vendor: Acme")
        assert alarm["impact"]["covering_cells"] and alarm["inventory"]["vendor"] == "Acme"

        def complaints():
            # Only a live cell has a heard level.
            found = (one.complaint(prometheus, "mbs-0" if "heard_dbm" in one.expr else fault.cell) for one in QUERIES)
            return list(filter(None, found))

        with contextlib.suppress(AssertionError):
            wait_until(lambda: not complaints(), "every panel to have data", 60)
        assert complaints() == []
        assert not prometheus.query(f'femtowatch_cell_heard_dbm{{cell="{fault.cell}"}}')
        assert fault.cell in prometheus.get("/api/v1/label/cell/values", **{"match[]": "femtowatch_cell_state"})["data"]
        tools.run("promtool", "check", "metrics", input=worker.get("/metrics"))

        worker.stop()
        wait_until(lambda: not prometheus.query("femtowatch_cells"), "the stopped worker's series to go")
        worker = kafka.start("worker", *options, "--metrics-port", worker.port, port=worker.port)
        wait_until(lambda: worker.get("/ready") and prometheus.query("femtowatch_cells"), "the worker to be back")
        assert not notified("resolved"), "a restart must resolve nothing"

        publish(lambda ts: ts >= fault.end)
        wait_until(lambda: notified("resolved"), "the alert to resolve")
        assert {alert["labels"]["scope"] for alert in alerts} == {"cell"}
