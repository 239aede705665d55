"""From the last release to this version, and back, as docs/operations.md describes it."""

import bisect
import subprocess
import time

import orjson
import pytest

from femtowatch.topics import catalog
from tests.support.broker import jar_folder
from tests.support.harness import Feed, alarms, checkpointed, metric, owned, running, settled, start, story, town_lines
from tests.support.kafka import unavailable, wait_until
from tests.support.monitoring import ROOT

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(1200)]

RELEASE = "b44b711"


@pytest.fixture
def release():
    """The variables with which a command runs the release. It stays in the cache, with its compiled kernels."""
    folder = jar_folder().with_name(f"release-{RELEASE}")
    if not (folder / "femtowatch").exists():
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
        if archive.returncode:
            unavailable(f"this clone's history lacks the release {RELEASE}")
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        subprocess.run(["make", "femtowatch"], cwd=folder, check=True)
    return {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}


def outages(events):
    return [event for event in alarms(events).values() if event["kind"] == "outage"]


def test_two_workers_are_upgraded_one_by_one_under_load_with_an_alarm_open(kafka, release):
    feed = Feed(kafka, town_lines(), partitions=2)
    times = [orjson.loads(line)["ts"] for line in feed.lines]
    expected = outages(feed.undisturbed())
    over = [event for event in expected if event["event"] == "cleared"]
    longest = max(over[2:-2], key=lambda event: event["ts"] - event["raised_at"])

    def share(through):
        """Of the feed, this far through the longest alarm."""
        return bisect.bisect(times, longest["raised_at"] + through * (longest["ts"] - longest["raised_at"])) / len(
            times
        )

    old = [running(start(kafka, **release)) for _ in range(2)]
    wait_until(lambda: all(len(owned(worker, "fap")) == 1 for worker in old), "a partition each")
    feed.send(share(0.5))
    before = alarms(settled(kafka))
    still_open = {name for name, _ in before if (name, "cleared") not in before}
    assert longest["cell"] in {before[name, "raised"]["cell"] for name in still_open}

    with feed.sending(share(0.7), over_s=10):
        assert old[0].stop() == 0
        new = [start(kafka)]
        wait_until(lambda: "workers of another version are running" in new[0].output(), "the new worker to say so")
    checkpointed(kafka, catalog.REPORTS)
    assert not new[0].get("/ready")
    with feed.sending(share(0.9), over_s=6):
        time.sleep(2)
        old[1].kill()
        new.append(start(kafka))
    wait_until(lambda: all(len(owned(worker, "fap")) == 1 for worker in new), "a partition each")

    with feed.sending(1, over_s=10):
        straggler = start(kafka, "--stuck-after-s", "5", **release)  # as if its supervisor had started it again
        assert straggler.wait() != 0
    assert "running:" not in straggler.output(), "Kafka keeps it out of the group"
    events = settled(kafka)
    assert {(name, "cleared") for name in still_open} <= alarms(events).keys()
    assert story(outages(events)) == story(expected)
    assert kafka.read(catalog.DEAD_LETTERS) == []

    for worker in new:
        assert worker.stop() == 0
    refused = start(kafka, **release)
    assert refused.wait() == 2
    assert "this program reads versions 1 to 2" in refused.output()
    wait_until(lambda: kafka.run("worker", "--reset").returncode == 0, "a reset")
    back = start(kafka, **release)
    wait_until(lambda: metric(back, "messages_total", stage="fap") == len(times), "the release to read the feed again")
