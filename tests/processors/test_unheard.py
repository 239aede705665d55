import math

import msgspec

from femtowatch.api.cell_status import CellStatus, statuses
from femtowatch.processors.pipeline.unheard import with_unheard
from femtowatch.topics.inventory import CellInfo, Inventory
from tests.support import samples

LISTED = [CellInfo("heard"), CellInfo("unheard"), CellInfo("retiring", retired=2e9), CellInfo("retired", retired=1e9)]
INVENTORY = Inventory({info.cell: info for info in LISTED})


def test_a_listed_cell_that_is_never_heard_is_unobserved_until_it_is_retired():
    table = samples.table(["heard"])
    heard, retiring, unheard = statuses(with_unheard(table, INVENTORY, now=1.5e9))
    assert [heard] == statuses(table)
    figures = None, math.inf, None, None, None, None
    assert unheard == CellStatus("unheard", "unobserved", *figures, watched_by="none")
    assert retiring == msgspec.structs.replace(unheard, cell="retiring")


def test_a_shard_adds_only_its_own_cells():
    table = with_unheard(samples.table([]), INVENTORY, -math.inf, owns=lambda cell: cell == "unheard")
    assert table.names == ["unheard"]
