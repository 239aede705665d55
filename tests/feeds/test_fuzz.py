"""Damaged files give a clear error, or reports that keep the contract. HYPOTHESIS_PROFILE=fuzz runs many more."""

import gzip
from contextlib import suppress
from datetime import UTC

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from femtowatch.feeds.sheets import cells
from femtowatch.topics.errors import InputError
from femtowatch.topics.inventory import Inventory
from femtowatch.topics.messages import MAX_RSRP_DBM, MIN_RSRP_DBM
from tests.feeds.reading import sample, saved, whole
from tests.feeds.test_excel import workbook
from tests.feeds.test_files import zipped
from tests.feeds.test_header import SURVEY
from tests.feeds.test_scans import GENIEACS
from tests.feeds.test_sorting import rows_of
from tests.feeds.test_sources import tarred
from tests.support import writers

REPORTS = sample(6)
FILES = {
    "json": writers.json_lines(REPORTS),
    "oran": writers.json_lines(map(writers.oran, REPORTS)),
    "long": writers.european_csv(REPORTS),
    "wide": writers.wide_csv(REPORTS, 2),
    "mro": writers.mro(REPORTS, "zte"),
    "gzip": gzip.compress(writers.long_csv(REPORTS), mtime=0),
    "zip": zipped(a=writers.long_csv(REPORTS)),
    "tar": tarred({"a": writers.long_csv(REPORTS)})[:2048],
    "parquet": rows_of(REPORTS).to_parquet(),
    "workbook": workbook(a=[line.split(",") for line in writers.long_csv(REPORTS).decode().split()]),
    "gbk": writers.long_csv(sample(6, cells=("北区", "b"))).decode().encode("gbk"),
    "utf-16": writers.wide_csv(REPORTS, 2).decode().encode("utf-16"),
    "genieacs": GENIEACS["API, as lines"].encode(),
    "devices": GENIEACS["devices"].encode(),
    "survey": SURVEY.encode(),
}
INVENTORY = (
    b"cell,x_m,y_m,pci,maintenance,sleep,retired\na,1,2,3,2026-01-01T01:00/2026-01-02,Mon 23:00-05:00 UTC,2027-01-01\n"
)
TOKENS = [*'"{}[],;:<>/-\n\r\0 9²', "null", "NIL", "1e999", "nan", "9" * 30, "<v>", "<object>", "<smr>", "&a;", "E+9"]
EDITS = st.lists(
    st.tuples(
        st.integers(0, 9999), st.integers(0, 12), st.sampled_from(TOKENS).map(str.encode) | st.binary(max_size=3)
    ),
    min_size=1,
    max_size=4,
)


def damaged(content, edits):
    for at, length, insert in edits:
        at = at * 7919 % (len(content) + 1)
        content = content[:at] + insert + content[at + length :]
    return content


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.mark.parametrize("name", FILES)
@given(edits=EDITS)
def test_damaged_feeds(folder, name, edits):
    with suppress(InputError):
        found = whole(saved(folder, damaged(FILES[name], edits)), preset="oran" if name == "oran" else None)
        batch = found.batch
        assert ((batch.rsrp_dbm >= MIN_RSRP_DBM - 1) & (batch.rsrp_dbm <= MAX_RSRP_DBM)).all()
        assert (batch.ts >= 0).all() and np.isfinite(batch.ts).all() and all(batch.names)
        assert [len(rsrp) for *_, rsrp in found.reports] == np.diff(batch.start).tolist()


@given(edits=EDITS)
def test_damaged_inventories(folder, edits):
    with suppress(InputError):
        inventory = Inventory(cells.read(saved(folder, damaged(INVENTORY, edits)), UTC))
        for cell in inventory.cells:
            assert cell and (inventory.silence_excused_until(cell, 1.7e9, 1.8e9) or 1.8e9) > 1.7e9
