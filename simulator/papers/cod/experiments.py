"""The runs behind the COD paper's Fig. 3, one random topology at a time."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.calibrated.fap.stage import CalibratedTrigger
from femtowatch.processors.calibrated.mbs.stage import CalibratedDecider
from femtowatch.processors.cod import sprt
from femtowatch.processors.settings import DetectorSettings
from femtowatch.simulator.papers.cod.schemes import Outcome, majority_says_outage, record, run_tests
from femtowatch.simulator.papers.cod.world import FAPS, ROUND_S, USERS, World, cut
from femtowatch.topics.triggers import NO_CELL

POWERS_DBM = (0.0, 5.0, 10.0, 15.0, 20.0)
INTERVALS_S = (0.2, 0.5, 1.0, 2.0, 4.0)

COD = "COD"
CENTRALISED = "Centralised"
NO_TRIGGER = "COD without the trigger"
DISTRIBUTED = "Distributed"
DISTRIBUTED_IN_TIME = "Distributed, at COD's delay"
MAJ = "MAJ"
MAJ_OWN_LEVELS = "MAJ, on each phone's own level"
PERFECT_TRIGGER = "COD, if only outages triggered"
DEFAULT = "femtowatch's default"
DEFAULT_GIVEN_LONGER = "femtowatch's default, on longer outages"

OUTAGE_ROUNDS = 10  # an outage is missed if it is not found in this many
LONG_OUTAGE_ROUNDS = 50
_COD_LEARNING_ROUNDS = 15  # most of its benchmarks are full by then, and triggers keep them from rolling
_DEFAULT_LEARNING_ROUNDS = 60
_WAVES = 3
_STRUCK_AT_ONCE = 10
_OVERHEAD_ROUNDS = 40


class Tally(NamedTuple):
    outages: int
    found: int
    rounds: float = 0  # the delays of those found, summed
    tests: int = 0  # verdicts on healthy cells
    false_alarms: int = 0


def compare(seed: int, power_dbm: float, settings: DetectorSettings) -> dict[str, Tally]:
    """The published schemes on one topology, through waves of outages."""
    dead, outages = _waves(seed, _COD_LEARNING_ROUNDS, OUTAGE_ROUNDS)
    recording = record(World(seed, power_dbm), settings, dead)
    outcomes = {
        COD: run_tests(recording, settings, "range"),
        CENTRALISED: run_tests(recording, settings, "all"),
        DISTRIBUTED: run_tests(recording, settings, "own"),
        NO_TRIGGER: run_tests(recording, settings, "range", np.ones_like(dead)),
    }
    tallies = {}
    delays = {}
    for scheme, outcome in outcomes.items():
        delays[scheme] = _delays(outcome.verdicts == sprt.OUTAGE, outages, OUTAGE_ROUNDS)
        on_healthy = outcome.verdicts[_COD_LEARNING_ROUNDS:][~dead[_COD_LEARNING_ROUNDS:]]
        tallies[scheme] = _tally(delays[scheme], np.count_nonzero(on_healthy), np.sum(on_healthy == sprt.OUTAGE))
    allowed = np.minimum(delays[COD], OUTAGE_ROUNDS).astype(int)
    tallies[DISTRIBUTED_IN_TIME] = Tally(len(outages), int(np.sum(delays[DISTRIBUTED] <= allowed)))
    for scheme in (MAJ, MAJ_OWN_LEVELS):
        votes = [
            majority_says_outage(recording, settings, fap, range(first, first + rounds), scheme == MAJ_OWN_LEVELS)
            for (first, fap), rounds in zip(outages, allowed, strict=True)
        ]
        tallies[scheme] = Tally(len(outages), sum(votes))
    return tallies


def try_default(seed: int, power_dbm: float, settings: DetectorSettings, longer: bool = False) -> dict[str, Tally]:
    """The default method on the topology and the FAPs of `compare`. It tests every cell in every round."""
    lasting = LONG_OUTAGE_ROUNDS if longer else OUTAGE_ROUNDS
    dead, outages = _waves(seed, _DEFAULT_LEARNING_ROUNDS, lasting)
    raised, _ = _run_default(World(seed, power_dbm), settings, dead)
    tests = np.count_nonzero(~dead[_DEFAULT_LEARNING_ROUNDS:])
    tally = _tally(_delays(raised, outages, lasting), tests, np.count_nonzero(raised & ~dead))
    return {DEFAULT_GIVEN_LONGER if longer else DEFAULT: tally}


def overhead(seed: int, interval_s: float, settings: DetectorSettings) -> dict[str, float]:
    """Reports and triggers sent to the MBS per phone and round, with an outage every `interval_s`."""
    dead = _outage_every(seed, interval_s, _COD_LEARNING_ROUNDS)
    recording = record(World(seed), settings, dead)
    onsets = dead & ~np.roll(dead, 1, axis=0)

    def sent(outcome: Outcome, triggers: NDArray[np.bool_]) -> float:
        return float(np.mean((outcome.reporting + triggers.sum(axis=1) / USERS)[_COD_LEARNING_ROUNDS:]))

    dead_later = _outage_every(seed, interval_s, _DEFAULT_LEARNING_ROUNDS)
    return {
        MAJ: 1.0,  # by its definition: every phone sends its vote in every round
        COD: sent(run_tests(recording, settings, "range"), recording.triggered_by != NO_CELL),
        PERFECT_TRIGGER: sent(run_tests(recording, settings, "range", onsets), onsets),
        DEFAULT: float(_run_default(World(seed), settings, dead_later)[1][_DEFAULT_LEARNING_ROUNDS:].mean() / USERS),
    }


def _waves(seed: int, learning_rounds: int, lasting: int) -> tuple[NDArray[np.bool_], list[tuple[int, int]]]:
    """Which FAPs are dead in each round, and each outage's first round and FAP."""
    struck = np.random.default_rng([seed, 1]).choice(FAPS, _WAVES * _STRUCK_AT_ONCE, replace=False)
    outages = [(learning_rounds + lasting * (n % _WAVES), fap) for n, fap in enumerate(struck.tolist())]
    return _dead(learning_rounds + _WAVES * lasting, outages, lasting), outages


