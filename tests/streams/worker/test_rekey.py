from types import SimpleNamespace
from unittest.mock import Mock

import orjson
import pytest

from femtowatch.feeds.settings import OUR_SHAPE, FeedSettings
from femtowatch.processors.sensing.settings import SensingSettings
from femtowatch.processors.settings import DetectorSettings
from femtowatch.processors.state import codec
from femtowatch.processors.state.protocol import unnest, unpack
from femtowatch.streams.kafka.keys import area_names
from femtowatch.streams.worker.layout import Layout
from femtowatch.streams.worker.rekey import IntakeRunner, RekeyedFapRunner, unpacked
from femtowatch.streams.worker.runner import Context, Settings
from femtowatch.streams.worker.settings import WorkerSettings
from femtowatch.topics.inventory import CellInfo, Inventory
from tests.feeds.reading import T

COUNTS = {"theirs": 2, "p.rekeyed": 1, "p.triggers": 1}


@pytest.mark.parametrize("mapping", [None, OUR_SHAPE])
def test_reports_are_dealt_by_their_own_area_or_else_the_inventorys(mapping):
    areas = area_names(range(5), 5)
    cells = [
        CellInfo("a", area=areas[1]),
        CellInfo("b", area=areas[2], earfcn=100, pci=7),
        CellInfo("c", area=areas[3], eci=9),
    ]
    reports = [
        {"serving": "a"},
        {"serving": "100-7"},
        {"serving": "100-8", "eci": 9},
        {"serving": "d", "area": areas[4]},
    ]
    values = [
        b"{",
        *(orjson.dumps(report | {"ts": T + n, "rsrp": {"x": None}}) for n in range(50) for report in reports),
    ]
    settings = Settings(
        WorkerSettings(), DetectorSettings(), SensingSettings(), FeedSettings(mapping=mapping, unit="dbm")
    )
    layout = Layout("p", {"intake": "theirs", "fap": "p.rekeyed"}, {"theirs": 2, "p.rekeyed": 5})
    context = Context(settings, layout, Inventory({cell.cell: cell for cell in cells}), outbox := Mock(), b"key")
    runner = IntakeRunner(context, 0, Mock())
    runner.consume([SimpleNamespace(value=v.replace(b"null", b"NaN"), timestamp=T * 1000, offset=0) for v in values])
    runner.idle(3600)
    parcels = [call.args[2:] for call in outbox.put.call_args_list if call.args[0] == "p.rekeyed"]
    dealt = {(name, home) for parcel, home in parcels for name in unpack(unnest("reports", unpacked(parcel))["names"])}
    assert dealt == {("a", 1), ("100-7", 2), ("100-8", 3), ("d", 4)}


def as_released(parcel):
    return codec.dumps(unpacked(parcel))


@pytest.mark.parametrize("written", [bytes, as_released])
def test_a_quiet_partition_that_goes_on_alone_is_not_held_for_ever(written):
    settings = Settings(WorkerSettings(), DetectorSettings(), SensingSettings(), FeedSettings())
    layout = Layout("p", {"intake": "theirs", "fap": "p.rekeyed", "mbs": "p.triggers"}, COUNTS)
    context = Context(settings, layout, Inventory(), outbox := Mock(), b"key")
    intakes = [IntakeRunner(context, number, Mock()) for number in range(2)]
    fap = RekeyedFapRunner(context, 0, metrics := Mock())

    def pass_on(second):
        parcels = [call.args[2] for call in outbox.put.call_args_list if call.args[0] == "p.rekeyed"]
        outbox.reset_mock()
        fap.consume([SimpleNamespace(value=written(parcel), timestamp=1000 * second) for parcel in parcels])

    for intake, seconds in zip(intakes, [range(0, 1000, 5), [500, 1000, 2000, 2005]], strict=True):
        reports = [{"ts": T + second, "serving": f"cell-{intake.number}", "rsrp": {"x": -90}} for second in seconds]
        intake.consume([SimpleNamespace(value=orjson.dumps(report), timestamp=0, offset=0) for report in reports])
        intake.idle(3600)
    for second in range(1, 40):
        for intake in intakes:
            intake.heartbeat()
        pass_on(second)
    assert sum(call.args[0] for call in metrics.consumed.call_args_list) == 204
