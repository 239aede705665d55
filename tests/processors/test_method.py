import numpy as np
import orjson
import pytest

from femtowatch.processors.pipeline.method import stages_of
from femtowatch.processors.settings import DetectorSettings
from femtowatch.topics.decode import ReportDecoder
from femtowatch.topics.inventory import Inventory
from tests.support.street import dead, lowered, story, street

COD = DetectorSettings(method="cod", cod_range_m=np.inf, cod_round_s=20, cod_samples=5000, cod_benchmark_rows=16)
DAY_S = 86_400


def faults(now, levels):
    dead("fap-3", 2700, 3300)(now, levels)
    lowered("fap-6", 15, 2900, 3600)(now, levels)
    dead("fap-0", 3100, 3500)(now, levels)


@pytest.mark.parametrize("settings", [DetectorSettings(), COD], ids=["calibrated", "cod"])
def test_shifting_the_state_and_the_rest_of_the_feed_alike_shifts_the_alarms(settings):
    def events_after(by_s):
        first_stage, decider = (stage(settings, Inventory()) for stage in stages_of(settings))
        decoder = ReportDecoder()

        def run(start_s, end_s, by_s):
            reports = [report | {"ts": report["ts"] + by_s} for report in street(start_s, end_s, faults)]
            batch, _ = decoder.decode([orjson.dumps(report) for report in reports])
            return decider.decide(first_stage.process(batch, batch.ts), frozenset())

        run(0, 3000, 0)
        first_stage.shift_times(by_s)
        decider.shift_times(by_s)
        return run(3000, 4200, by_s)

    plain = events_after(0)
    shifted = events_after(-DAY_S)
    assert len(plain) >= 3
    assert story(shifted) == story(plain)
    assert [event["ts"] + DAY_S for event in shifted] == [event["ts"] for event in plain]
