"""Bad input, bugs and operators' mistakes, and the habits of Faust that the worker must not have."""

import asyncio
import contextlib
import re
import sys
from pathlib import Path

import orjson
import pytest

from femtowatch.streams.kafka import client, topic_admin
from femtowatch.streams.worker import checkpoint_log
from femtowatch.topics import catalog
from tests.support import read_only
from tests.support.broker import free_port
from tests.support.harness import QUICK, checkpointed, committed, metric, running, start, town_lines
from tests.support.kafka import Kafka, wait_until

PHONE = "imsi-262011234567890"
CHANGELOG = catalog.changelog("fap")


def last_line(worker, status=2):
    assert worker.wait() == status, worker.output()
    assert "Traceback" not in worker.output()
    return worker.output().splitlines()[-1]


def listening_ports(pid):
    sockets = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            sockets.add(str(link.readlink()))
    rows = [line.split() for table in Path(f"/proc/{pid}/net").glob("tcp*") for line in table.read_text().splitlines()]
    return [int(row[1].partition(":")[2], 16) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def test_an_unreachable_broker_is_one_line(tmp_path):
    done = Kafka(f"127.0.0.1:{free_port()}", tmp_path).run("worker", "--metrics-port", "0")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "cannot connect to Kafka" in done.stderr


def test_bad_messages_cost_only_themselves_and_no_phone_id_is_kept(kafka, tmp_path, monkeypatch):
    good = [orjson.loads(line) | {"ue": PHONE} for line in town_lines()[:300]]
    bad = [
        None,
        f'{{"ue": "{PHONE}", "ts": '.encode(),
        good[0] | {"rsrp": PHONE},
        good[0] | {"ts": PHONE},
        good[0] | {"padding": PHONE * 20_000},
        b'{"x":' + b"[" * 50_000 + b"]" * 50_000 + b"}",
        b"\xff\xfe" + PHONE.encode(),
    ]
    messages = good[:100] + bad + good[100:]
    kafka.produce(catalog.REPORTS, messages, keys=[PHONE.encode()] * len(messages))
    kafka.produce(catalog.OBSERVATIONS, [{"sensor": PHONE}])
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    worker = start(kafka)
    checkpointed(kafka, catalog.REPORTS)
    checkpointed(kafka, catalog.OBSERVATIONS)

    letters = kafka.read(catalog.DEAD_LETTERS)
    assert sorted((letter["topic"], letter["partition"], letter["offset"]) for letter in letters) == [
        (kafka.name(catalog.OBSERVATIONS), 0, 0),
        *((kafka.name(catalog.REPORTS), 0, 100 + n) for n in range(len(bad))),
    ]
    assert metric(worker, "messages_total", stage="fap") == len(good)
    assert metric(worker, "dead_letters_total", stage="fap") == len(bad)
    state, position = checkpoint_log.recover({r.key: r.value for r in kafka.records(CHANGELOG) if r.value})
    assert position == len(messages)
    kept = [*(array.tobytes() for array in state.values()), orjson.dumps(letters), worker.get("/metrics").encode()]
    assert not any(PHONE.encode() in text for text in [*kept, worker.output().encode()])
    assert list(home.iterdir()) == [], "Faust's data folder"
    if Path("/proc/net/tcp").exists():
        assert listening_ports(worker.popen.pid) == [worker.port], "Faust's web server"


def test_a_bad_input_stops_only_itself_and_is_a_feed_problem_until_it_is_mended(kafka):
    def problems(count):
        def named(events):
            return [(e["event"], e["source"]) for e in events if e.get("code") == "refused"]

        return named(kafka.read(catalog.ALARMS, until=lambda events: len(named(events)) >= count))

    kafka.produce(catalog.OBSERVATIONS, [b"<html>"] * 1000)
    kafka.produce(catalog.REPORTS, [b"<html>"] * 1000 + town_lines()[:2000])
    assert "nearly all bad" in last_line(start(kafka, "--stop-on-bad-feed", "--checkpoint-interval-s", "3600"))
    assert not committed(kafka, catalog.REPORTS)
    worker = start(kafka)
    checkpointed(kafka, catalog.REPORTS)
    checkpointed(kafka, catalog.OBSERVATIONS)
    assert set(problems(3)) == {
        ("feed_problem", "observations-0"),
        ("feed_problem", "reports-0"),
        ("feed_problem_over", "reports-0"),
    }
    assert metric(worker, "messages_total", stage="fap") == 2000
    assert metric(worker, "feed_problems", code="refused") == 1
    assert metric(worker, "feed_problems", source="observations-0") == 1
    assert len({(letter["topic"], letter["offset"]) for letter in kafka.read(catalog.DEAD_LETTERS)}) == 2000


def test_a_batch_that_inflates_hugely_costs_only_itself(kafka):
    async def produce(topic, codec):
        options = {"compression_type": codec, "max_request_size": 1 << 30}
        async with client.producer(kafka.settings, **options) as producer:
            await producer.send_and_wait(kafka.name(topic), b" " * (40 << 20), key=b"k")
            await producer.send_and_wait(kafka.name(topic), town_lines()[0], key=b"k")

    for topic in (catalog.REPORTS, catalog.CELLS):
        kafka.create(topic, config={"max.message.bytes": str(4 << 20)})
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        asyncio.run(produce(catalog.REPORTS, codec))
    asyncio.run(produce(catalog.CELLS, "zstd"))
    worker = start(kafka)
    checkpointed(kafka, catalog.REPORTS)
    letters = kafka.read(catalog.DEAD_LETTERS)
    assert [(letter["offset"], letter["code"]) for letter in letters] == [(n, "too_large") for n in (0, 2, 4, 6)]
    assert all("does not unpack" in letter["reason"] for letter in letters)
    assert metric(worker, "messages_total", stage="fap") == 4
    assert f"skipped {kafka.name(catalog.CELLS)}[0] offset 0: its compressed batch" in worker.output()


def test_a_bug_ends_the_worker_with_nothing_committed_past_it(kafka):
    """Faust would acknowledge the message, restart the agent, and go on."""
    kafka.produce(catalog.REPORTS, town_lines()[:50])
    worker = start(kafka, fault="crash-on:poison")
    checkpointed(kafka, catalog.REPORTS)
    kafka.produce(catalog.REPORTS, [orjson.loads(town_lines()[50]) | {"ue": "poison"}, *town_lines()[51:99]])
    assert worker.wait() == 1
    assert "ZeroDivisionError: a bug" in worker.output()
    assert committed(kafka, catalog.REPORTS) == {0: 50}


def test_health_tells_recovering_from_running_from_stuck(kafka):
    worker = start(kafka, "--stuck-after-s", "5", fault="hang")
    assert "recovering" in wait_until(lambda: worker.get("/health"), "an answer")
    assert "running" in running(worker).get("/health")
    kafka.produce(catalog.REPORTS, town_lines()[:1])
    wait_until(lambda: metric(worker, "worker_status", status="stuck"), "stuck")
    assert worker.get("/health") is None


def test_compressed_and_transactional_producers(kafka):
    async def produce():
        options = {"transactional_id": kafka.prefix, "compression_type": "zstd"}
        async with client.producer(kafka.settings, **options) as producer:
            for at, keep in ((0, True), (100, False), (200, True), (300, False)):
                await producer.begin_transaction()
                for line in town_lines()[at : at + 100]:
                    await producer.send(kafka.name(catalog.REPORTS), line)
                await producer.flush()
                await (producer.commit_transaction() if keep else producer.abort_transaction())

    kafka.create(catalog.REPORTS)
    asyncio.run(produce())
    worker = start(kafka)
    checkpointed(kafka, catalog.REPORTS)
    assert metric(worker, "messages_total", stage="fap") == 200


def test_more_trigger_partitions_by_hand_are_refused_and_a_reset_starts_over(kafka):
    kafka.produce(catalog.REPORTS, town_lines()[:500])
    worker = start(kafka)
    checkpointed(kafka, catalog.REPORTS)
    assert "stop them first" in kafka.run("worker", "--reset").stderr
    asyncio.run(topic_admin.add_partitions(kafka.settings, {kafka.name(catalog.TRIGGERS): 2}))
    assert re.search("has 2 partitions, but the state was built on 1.*--repartition", last_line(worker))
    assert kafka.run("worker", "--reset").returncode == 0
    worker = start(kafka)
    wait_until(lambda: metric(worker, "messages_total", stage="fap") == 500, "the feed, read again")


@pytest.mark.chaos
@pytest.mark.parametrize(
    ("harm", "flags", "cause"),
    [
        (None, ["--method", "cod", "--cod-range-m", "inf"], "is of method calibrated"),
        (CHANGELOG, [], "it has no checkpoint, though"),
        (catalog.REPORTS, [], "ends at offset 0, but was read up to 500"),
    ],
)
def test_state_that_does_not_fit_is_refused(kafka, harm, flags, cause):
    async def delete():
        async with client.admin(kafka.settings) as admin:
            await admin.delete_topics([kafka.name(harm)])

    kafka.produce(catalog.REPORTS, town_lines()[:500])
    worker = start(kafka)
    checkpointed(kafka, catalog.REPORTS)
    assert worker.stop() == 0
    if harm:
        asyncio.run(delete())
    assert cause in last_line(start(kafka, *flags))


FAUST_CRASHES = """
import asyncio
from femtowatch.cli import main
from femtowatch.streams.kafka.transport import Consumer

async def crash(self, *_):
    await self.app.crash(TimeoutError())
    await asyncio.sleep(2)

Consumer.{during} = crash
main()
"""


def crashing_worker(kafka, during):
    kafka.produce(catalog.REPORTS, town_lines()[:500])
    return kafka.start_worker(env=QUICK, program=[sys.executable, "-c", FAUST_CRASHES.format(during=during)])


def test_a_crash_of_faust_is_named_and_not_the_errors_that_follow_from_it(kafka):
    worker = crashing_worker(kafka, during="commit_position")
    assert worker.wait() == 1
    assert worker.output().splitlines()[-1] == "femtowatch: stuck: Kafka did not answer during a recovery"


def test_a_recovery_that_fails_because_the_worker_leaves_is_no_failure(kafka):
    worker = crashing_worker(kafka, during="leave")
    checkpointed(kafka, catalog.REPORTS)
    assert worker.stop() == 0, worker.output()


def test_a_worker_needs_to_write_only_in_the_temporary_folder(kafka):
    kafka.produce(catalog.REPORTS, town_lines()[:500])
    program = [sys.executable, read_only.__file__, "from femtowatch.cli import main; main()"]
    worker = kafka.start_worker(env=QUICK | {"READ_ONLY": str(Path(__file__).parents[3])}, program=program)
    checkpointed(kafka, catalog.REPORTS)
    assert worker.get("/")
    assert worker.stop() == 0
    assert all(" INFO " in line for line in worker.output().splitlines()), worker.output()


def test_a_short_key_is_refused_and_not_shown(kafka):
    done = kafka.run("worker", "--metrics-port", "0", env=QUICK | {"FEMTOWATCH_PSEUDONYM_KEY": "hunter2"})
    assert (done.returncode, done.stderr) == (2, "femtowatch: the pseudonym key must have at least 16 characters\n")
