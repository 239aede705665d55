"""COD and the schemes that the paper compares it with, all run on one recording of its world."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from femtowatch.processors.cod import sprt
from femtowatch.processors.cod.trigger import CodTrigger
from femtowatch.processors.settings import DetectorSettings
from femtowatch.simulator.papers.cod.world import ROUND_S, START, World
from femtowatch.topics.triggers import NO_CELL, Kind

Pool = Literal["range", "own", "all"]


@dataclass(frozen=True, slots=True)
class Recording:
    """Indexed by round first."""

    dead: NDArray[np.bool_]  # (rounds, FAPs)
    serving: NDArray[np.int32]  # (rounds, phones)
    excess: NDArray[np.float32]  # (rounds, phones, FAPs)
    triggered_by: NDArray[np.int32]  # (rounds, FAPs): the first FAP that triggered on it, or NO_CELL
    apart_m: NDArray[np.float64]  # (FAPs, FAPs)


@dataclass(frozen=True, slots=True)
class Outcome:
    verdicts: NDArray[np.int8]  # (rounds, FAPs), as in `sprt`
    reporting: NDArray[np.float64]  # (rounds,): the share of phones that report to some test


def record(world: World, settings: DetectorSettings, dead: NDArray[np.bool_]) -> Recording:
    """Run a new `world` and COD's trigger stage for a round per row of `dead`."""
    stage = CodTrigger(settings, world.inventory)
    triggered_by = np.full(dead.shape, NO_CELL, np.int32)
    serving = []
    excess = []
    for dead_now in (*dead, dead[-1]):  # a round's triggers come out with the next round
        drawn = world.next_round(dead_now)
        serving.append(drawn.reports.serving)
        excess.append(drawn.excess)
        sent = stage.process(drawn.reports, drawn.reports.ts)
        rows = sent.rows[sent.rows["kind"] == Kind.COD_TRIGGER]
        ours = np.array(list(map(world.names.index, sent.names)))
        triggered_by[np.rint((rows["stamp"] - START) / ROUND_S).astype(int) - 1, ours[rows["cell"]]] = ours[rows["fap"]]
    apart_m = cdist(world.sites_m, world.sites_m)
    return Recording(dead, np.array(serving[:-1]), np.array(excess[:-1]), triggered_by, apart_m)


def run_tests(
    recording: Recording, settings: DetectorSettings, pool: Pool, triggers: NDArray[np.bool_] | None = None
) -> Outcome:
    """The SPRT on the phones of the FAPs in range (COD), of the FAP that triggered (distributed) or all (centralised).

    `triggers` (rounds, FAPs) replaces the trigger stage.
    """
    count = len(recording.apart_m)
    triggers = recording.triggered_by != NO_CELL if triggers is None else triggers
    members = recording.apart_m <= (settings.cod_range_m if pool == "range" else np.inf)  # (FAP, tested cell)
    statistic = np.zeros(count)
    testing = np.zeros(count, np.bool_)
    outcome = Outcome(np.zeros(triggers.shape, np.int8), np.zeros(len(triggers)))
    for now, (serving, excess) in enumerate(zip(recording.serving, recording.excess, strict=True)):
        started = triggers[now] & ~testing
        if pool == "own":
            members[:, started] = np.arange(count)[:, None] == recording.triggered_by[now, started]
        testing |= started
        asked = (members & testing)[serving]
        statistic += sprt.log_likelihood_ratio(asked.sum(axis=0), np.where(asked, excess, 0).sum(axis=0), settings)
        outcome.verdicts[now] = sprt.verdicts(statistic, settings)
        outcome.reporting[now] = asked.any(axis=1).mean()
        testing &= outcome.verdicts[now] == sprt.UNDECIDED
        statistic[~testing] = 0
    return outcome


def majority_says_outage(
    recording: Recording, settings: DetectorSettings, fap: int, rounds: Sequence[int], own_levels: bool = False
) -> bool:
    """MAJ: each phone that `fap` served before `rounds` votes by maximum likelihood on its readings in them.

    A phone takes a healthy cell to be at COD's design level or, with `own_levels`, where it last heard it.
    """
    voters = np.flatnonzero(recording.serving[rounds[0] - 1] == fap)
    healthy = recording.excess[rounds[0] - 1, voters, fap] if own_levels else sprt.design_snr(settings)
    votes = recording.excess[rounds, :, fap][:, voters].mean(axis=0) < healthy / 2
    return bool(2 * votes.sum() > len(voters))


def gaussian_tests(
    settings: DetectorSettings, users_in_range: float, snr: float, runs: int, rng: np.random.Generator
) -> tuple[NDArray[np.int8], NDArray[np.int64], NDArray[np.float64]]:
    """The verdict, rounds and final Λ of tests in the model of section VI: a Poisson number of independent readings."""
    statistic = np.zeros(runs)
    rounds = np.zeros(runs, np.int64)
    undecided = np.arange(runs)
    while len(undecided):
        readings = rng.poisson(users_in_range, len(undecided))
        excess = rng.normal(readings * snr, (1 + snr) * np.sqrt(readings / settings.cod_samples))
        statistic[undecided] += sprt.log_likelihood_ratio(readings, excess, settings)
        rounds[undecided] += 1
        undecided = undecided[sprt.verdicts(statistic[undecided], settings) == sprt.UNDECIDED]
    return sprt.verdicts(statistic, settings), rounds, statistic
