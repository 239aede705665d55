import msgspec
import orjson
import pytest

from femtowatch.simulator.json_lines import report_lines
from femtowatch.simulator.town import PRESETS, simulate
from femtowatch.topics import catalog
from tests.feeds.reading import run, saved
from tests.support.harness import alarms, checkpointed, settled, start


@pytest.mark.chaos
def test_the_worker_gives_the_alarms_of_detect_across_a_kill(kafka, tmp_path):
    town = PRESETS["tiny"].but(faps=10, hours=2, learn_hours=1, outages=4, fault_s=400, residents_per_fap=0.5)
    stretches = list(simulate(town.but(scan_period_s=60, total_power_period_s=20), seed=1))
    reports = []
    sensed = []
    for part in stretches[:-6], stretches[-6:]:
        reports += (lines := [line for stretch in part for line in report_lines(stretch.reports)])
        kafka.produce(catalog.REPORTS, lines)
        sensed += (lines := [msgspec.json.encode(each) for stretch in part for each in stretch.observations])
        kafka.produce(catalog.OBSERVATIONS, lines)
        worker = start(kafka)
        if part[-1] is not stretches[-1]:
            checkpointed(kafka, catalog.OBSERVATIONS)
            worker.kill()
    events = settled(kafka, catalog.REPORTS, catalog.OBSERVATIONS)

    files = saved(tmp_path, b"\n".join(reports), "reports"), saved(tmp_path, b"\n".join(sensed), "scans")
    both, phones_alone = (map(orjson.loads, run("detect", *paths).stdout.splitlines()) for paths in (files, files[:1]))
    assert alarms(events) == alarms(both) != alarms(phones_alone)
    assert kafka.read(catalog.ESTIMATES) and kafka.read(catalog.DEAD_LETTERS) == []
