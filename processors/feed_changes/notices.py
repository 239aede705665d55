"""Words the problems that the tests have found."""

from collections.abc import Iterator

import numpy as np

from femtowatch.processors.feed_changes.phantoms import NAMED_SIGHTINGS
from femtowatch.processors.feed_changes.phones import FROZEN_NAMED_S
from femtowatch.processors.feed_changes.records import NONE, PLACEHOLDER, ZERO
from femtowatch.processors.feed_changes.scopes import DAY_S
from femtowatch.processors.notices.feed_problems import Code
from femtowatch.processors.state.protocol import State

_UNHEARD_S = 3600.0
_BOTTOM_DBM = -140.0  # of LTE's scale, where a real cell's level may stay


def problems(arrays: State, names: list[str], now: float) -> dict[tuple[Code, str | None], str]:
    """The summaries of those that are open now, by code and source. A change that lasts is normal after a day."""
    sources = arrays["sources"]
    found: dict[tuple[Code, str | None], str] = {}
    for code, _, summary in _of_scopes(arrays["feed"]["scope"], now):
        found.setdefault((code, None), summary)
    own = [problem for problem in _of_scopes(sources["scope"], now) if (problem[0], None) not in found]
    for code, number, summary in sorted([*own, *_of_cells(sources, arrays["cells"], names, now)]):
        found.setdefault((code, names[number]), summary)
    return found


def _of_scopes(scopes: np.ndarray, now: float) -> Iterator[tuple[Code, int, str]]:
    levels = scopes["levels"]
    is_reporting = now - scopes["reported_at"] < DAY_S
    for at in _where(now - scopes["lists"]["named_at"] < DAY_S):
        summary = (
            "Reports have stopped listing neighbours that are still on the air. Those absences no longer count, so"
            " outages are found later, or not at all. Check the measurement settings: most cells reported, thresholds"
            " and carriers."
        )
        yield "neighbour_lists", at, summary
    for at in _where(levels["is_blank"] & is_reporting):
        summary = (
            "Reports hold no level between -156 and -31 dBm, so they show nothing of any cell. Check the export for a"
            " lost minus sign or another unit."
        )
        yield "levels", at, summary
    for at in _where(levels["is_saturated"] & is_reporting):
        summary = (
            f"Levels stop at {levels['ceiling_dbm'][at]:g} dBm. Each cell's usual level is used in place of that value,"
            " so a degraded cell may be missed. Check the export's range."
        )
        yield "levels", at, summary
    for at in _where((levels["offset_db"] != 0) & (now - levels["shifted_at"] < DAY_S)):
        summary = (
            f"All levels have shifted by {levels['offset_db'][at]:+g} dB at once, and are being shifted back. Check the"
            " export's level table or unit."
        )
        yield "levels", at, summary
    for at in _where(scopes["ids"]["is_named"] & is_reporting):
        summary = (
            "`ue` does not identify phones: it is constant, reused, or new in each report. Phones are followed by their"
            " levels, which finds outages later. Export an id that lasts for a connection."
        )
        yield "phone_ids", at, summary


def _of_cells(sources: np.ndarray, cells: np.ndarray, names: list[str], now: float) -> Iterator[tuple[Code, int, str]]:
    for at in _where(now - sources["frozen_at"] < FROZEN_NAMED_S):
        yield (
            "levels",
            at,
            "A phone on this cell keeps sending the same levels. Its reports are ignored until they change.",
        )
    is_placeholder = np.isin(cells["form"], (PLACEHOLDER, ZERO))
    is_no_cell = cells["is_left_out"] & (is_placeholder | (cells["first_dbm"] > _BOTTOM_DBM))
    is_frequent = (cells["sightings"] >= NAMED_SIGHTINGS) & (now - cells["heard_at"] < _UNHEARD_S)
    for at in _where(is_no_cell & is_frequent):
        why = "is a placeholder" if is_placeholder[at] else f"is always at {cells['first_dbm'][at]:g} dBm"
        yield "neighbour_lists", at, f"This neighbour {why}, so it is taken for no cell, and is not watched."
    for at in _where((now - cells["renamed_at"] < DAY_S) & (cells["old_id"] != NONE)):
        summary = f"The feed now calls this cell {names[at]}. It keeps its history, and its alarms keep the old id."
        yield "renamed", cells["old_id"][at], summary
    for at in _where(now - sources["moved_at"] < DAY_S):
        summary = (
            "Its phones hear it as ever, but among other neighbours, so it seems to have moved. It is being learned"
            " again. Check its address."
        )
        yield "moved", at, summary


def _where(found: np.ndarray) -> list[int]:
    return found.nonzero()[0].tolist()
