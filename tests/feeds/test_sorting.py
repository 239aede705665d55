import io
import pickle
import random

import numpy as np
import pandas as pd
import pytest

from femtowatch.feeds import files
from femtowatch.feeds.order import sorting
from femtowatch.feeds.tables import frames
from tests.feeds.reading import T, plain, sample, saved, whole
from tests.support import writers

REPORTS = [report | {"serving": ("38400-1", "38950-3")[at % 2]} for at, report in enumerate(sample(300))]
ORDERS = {
    "by phone": lambda rows: rows.sort_values("ue"),
    "by site": lambda rows: rows.sort_values("serving", kind="stable"),
    "by cell heard": lambda rows: rows.sort_values("cell"),
    "backwards": lambda rows: rows[::-1],
    "shuffled": lambda rows: rows.sample(frac=1, random_state=1),
}
WRITERS = {"csv": lambda rows: rows.to_csv(index=False), "parquet": lambda rows: rows.to_parquet(index=False)}


def rows_of(reports):
    return pd.read_csv(io.BytesIO(writers.long_csv(reports)))


@pytest.fixture
def small_runs(monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 3000)
    monkeypatch.setattr(frames, "_BLOCK_ROWS", 100)
    monkeypatch.setattr(sorting, "MAX_HELD_ROWS", 70)
    monkeypatch.setattr(sorting, "_PART_ROWS", 16)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("write", WRITERS)
def test_an_export_in_any_order_gives_the_sorted_reports(tmp_path, small_runs, write, order):
    found = whole(saved(tmp_path, WRITERS[write](ORDERS[order](rows_of(REPORTS)))))
    assert (found.reports, found.refusals) == (plain(REPORTS), [])


def test_scattered_rows_with_no_phone_id_are_joined(tmp_path):
    rows = ORDERS["shuffled"](rows_of(REPORTS).drop(columns="ue"))
    assert whole(saved(tmp_path, rows.to_csv(index=False))).reports == plain(REPORTS)


def test_reports_of_one_time_keep_their_order_in_a_file_that_runs_backwards(tmp_path, small_runs):
    reports = [report | {"ts": T + at // 3} for at, report in enumerate(REPORTS)]
    assert whole(saved(tmp_path, writers.wide_csv(reports[::-1]))).reports == plain(reports)


def test_unsorted_files_merge_by_time(tmp_path, small_runs):
    for n in range(3):
        saved(tmp_path, writers.wide_csv(sample(200, T + n / 4, 30)[::-1]), f"{n}.csv")
    ts = whole(tmp_path).batch.ts
    assert len(ts) == 600 and (np.diff(ts) > 0).all()


def test_json_lines_keep_their_order_of_arrival(tmp_path):
    reports = random.Random(1).sample(REPORTS, 100)
    assert whole(saved(tmp_path, writers.json_lines(reports))).reports == plain(reports)


def test_a_long_table_comes_in_parts_with_no_phone_ids_in_the_temporary_file(tmp_path, small_runs, monkeypatch):
    written = []
    monkeypatch.setattr(pickle, "dumps", lambda piece, dumps=pickle.dumps: written.append(dumps(piece)) or written[-1])
    reports = [report | {"ue": "secret"} for report in REPORTS]
    assert whole(saved(tmp_path, writers.long_csv(reports))).reports == plain(reports)
    assert len(written) > 10 and b"secret" not in b"".join(written)
