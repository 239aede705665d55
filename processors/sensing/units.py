"""Notices decibels in an observation's linear fields.

A linear `power` or gain may be negative, so one observation proves nothing. A band whose
observations all lie where only dBm or dB would is another matter.
"""

from femtowatch.processors.notices.feed_problems import OpenProblems
from femtowatch.processors.state.protocol import State, pack, unpack
from femtowatch.topics.messages import Observation
from femtowatch.topics.observations import MIN_POWER_DBM

ADVICE = (
    "`power` or `gains` look like dBm or dB, but are linear. Convert them by 10^(x/10), "
    "or send scans (`rsrp`) and `power_dbm` with no gains"
)
_HIGHEST_DB = -20.0
_LOWEST_GAIN_DB = -250.0
_IN_A_ROW = 12
_MAX_BANDS = 4096


def looks_like_decibels(observation: Observation) -> bool:
    gains = observation.gains.values()
    if (first := next(iter(gains), 0.0)) >= 0:
        return MIN_POWER_DBM <= observation.power <= _HIGHEST_DB and min(gains, default=0.0) >= 0
    return first <= _HIGHEST_DB and all(_LOWEST_GAIN_DB <= gain <= _HIGHEST_DB for gain in gains)


class UnitCheck:
    """One notice serves all bands, since one converter usually feeds them."""

    def __init__(self) -> None:
        self._runs: dict[str, int] = {}  # by band: observations in a row that looked like decibels
        self.problems = OpenProblems()

    def is_wrong(self, observation: Observation, now: float) -> bool:
        band = observation.band
        if not looks_like_decibels(observation):
            if self._runs.pop(band, 0) >= _IN_A_ROW and max(self._runs.values(), default=0) < _IN_A_ROW:
                self.problems.end_others("levels", [], now)
            return False
        if len(self._runs) >= _MAX_BANDS and band not in self._runs:
            del self._runs[next(iter(self._runs))]
        self._runs[band] = run = min(self._runs.get(band, 0) + 1, _IN_A_ROW)
        if run == _IN_A_ROW and not self.problems.is_open("levels", "observations"):
            self.problems.begin("levels", "observations", now, f"Observations are left out: {ADVICE}.")
        return run == _IN_A_ROW

    def snapshot(self) -> State:
        return {"runs": pack(self._runs)} | self.problems.snapshot()

    def restore(self, state: State) -> None:
        if state:  # format 1 had none
            self._runs = unpack(state["runs"])
            self.problems.restore(state)
