"""A value means the same in every format."""

import pytest

from femtowatch.feeds.settings import OUR_SHAPE
from femtowatch.topics import values
from tests.feeds.reading import T, saved, whole
from tests.support import writers


@pytest.fixture(params=["JSON", "mapped JSON", "CSV"])
def read(request, tmp_path):
    def read(rsrp, eci=7):
        rows = "".join(f"{T};a;{cell};{level};{eci}\n" for cell, level in rsrp.items())
        lines = writers.json_lines([{"ts": T, "serving": "a", "rsrp": rsrp, "eci": eci}])
        content = f"ts;serving;cell;rsrp;eci\n{rows}" if request.param == "CSV" else lines
        return whole(saved(tmp_path, content), mapping=OUR_SHAPE if request.param == "mapped JSON" else None)

    return read


def test_a_level_with_a_decimal_comma(read):
    assert read({"a": "-81,5", "b": "－９０．０ dBm"}).reports == [(T, "a", {"a": -81.5, "b": -90})]


def test_an_eci_that_is_no_number(read):
    ecis = [read({"a": -80}, eci).batch.eci.tolist() for eci in ("site-7", "site-8", "9311521.0")]
    assert ecis[0] == [values.eci("site-7")] != ecis[1] and ecis[2] == [9311521]


def test_an_id_in_two_unicode_forms_is_one_cell(read):
    assert read({"Gare de l'E\u0301st": -80, "Gare de l'Ést": -90}).reports == [(T, "a", {"Gare de l'Ést": -80})]


def test_placeholders_are_no_cells(read):
    found = read({"a": -80} | dict.fromkeys(["65535", "268435455", "4294967295", "Not available"], -99))
    assert (found.reports, found.dropped) == ([(T, "a", {"a": -80})], 4)


@pytest.mark.parametrize("date", ["13/01/2026", "1/13/2026", "13-01-2026"])
def test_a_date_that_shows_its_order_is_read_in_json_too(tmp_path, date):
    dates = date, "01/02/2026", "26/01/13"
    lines = writers.json_lines({"ts": f"{each} 13:00", "serving": "a", "rsrp": {"a": -80}} for each in dates)
    found = whole(saved(tmp_path, lines))
    assert (found.batch.ts.tolist(), found.refused_lines) == ([T + 12 * 86_400], [2, 3])
