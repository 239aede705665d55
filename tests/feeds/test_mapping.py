import msgspec
import orjson
import pytest

from femtowatch.feeds.json import mapping
from femtowatch.feeds.settings import FeedSettings, Mapping
from femtowatch.topics.errors import InputError
from tests.feeds.reading import T, plain, sample, saved, whole
from tests.support import writers
from tests.support.operator_towns import contents


def decode(messages, **settings):
    payloads = [message if message is None or type(message) is bytes else orjson.dumps(message) for message in messages]
    batch, refusals = mapping.StreamDecoder(FeedSettings(**settings)).decode(payloads)
    return contents(batch), [(refusal.index, refusal.code) for refusal in refusals]


def test_the_preset_reads_topics_and_files_alike(tmp_path):
    messages = list(map(writers.oran, sample(900)))
    assert decode(messages, preset="oran") == (plain(sample(900)), [])
    assert whole(saved(tmp_path, writers.json_lines(messages)), preset="oran").reports == plain(sample(900))


def test_a_bad_report_costs_only_itself_and_refusals_index_messages():
    first, second = sample(2, step=0)
    several = writers.oran(first)
    several["ueMeasReport"]["ueMeasReportList"] += [7, {}, *writers.oran(second)["ueMeasReport"]["ueMeasReportList"]]
    late = writers.oran(first)
    late["ueMeasReport"]["measTimeStampRf"] = "soon"
    assert decode([None, several, b"{", late, {"other": 1}, b" " * (2 << 20)], preset="oran") == (
        plain([first, second]),
        [(0, "empty"), (1, "wrong_type"), (2, "malformed"), (3, "bad_time"), (4, "wrong_type"), (5, "too_large")],
    )


def test_expressions_units_and_time_formats():
    own = Mapping(
        ts="at",
        serving="join('-', [to_string(cells[0].f), to_string(cells[0].p)])",
        neighbours="cells[?ok]",
        cell="join('-', [to_string(f), to_string(p)])",
        rsrp="r",
    )
    cells = [{"f": 1, "p": 2, "r": 76, "ok": True}, {"f": 1, "p": 3, "r": 127, "ok": True}, {"f": 1, "p": 4, "r": 9}]
    settings = {"unit": "nr-index", "time_format": "%m/%d/%Y %H:%M", "zone": "+01:00"}
    found = decode([{"at": "01/01/2026 14:00", "cells": cells}], mapping=own, **settings)
    assert found == ([(T, "1-2", {"1-2": -81})], [])


def test_numbers_are_ids_and_an_object_is_a_list_of_cells():
    own = Mapping(ts="t", serving="s", neighbours="heard")
    message = {"t": T * 1000, "s": 17.0, "heard": {"17": "-81,5", "18": "NIL", "19": True}}
    assert decode([message], mapping=own) == ([(T, "17", {"17": -81.5})], [])


def test_the_decoder_tells_the_area_of_each_report_that_it_took():
    decoder = mapping.StreamDecoder(FeedSettings(mapping=Mapping(ts="t", serving="s", serving_rsrp="r", area="a")))
    messages = [{"t": ts, "s": "x", "r": -80, "a": area} for ts, area in ((T, "n"), ("soon", "w"), (T, None))]
    decoder.decode(list(map(orjson.dumps, messages)))
    assert list(decoder.areas) == ["n", None]


def test_a_topic_of_indices_stops_with_the_question():
    with pytest.raises(InputError, match="Are they indices"):
        decode([{"ts": T, "serving": "a", "rsrp": {"a": 60}}] * 300)


def test_a_mapping_that_cannot_work_is_refused_at_the_start():
    with pytest.raises(InputError, match=r"mapping\.ue.*double quotes"):
        decode([], mapping=Mapping(ts="t", serving="s", serving_rsrp="r", ue="ue-id"))
    for fields in ({"cell": "c", "neighbours": "n"}, {}, {"serving_rsrp": "r", "typo": "x"}):
        with pytest.raises(msgspec.ValidationError):
            msgspec.convert({"ts": "t", "serving": "s"} | fields, Mapping)


