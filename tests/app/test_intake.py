import io

import numpy as np
import orjson
import pandas as pd
import polars as pl
import pytest

import femtowatch
from femtowatch import Detector, InputError
from femtowatch.api.intake import Intake
from femtowatch.feeds.settings import FeedSettings
from femtowatch.feeds.tables import frames
from femtowatch.topics.batch import ReportBatch
from tests.feeds.reading import T, plain, sample, saved
from tests.support import writers
from tests.support.operator_towns import contents
from tests.support.town import town

REPORTS = sample(40, cells=("11", "12", "13"))
ROWS = pd.read_csv(io.BytesIO(writers.long_csv(REPORTS)))
MOMENTS = pd.to_datetime(ROWS.ts, unit="s", utc=True).dt.tz_convert("Asia/Tokyo")
FRAMES = {
    "integers": ROWS,
    "floats": ROWS.astype(float),
    "categories": ROWS.astype(str).astype("category"),
    "nullable": ROWS.convert_dtypes(),
    "zoned": ROWS.assign(ts=MOMENTS),
    "local": ROWS.assign(ts=MOMENTS.dt.tz_localize(None)),
    "milliseconds": ROWS.assign(ts=(ROWS.ts * 1000).astype(int)),
    "shuffled": ROWS.sample(frac=1, random_state=1),
    "wide": pd.read_csv(io.BytesIO(writers.wide_csv(REPORTS, 3))),
}


def read(frame):
    pieces = Intake(FeedSettings(zone="Asia/Tokyo"), b"key", pytest.fail).frame(frame)
    return contents(ReportBatch.concatenate([piece.reports for piece in pieces]))


def cells_of(*arguments, **settings):
    detector = Detector(**settings)
    detector.process(*arguments)
    detector.finish()
    return [cell.cell for cell in detector.cells()]


@pytest.mark.parametrize("name", FRAMES)
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_frames_of_any_column_types(monkeypatch, convert, name):
    monkeypatch.setattr(frames, "_BLOCK_ROWS", 17)
    assert read(convert(FRAMES[name])) == plain(REPORTS)


def test_every_public_name_can_be_imported():
    assert all(getattr(femtowatch, name) for name in femtowatch.__all__)


def test_time_may_be_the_index():
    assert read(FRAMES["zoned"].set_index("ts")) == plain(REPORTS)


def test_a_frame_and_a_path_give_the_sorted_feeds_alarms_and_tidy_frames(tmp_path):
    by_phone = sorted(map(orjson.loads, town()[0]), key=lambda report: report["ue"])
    path = saved(tmp_path, writers.long_csv(by_phone), "town.csv")
    detector = Detector()
    expected = detector.process(sorted(by_phone, key=lambda report: report["ts"])) + detector.finish()
    assert len(expected) >= 2
    for given in (pl.scan_csv(path), str(path)):
        detector = Detector()
        events = detector.process(given) + detector.finish()
        assert events == expected
    alarms = events.to_pandas()
    cells = detector.cells().to_polars()
    assert alarms.cell.tolist() == events.to_polars()["cell"].to_list() == [event["cell"] for event in events]
    assert alarms.ts[0].timestamp() == pytest.approx(events[0]["ts"], abs=1e-3) and "evidence" not in alarms
    assert cells["state"].to_list() == [cell.state for cell in detector.cells()]
    assert {"ts", "cell", "kind"} <= set(detector.open_alarms().to_pandas()) & set(
        Detector().finish().to_polars().columns
    )


def test_integer_ids_and_frames_of_whole_messages():
    assert cells_of({"ts": T, "ue": 7, "serving": np.int64(1), "rsrp": {np.int64(1): -80, 2: -90}}) == ["1", "2"]
    for read_lines in (lambda lines: pd.read_json(lines, lines=True), pl.read_ndjson):
        assert cells_of(read_lines(io.BytesIO(writers.json_lines(REPORTS)))) == ["11", "12", "13"]


def test_indices_are_an_error_until_the_unit_is_given():
    indexed = [r | {"rsrp": {cell: dbm + 141 for cell, dbm in r["rsrp"].items()}} for r in REPORTS * 3]
    for given in (indexed, ROWS.assign(rsrp=ROWS.rsrp + 141)):
        with pytest.raises(InputError, match='unit="lte-index"'):
            cells_of(given)
        assert cells_of(given, unit="lte-index") == ["11", "12", "13"]


def test_feed_settings():
    mapping = {"ts": "t", "serving": "s", "neighbours": "heard"}
    assert cells_of({"t": T, "s": 1, "heard": {"1": -80}}, mapping=mapping) == ["1"]
    assert cells_of(map(writers.oran, REPORTS), preset="oran") == ["11", "12", "13"]
    assert cells_of(ROWS.rename(columns={"rsrp": "Dbm"}), columns={"rsrp": "Dbm"}) == ["11", "12", "13"]


def test_bad_rows_lines_and_paths_are_told(tmp_path):
    bad = ROWS.assign(ts=ROWS.ts.where(ROWS.index != 5))
    refusals = []
    detector = Detector()
    with pytest.raises(InputError, match="row 5"):
        detector.process(bad)
    assert not detector.cells() and cells_of(bad, on_refusal=refusals.append)
    assert [refusal.index for refusal in refusals] == [5]
    with pytest.warns(UserWarning, match="feed:41"):
        assert cells_of(saved(tmp_path, writers.json_lines(REPORTS) + b"{"))
    with pytest.raises(InputError, match="no such file"):
        cells_of("missing.csv")
