"""The worker on Apache Kafka, undisturbed."""

import collections

import msgspec
import orjson

from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.streams.worker import rekey
from femtowatch.topics import catalog
from tests.support.harness import QUICK, Feed, alarms, checkpointed, committed, metric, settled, start, town_lines
from tests.support.kafka import wait_until


def write(path, lines):
    path.write_bytes(b"\n".join(lines) + b"\n")
    return path


def printed(kafka, *arguments):
    done = kafka.run(*arguments, env=QUICK)
    assert done.returncode == 0, done.stderr
    return [orjson.loads(line) for line in done.stdout.splitlines()]


def test_a_replay_gives_the_alarms_of_detect_and_the_matching_counts(kafka, tmp_path):
    feed = write(tmp_path / "reports.jsonl", town_lines())
    worker = kafka.start_worker("--checkpoint-interval-s", "0.3", "--idle-after-s", "0.5")
    printed(kafka, "replay", feed, "--speed", "0")
    expected = printed(kafka, "detect", feed)
    assert settled(kafka) == expected
    counts = collections.Counter(event["event"] for event in expected)
    assert min(counts["raised"], counts["cleared"]) >= 5
    assert metric(worker, "messages_total", stage="fap") == len(town_lines())
    assert metric(worker, "alarms_total", event="raised") == counts["raised"]
    assert metric(worker, "alarms_total", event="cleared") == counts["cleared"]
    assert metric(worker, "dead_letters_total") == 0
    assert worker.stop() == 0

    phones = {orjson.loads(line)["ue"] for line in town_lines()[-200:]}
    assert len(kafka.records(catalog.PSEUDONYM_KEY)) == 1
    assert not [phone for phone in phones if phone in worker.output()]


def test_estimates_and_fused_alarms_are_those_from_files_across_a_restart(kafka, tmp_path):
    town = PRESETS["tiny"].but(faps=8, hours=1.5, learn_hours=1, outages=2, fault_s=400, sensing_period_s=20)
    stretches = list(simulate(town, seed=1))
    observations = []
    reports = []

    def send(part):
        reports.extend(lines := [line for stretch in part for line in report_lines(stretch.reports)])
        kafka.produce(catalog.REPORTS, lines)
        observations.extend(lines := [msgspec.json.encode(one) for stretch in part for one in stretch.observations])
        kafka.produce(catalog.OBSERVATIONS, lines)

    send(stretches[:-4])
    worker = start(kafka, "--checkpoint-interval-s", "3600")
    before = len(observations)
    wait_until(lambda: metric(worker, "messages_total", stage="sensing") == before, "the first part")
    assert worker.stop() == 0
    assert committed(kafka, catalog.OBSERVATIONS) == {0: before}, "SIGTERM checkpoints"
    send(stretches[-4:])
    worker = start(kafka)
    events = settled(kafka, catalog.REPORTS, catalog.OBSERVATIONS)
    assert metric(worker, "messages_total", stage="sensing") == len(observations) - before

    files = write(tmp_path / "observations.jsonl", observations), write(tmp_path / "reports.jsonl", reports)
    estimates = kafka.read(catalog.ESTIMATES)
    expected = printed(kafka, "sense", files[0])
    # A file's end closes the steps that still wait for a sensor; a topic has no end.
    assert estimates == expected[: len(estimates)]
    assert {estimate["ts"] for estimate in expected[len(estimates) :]} <= {expected[-1]["ts"]}
    assert alarms(events) == alarms(printed(kafka, "detect", *files)) != {}


def test_the_method_of_the_paper(kafka, tmp_path):
    flags = ("--method", "cod", "--cod-range-m", "inf", "--cod-samples", "5000")
    lines = town_lines(faps=8, hours=0.6, learn_hours=0.3, outages=2)
    kafka.produce(catalog.REPORTS, lines)
    start(kafka, *flags)
    expected = printed(kafka, "detect", write(tmp_path / "reports.jsonl", lines), *flags)
    assert alarms(expected)
    assert alarms(settled(kafka)) == alarms(expected)


