import math
import shutil
import subprocess
import threading
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from femtowatch.streams.kafka import publish as publishing
from femtowatch.streams.kafka.publish import paced, publish
from femtowatch.topics import catalog
from femtowatch.topics.errors import InputError
from tests.support.kafka import Kafka, unavailable


def reports(numbers, size=0):
    return [(float(n), "reports", b"area-%d" % (n % 13), str(n).encode().ljust(size)) for n in numbers]


def release_times(chunks_of_ts, speed):
    """When each message goes, by a clock that only sleeping moves."""
    slept = []
    chunks = [[(ts, "reports", b"", b"") for ts in chunk] for chunk in chunks_of_ts]
    released = paced(chunks, speed, now=lambda: math.fsum(slept), sleep=slept.append)
    return [(message[0], round(math.fsum(slept), 6)) for chunk in released for message in chunk]


@pytest.mark.parametrize(
    ("chunks", "speed", "expected"),
    [
        ([[100, 101, 104]], 1, [0, 1, 4]),
        ([[100], [], [110, 130]], 10, [0, 1, 3]),
        ([[100, 110, 112, 95, 120]], 1, [0, 10, 10, 10, 20]),  # a late report goes at once
        ([[100, 700, 101, 102]], 1, [0, 1, 1, 2]),  # one clock runs ahead
        ([[100, 4e9], [101, 102]], 1, [0, 0, 0, 1]),
        ([[1e9, 1e9 + 1, 0, 1e9 + 2, 1e9 + 3]], 1, [0, 0, 0, 0, 1]),
        ([[100, 101, 90_000, 90_002]], 1, [0, 1, 1, 3]),  # the recording has a break
    ],
)
def test_pacing(chunks, speed, expected):
    assert [when for _, when in release_times(chunks, speed)] == expected


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.floats(0, 10_000), max_size=8), max_size=5), st.floats(0.1, 1000))
def test_pacing_keeps_every_message_in_order(chunks, speed):
    assert [ts for ts, _ in release_times(chunks, speed)] == [ts for chunk in chunks for ts in chunk]


def test_every_message_arrives_once_and_in_order_of_its_key(kafka):
    kafka.configure(report_partitions=3)
    sent = reports(range(6000), size=600)  # several batches for each partition
    observation = (0.0, "observations", b"2500", b"{}")
    counts = Counter()
    publish(kafka.settings, [sent[:5000], [], [observation, *sent[5000:]]], 0, lambda name, n: counts.update({name: n}))
    assert counts == {kafka.name(catalog.REPORTS): 6000, kafka.name(catalog.OBSERVATIONS): 1}
    received = [(record.key, record.value) for record in kafka.records(catalog.REPORTS)]
    assert sorted(received, key=lambda pair: pair[0]) == sorted((m[2:] for m in sent), key=lambda pair: pair[0])
    assert kafka.read(catalog.OBSERVATIONS) == [{}]


def test_keys_go_where_javas_partitioner_puts_them(kafka):
    if not shutil.which("kcat"):
        unavailable("kcat is not installed")
    kafka.create(catalog.REPORTS, partitions=7)
    keys = [f"área-{'x' * (n % 5)}{n}".encode() for n in range(60)]
    publish(kafka.settings, [[(0.0, "reports", key, b"ours") for key in keys]])
    kcat = ["kcat", "-P", "-b", kafka.address, "-t", kafka.name(catalog.REPORTS), "-K:", "-Xpartitioner=murmur2_random"]
    subprocess.run(kcat, input=b"".join(key + b":theirs\n" for key in keys), check=True)
    records = kafka.records(catalog.REPORTS)
    ours, theirs = ({r.key: r.partition for r in records if r.value == who} for who in (b"ours", b"theirs"))
    assert ours == theirs
    assert set(ours.values()) == set(range(7))


@pytest.mark.parametrize("ending", [InputError, KeyboardInterrupt])
def test_what_was_read_before_the_feed_broke_off_is_stored(kafka, ending):
    def feed():
        yield reports(range(100))
        raise ending

    with pytest.raises(ending):
        publish(kafka.settings, feed())
    assert kafka.read(catalog.REPORTS) == list(range(100))


def test_a_rejected_write_ends_the_run(kafka):
    kafka.create(catalog.REPORTS, config={"max.message.bytes": "2000"})
    with pytest.raises(InputError, match=r"reports\[0\]: MessageSizeTooLarge"):
        publish(kafka.settings, [reports(range(10)), reports(range(10, 20), size=3000), reports(range(20, 30))])
    assert kafka.read(catalog.REPORTS) == list(range(10))


@pytest.mark.chaos
def test_a_broker_that_is_killed_and_comes_back_costs_nothing(own_broker, tmp_path):
    def feed():
        yield reports(range(1000))
        own_broker.kill()
        restart.start()
        yield reports(range(1000, 2000))

    restart = threading.Thread(target=own_broker.start)
    kafka = Kafka(own_broker.address, tmp_path)
    publish(kafka.settings, feed())
    restart.join()
    assert kafka.read(catalog.REPORTS) == list(range(2000))


@pytest.mark.chaos
def test_a_broker_that_stays_away_ends_the_run(own_broker, tmp_path, monkeypatch):
    def feed():
        yield reports(range(10))
        own_broker.kill()
        monkeypatch.setattr(publishing, "DELIVERY_TIMEOUT_S", 1)
        monkeypatch.setattr(publishing, "STOP_TIMEOUT_S", 1)
        yield reports(range(10, 20))

    with pytest.raises(InputError, match="in 1 s: no broker answers"):
        publish(Kafka(own_broker.address, tmp_path).settings, feed())