def _outage_every(seed: int, interval_s: float, learning_rounds: int) -> NDArray[np.bool_]:
    rounds = learning_rounds + _OVERHEAD_ROUNDS
    firsts = range(learning_rounds, rounds, round(interval_s / ROUND_S))
    return _dead(rounds, zip(firsts, np.random.default_rng([seed, 1]).permutation(FAPS), strict=False), OUTAGE_ROUNDS)


def _dead(rounds: int, outages: Iterable[tuple[int, int]], lasting: int) -> NDArray[np.bool_]:
    dead = np.zeros((rounds, FAPS), np.bool_)
    for first, fap in outages:
        dead[first : first + lasting, fap] = True
    return dead


def _run_default(
    world: World, settings: DetectorSettings, dead: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
    """The raises (rounds, FAPs), but for those of a wrong kind on a dead FAP; and the rows sent in each round."""
    stage = CalibratedTrigger(settings, world.inventory)
    decider = CalibratedDecider(settings, world.inventory)
    raised = np.zeros_like(dead)
    rows = np.zeros(len(dead), np.int64)
    for now, dead_now in enumerate(dead):
        reports = cut(world.next_round(dead_now).reports)
        sent = stage.process(reports, reports.ts)
        rows[now] = len(sent)
        for event in decider.decide(sent, frozenset()):
            fap = world.names.index(event["cell"])
            raised[now, fap] |= event["event"] == "raised" and (event["kind"] == "outage" or not dead_now[fap])
    return raised, rows


def _delays(said_outage: NDArray[np.bool_], outages: list[tuple[int, int]], lasting: int) -> NDArray[np.float64]:
    """Rounds from the start of each outage to its first alarm, that round included; inf if it was missed."""
    during = np.array([said_outage[first : first + lasting, fap] for first, fap in outages])
    return np.where(during.any(axis=1), during.argmax(axis=1) + 1, np.inf)


def _tally(delays: NDArray[np.float64], tests: int | np.integer, false_alarms: int | np.integer) -> Tally:
    found = delays[np.isfinite(delays)]
    return Tally(len(delays), len(found), float(found.sum()), int(tests), int(false_alarms))