def test_a_foreign_topic_with_no_key_is_merged_by_time_and_gives_operators_formats(kafka):
    topic = f"{kafka.prefix}.theirs"
    lines = town_lines()
    ves = f"{kafka.prefix}.ves"
    ts28532 = f"{kafka.prefix}.3gpp"
    flags = ("--source-topic", topic, "--preset", "oran", "--ves-topic", ves, "--ts28532-topic", ts28532)
    kafka.create(topic, partitions=3)
    # In runs, as a producer with no key deals them; and all there before the worker starts.
    for partition in range(3):
        kafka.produce(
            topic, [as_oran(line) for n, line in enumerate(lines) if n // 50 % 3 == partition], None, partition
        )
    killed = start(kafka, *flags, "--checkpoint-interval-s", "3600")
    kafka.read(catalog.ALARMS, until=len)
    killed.kill()
    worker = start(kafka, *flags)
    for stage in (topic, catalog.REKEYED):
        checkpointed(kafka, stage)
    wait_until(lambda: metric(worker, "messages_total", stage="fap") == len(lines), "each report, once")
    found = alarms(settled(kafka, catalog.REKEYED))

    # Of two reports with one time, the one on the lower partition comes first.
    order = sorted(range(len(lines)), key=lambda n: (orjson.loads(lines[n])["ts"], n // 50 % 3))
    assert found == alarms(Feed(kafka, [lines[n] for n in order]).undisturbed())
    assert kafka.read(catalog.DEAD_LETTERS) == []
    severities = {
        (e["event"]["commonEventHeader"]["eventId"], e["event"]["faultFields"]["eventSeverity"])
        for e in kafka.read(ves)
    }
    assert len(severities) == len(found)
    assert len({(n["alarmId"], n["notificationType"]) for n in kafka.read(ts28532)}) == len(found)
    phone = orjson.loads(lines[-1])["ue"].encode()
    stored = (rekey.unpacked(record.value) for record in kafka.records(catalog.REKEYED))
    assert not any(phone in array.tobytes() for parcel in stored for array in parcel.values())


def as_oran(line):
    report = orjson.loads(line)
    heard = [{"nbCellIdentity": cell, "nbCellRfReport": {"rsrp": dbm}} for cell, dbm in report["rsrp"].items()]
    phone = {"ue-id": report["ue"], "nrCellIdentity": report["serving"], "neighbourCellList": heard}
    return {"ueMeasReport": {"measTimeStampRf": report["ts"], "ueMeasReportList": [phone]}}


def test_an_idle_partition_holds_nothing_back_and_a_stalled_feed_gets_one_notice(kafka):
    feed = Feed(kafka, town_lines(), partitions=2, shards=2)
    feed.homes = [0] * len(feed.lines)
    feed.send(0.7)
    start(kafka, "--stalled-after-s", "2")
    kafka.read(catalog.ALARMS, until=lambda events: any(event["event"] == "feed_stalled" for event in events))
    feed.send()
    events = settled(kafka)
    assert alarms(events) == alarms(feed.undisturbed())
    notices = [(event["event"], event["source"]) for event in events if "source" in event]
    assert notices[:2] == [("feed_stalled", "reports-0"), ("feed_resumed", "reports-0")]


def test_the_inventory_changes_while_it_runs(kafka, tmp_path):
    cells = tmp_path / "cells.csv"
    lines = town_lines()[:2000]
    one, other, *_ = dict.fromkeys(orjson.loads(line)["serving"] for line in lines)
    cells.write_text(f"cell,name\n{one},Mill Lane\n")
    kafka.produce(catalog.REPORTS, lines)
    kafka.produce(catalog.CELLS, [b"not JSON"], [b"bad"])
    worker = start(kafka, "--cells", cells)
    wait_until(lambda: metric(worker, "cell_info", name="Mill Lane"), "the file")
    cells.write_text(f"cell,name\n{one},Mill Road\n")
    kafka.produce(catalog.CELLS, [{"cell": other, "name": "Quay"}], [other.encode()])
    wait_until(lambda: metric(worker, "cell_info", name="Mill Road"), "the changed file")
    wait_until(lambda: metric(worker, "cell_info", name="Quay"), "the topic")
    assert f"skipped {kafka.name(catalog.CELLS)}[0] offset 0" in worker.output()
