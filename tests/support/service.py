"""The metrics and history of a service, as its agents would hand them over."""

import urllib.error
import urllib.request
from dataclasses import replace

import numpy as np
import orjson

from femtowatch.processors.alerting import alarms
from femtowatch.report import live
from femtowatch.streams.history import SPAN, Watched
from femtowatch.streams.metrics import Metrics
from femtowatch.streams.metrics_server import serving
from femtowatch.streams.metrics_settings import MetricsSettings
from tests.support import samples
from tests.support.samples import START

NOW = START + 7200


class Service:
    """Every cell has been watched for the two hours up to NOW."""

    def __init__(self, names, partition=0, partitions=1, inventory=None, **settings):
        self.names = names
        self.status = "running"
        inventory = inventory or samples.inventory(names)
        self.metrics = Metrics(MetricsSettings(metrics_port=0, **settings), inventory, lambda: self.status)
        self.metrics.partitions = {"mbs": partitions}
        self.mbs = self.metrics.own("mbs", partition)
        self.watch([(START, np.inf)])

    def watch(self, spans):
        history = self.mbs.history
        history.progress.since = spans[0][0]
        history.steps.last = NOW
        rows = [(number, *span) for number in range(len(self.names)) for span in spans]
        history.watched = Watched(self.names, np.array(rows, SPAN))

    def show(self, *events, blind=()):
        """Publish the events, and show the cells as they then are."""
        self.mbs.emitted(events)
        episodes = self.mbs.history.episodes.values()
        still_open = [episode.event for episode in episodes if episode.cell and episode.state == "open"]
        faulty = [self.names.index(alarm["cell"]) for alarm in still_open]
        table = samples.table(self.names, unobserved=list(blind), faulty=faulty)
        self.mbs.show_cells(replace(table, reports_per_hour=np.arange(len(self.names), dtype=float)), still_open)
        self.mbs.consumed(0, clock=NOW)
        return self

    def with_a_month(self, count):
        """Of `count` alarms, of which a tenth are open. No cell was watched on Sundays."""
        since = NOW - 30 * 86_400
        weeks = np.arange(since, NOW, 7 * 86_400)
        self.watch([(start, start + 6 * 86_400) for start in weeks])
        times = np.linspace(since + 60, NOW - 60, count).tolist()
        raised = [samples.alarm(cell, ts) | {"severity": "major"} for cell, ts in zip(self.names, times, strict=False)]
        cleared = [alarms.cleared(one, one["ts"] + 1200, one["ts"], "heard again") for one in raised[: -count // 10]]
        return self.show(*raised, *cleared, blind=range(0, len(self.names), 5))

    def serving(self):
        return serving(self.metrics, live.answer)

    def write_report(self, path):
        path.write_bytes(live.answer(self.metrics, "/report").body)
        return path.as_uri()


def get(url, method="GET", **headers):
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, method=method, headers=headers))
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        body = reply.read()
        return reply.status, orjson.loads(body) if "json" in reply.headers["Content-Type"] else body, reply.headers
