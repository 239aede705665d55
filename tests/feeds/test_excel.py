"""Reports, scans, inventories and tickets as Excel saves them."""

import io
import subprocess
import sys
from datetime import UTC, datetime

import openpyxl
import pytest

from femtowatch.feeds import files
from femtowatch.feeds.sheets import area_column, cells
from femtowatch.feeds.sheets.cells_edit import Change, edit
from femtowatch.feeds.sheets.tickets import TicketsFile
from femtowatch.feeds.storage.text import Recoder
from femtowatch.topics.errors import InputError
from tests.feeds.reading import T, plain, run, sample, saved, whole
from tests.support import writers

NAMES = [("cp1252", "Køge"), ("cp1252", "Südbahnhof"), ("gbk", "北区"), ("utf-16", "车站"), ("utf-8-sig", "Île")]
SLEEP = [Change("sleep", added="01:00-05:00")]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(("encoding", "name"), NAMES)
@pytest.mark.parametrize("block_bytes", [301, 1 << 20])
def test_reports_whose_one_such_name_comes_late(tmp_path, monkeypatch, encoding, name, block_bytes):
    monkeypatch.setattr(files, "_BLOCK_BYTES", block_bytes)
    reports = sample(40) + sample(9, T + 40, cells=("a", name))
    found = whole(saved(tmp_path, writers.long_csv(reports).decode().encode(encoding)))
    assert (found.reports, found.refusals) == (plain(reports), [])


@pytest.mark.parametrize("write", [writers.json_lines, writers.mro])
def test_other_formats_in_utf_16(tmp_path, write):
    assert whole(
        saved(tmp_path, write(sample(3)).decode().replace("UTF-8", "UTF-16").encode("utf-16"))
    ).reports == plain(sample(3))


@pytest.mark.parametrize(("encoding", "name"), NAMES)
def test_inventories_and_tickets_are_read_and_edited_in_their_own_encoding(tmp_path, encoding, name):
    path = saved(tmp_path, f"cell\tsleep\topened\r\n{name}\t\t2026-01-01 13:00\r\n".encode(encoding))
    assert [ticket.cell for ticket in TicketsFile(path, "UTC").reading(T, T).tickets] == [name]
    edit(path, UTC, [name], SLEEP, False)
    assert path.read_bytes() == f"cell\tsleep\topened\r\n{name}\t01:00-05:00\t2026-01-01 13:00\r\n".encode(encoding)
    assert f"{name}\t01:00-05:00" in area_column.with_areas(path, cells.read(path, UTC), {name: "north"}).decode(
        encoding
    )


def test_an_edit_that_the_file_cannot_hold_changes_nothing(tmp_path):
    for content, cause in (
        ("cell\nKøge\n".encode("cp1252"), "cannot hold"),
        (workbook(a=[["cell"], ["b"]]), "workbook"),
    ):
        with pytest.raises(InputError, match=cause):
            edit(path := saved(tmp_path, content), UTC, ["北区"], SLEEP, True)
        assert path.read_bytes() == content


def test_an_encoding_may_be_given_and_inspect_names_it(tmp_path):
    saved(tmp_path, writers.long_csv(sample(2, cells=("Вокзал",))).decode().encode("cp1251"))
    saved(tmp_path, "cell\nВокзал\n".encode("utf-8-sig"), "cells.csv")
    text = run("inspect", tmp_path, "--encoding", "cp1251").stdout
    assert "read as cp1251" in text and "never heard: 0" in text and "Вокзал" in text
    assert "unknown encoding" in run("inspect", tmp_path, "--encoding", "zip").stderr


def test_each_sheet_of_a_workbook_is_a_file(tmp_path):
    header = ["Time", "UE", "Serving", "Cell", "RSRP"]
    rows = [[datetime(2026, 1, 1, 14, 0, second), 262011234567890, 7, 7, -81.5] for second in (0, 5)]
    content = workbook(late=[[], ["Export"], header, rows[1], ["soon", 1, 7, 7, -80]], early=[header, rows[0]])
    found = whole(saved(tmp_path, content, "a.xlsx"), zone="+01:00", encoding="gbk")
    assert found.reports == [(T, "7", {"7": -81.5}), (T + 5, "7", {"7": -81.5})]
    assert [refusal.place for refusal in found.refusals] == [f"{tmp_path}/a.xlsx/late:5"]


def test_an_inventory_is_the_first_sheet_that_has_its_header(tmp_path):
    content = workbook(about=[["Our sites"]], sites=[["Cell", "PCI", "Retired"], [9311521, 7, datetime(2026, 3, 1)]])
    (info,) = cells.read(saved(tmp_path, content), UTC).values()
    assert (info.cell, info.pci, info.retired[:10]) == ("9311521", 7, "2026-03-01")


def test_json_is_read_without_the_libraries_for_other_formats(tmp_path):
    path = saved(tmp_path, writers.json_lines(sample(99)))
    program = f"""import sys, femtowatch.cli, femtowatch.streams.worker.service, femtowatch.feeds.files as files
list(files.read([{str(path)!r}]))
print(*sys.modules.keys() & {{"pyarrow", "lxml", "chardet", "python_calamine", "ijson"}})"""
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b""


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_a_block_may_end_within_the_first_character_that_is_not_ascii(encoding):
    content = "ts,北区\n".encode(encoding)
    assert b"".join(Recoder(None).blocks(iter([content[:4], content[4:]]))).decode() == "ts,北区\n"