def test_a_fault_in_any_field_costs_only_its_report():
    own = Mapping(ts="t", serving="s", ue="u", serving_rsrp="r", neighbours="n", cell="c", rsrp="r")
    good = {"t": T, "s": "a", "u": "phone", "r": -80, "n": [{"c": "b", "r": -90}]}
    bad = [
        ({"t": None}, "wrong_type"),
        ({"t": True}, "wrong_type"),
        ({"t": -1}, "bad_time"),
        ({"s": ["a"]}, "wrong_type"),
        ({"s": "a" * 300}, "bad_id"),
        ({"u": "u" * 300}, "bad_id"),
        ({"n": [{"c": "b" * 300, "r": -90}]}, "bad_id"),
        ({"n": [{"c": n, "r": -90} for n in range(300)]}, "too_large"),
    ]
    messages = [good, *(good | change for change, _ in bad), b"[" * 100_000, good]
    refusals = list(enumerate([*(code for _, code in bad), "malformed"], 1))
    assert decode(messages, mapping=own) == ([(T, "a", {"a": -80, "b": -90})] * 2, refusals)
    assert decode(messages[1:-1], mapping=own)[0] == []


def test_a_cell_listed_twice_keeps_its_first_measurement():
    own = Mapping(ts="t", serving="s", serving_rsrp="r", neighbours="n", cell="c", rsrp="r")
    heard = [{"c": "a", "r": -70}, {"c": 7, "r": 2147483647}, {"c": "7", "r": -90}, {"c": 7.0, "r": -95}, 5, {"r": -60}]
    messages = [{"t": T, "s": "a", "r": level, "n": heard} for level in (-80, None)]
    messages.append(b'{"t": %d, "s": "a", "r": %s}' % (T, b"9" * 400))
    expected = [(T, "a", {"a": -80, "7": -90}), (T, "a", {"a": -70, "7": -90}), (T, "a", {})]
    assert decode(messages, mapping=own) == (expected, [])


def test_the_decoder_tells_the_message_of_each_report():
    decoder = mapping.StreamDecoder(FeedSettings(mapping=Mapping(reports="all", ts="t", serving="s", serving_rsrp="r")))
    good = {"t": T, "s": "a", "r": -80}
    decoder.decode([orjson.dumps({"all": reports}) for reports in ([good, good], [], None, [{}, good])])
    assert decoder.origins.tolist() == [0, 0, 3]


def test_a_bare_nan_costs_only_its_level():
    message = b'{"t": %d, "s": "a", "heard": {"a": -80, "b": NaN}}' % T
    assert decode([message], mapping=Mapping(ts="t", serving="s", neighbours="heard")) == ([(T, "a", {"a": -80})], [])


def test_the_preset_passes_over_the_simulators_reports_on_cells(tmp_path):
    other = {"cellMeasReport": {"du-id": 1, "cellMeasReportList": [{"nrCellIdentity": "a"}]}}
    messages = [message for report in sample(40) for message in (writers.oran(report), other)]
    assert decode([other, {"other": 1}], preset="oran") == ([], [(1, "wrong_type")])
    found = whole(saved(tmp_path, writers.json_lines(messages)), preset="oran")
    assert (found.reports, found.refusals, found.skipped) == (plain(sample(40)), [], {"message of another kind": 40})


def test_json_inside_a_string_is_named_as_the_cause(tmp_path):
    own = Mapping(ts="payload.ts", serving="payload.serving", neighbours="payload.rsrp")
    with pytest.raises(InputError, match="JSON inside a string"):
        whole(saved(tmp_path, orjson.dumps({"payload": orjson.dumps(sample(1)[0]).decode()})), mapping=own)
