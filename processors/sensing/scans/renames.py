"""Matches a new id in scans to the known cell whose place it took, as after a change of PCI.

A sensor does not move, so it hears a renamed cell at the old level. A new id is matched if exactly one of the sensor's
usual neighbours at about that level has just vanished from all scans. The match is taken back if the old id is heard
again or, before it is confirmed, if another sensor hears the new id at the wrong level.
"""

import msgspec
import numpy as np

from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.processors.sensing.parameters import ScanParameters
from femtowatch.processors.sensing.scans.links import Links
from femtowatch.processors.state.protocol import State
from femtowatch.topics.messages import Scan

_MAX_NEW_IDS = 4096


class _Match(msgspec.Struct, array_like=True):
    new_id: str
    ts: float
    sightings: int = 0


class Renames:
    def __init__(self, params: ScanParameters, links: Links) -> None:
        self._params = params
        self._links = links
        self._first_heard: dict[str, float] = {}  # of the ids that are new
        self._matches: dict[str, _Match] = {}  # by old id
        self._old_ids: dict[str, str] = {}  # by new id
        self.problems = OpenProblems()

    def old_id(self, cell: str) -> str:
        return self._old_ids.get(cell, cell)

    def under_old_ids(self, scan: Scan, now: float) -> Scan:
        for cell in [cell for cell in scan.rsrp if cell in self._matches and scan.ts > self._matches[cell].ts]:
            self._unmatch(cell, now)
        sensor = self.old_id(scan.sensor)
        for cell, level_dbm in sorted(scan.rsrp.items()):
            if cell in self._old_ids:
                self._check(self._old_ids[cell], sensor, level_dbm, now)
            elif cell in self._first_heard or cell not in self._links.heard_by:
                self._match(cell, sensor, scan)
        if not self._old_ids:
            return scan
        rsrp = {self.old_id(cell): level_dbm for cell, level_dbm in scan.rsrp.items()}
        return msgspec.structs.replace(scan, sensor=sensor, rsrp=rsrp)

    def keep_house(self, now: float) -> None:
        params = self._params
        self._first_heard = {cell: ts for cell, ts in self._first_heard.items() if now - ts < params.new_id_s}
        for old, match in list(self._matches.items()):
            if old not in self._links.heard_by:
                self._unmatch(old, now)
            elif now - match.ts > params.rename_notice_s:
                self.problems.end("renamed", old, now)

    def _match(self, cell: str, sensor: str, scan: Scan) -> None:
        if len(self._first_heard) >= _MAX_NEW_IDS and cell not in self._first_heard:
            del self._first_heard[next(iter(self._first_heard))]
        params = self._params
        since = self._first_heard.setdefault(cell, scan.ts)
        listed = set(map(self.old_id, scan.rsrp))
        gone = [
            old
            for old, link in self._links.of.get(sensor, {}).items()
            if old not in listed
            and link.hits >= params.rename_hits
            and link.run <= params.rename_gap_scans
            and abs(link.level_dbm - scan.rsrp[cell]) <= params.rename_db
            and all(self._links.of[other][old].heard_ts < since for other in self._links.heard_by[old])
        ]
        if len(gone) == 1:
            if earlier := self._matches.get(gone[0]):
                del self._old_ids[earlier.new_id]
            self._matches[gone[0]] = _Match(cell, scan.ts)
            self._old_ids[cell] = gone[0]
            del self._first_heard[cell]

    def _check(self, old: str, sensor: str, level_dbm: float, now: float) -> None:
        params = self._params
        match = self._matches[old]
        link = self._links.of.get(sensor, {}).get(old)
        if match.sightings == params.rename_sightings:
            return
        if link and abs(link.level_dbm - level_dbm) > 2 * params.rename_db:
            return self._unmatch(old, now)
        match.sightings += 1
        if match.sightings == params.rename_sightings:
            summary = f"Scans now call this cell {match.new_id}. It keeps its history, and its alarms keep the old id."
            self.problems.begin("renamed", old, now, summary)

    def _unmatch(self, old: str, now: float) -> None:
        del self._old_ids[self._matches.pop(old).new_id]
        self.problems.end("renamed", old, now)

    def shift_times(self, by_s: float) -> None:
        self._first_heard = {cell: ts + by_s for cell, ts in self._first_heard.items()}
        for match in self._matches.values():
            match.ts += by_s

    def snapshot(self) -> State:
        ids = np.frombuffer(msgspec.msgpack.encode((self._first_heard, self._matches)), np.uint8)
        return {"ids": ids} | self.problems.snapshot()

    def restore(self, state: State) -> None:
        self._first_heard = {}
        self._matches = {}
        self.problems = OpenProblems()
        if state:
            stored = tuple[dict[str, float], dict[str, _Match]]
            self._first_heard, self._matches = msgspec.msgpack.decode(state["ids"].tobytes(), type=stored)
            self.problems.restore(state)
        self._old_ids = {match.new_id: old for old, match in self._matches.items()}
