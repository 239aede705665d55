"""Each claim of the two papers, compared with what was measured."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from femtowatch.simulator.evaluation import intervals
from femtowatch.simulator.evaluation.intervals import Interval
from femtowatch.simulator.papers.cod import experiments as cod
from femtowatch.simulator.papers.cod.schemes import gaussian_tests
from femtowatch.simulator.papers.results import Results
from femtowatch.simulator.papers.rls import experiments as rls

_REASONS_NOTE = "The verdicts are measured. The likely reasons are not: they were written before this run."
_SLOPE_TOLERANCE = 0.1
_NEAR = 0.05  # what "similar accuracy" is taken to mean


class Claim(NamedTuple):
    """The claim holds if the whole interval lies from `least` to `most`, and fails if none of it does."""

    claim: str
    measure: str
    measured: Interval
    least: float = -math.inf
    most: float = math.inf
    likely_reason: str = ""  # for a failure; written in advance, and not measured

    @property
    def verdict(self) -> str:
        _, low, high = self.measured
        if self.least <= low and high <= self.most:
            return "yes"
        return "no" if high < self.least or low > self.most else "unclear"


def table(results: Results) -> str:
    """All the claims, as Markdown."""
    groups = {
        "COD": chain(_accuracy(results), _delay(results), _overhead(results)),
        "Distributed RLS": _sensing(results),
        "femtowatch's defaults, in the papers' worlds": _defaults(results),
    }
    lines = [_REASONS_NOTE, ""]
    for title, claims in groups.items():
        lines += [f"### {title}", "", "| Claim | Measure | Needs | Measured (95% interval) | Holds |", "|---" * 5 + "|"]
        for claim in claims:
            measured = "{:.3g} ({:.3g} to {:.3g})".format(*claim.measured)
            why = f". Likely reason: {claim.likely_reason}" if claim.verdict != "yes" and claim.likely_reason else ""
            lines.append(
                f"| {claim.claim} | {claim.measure} | {_needs(claim)} | {measured} | **{claim.verdict}**{why} |"
            )
        lines.append("")
    return "\n".join(lines)


def _needs(claim: Claim) -> str:
    if math.isinf(claim.most):
        return f"≥ {claim.least:g}"
    return f"≤ {claim.most:g}" if math.isinf(claim.least) else f"{claim.least:g} to {claim.most:g}"


def _least(measured: Iterable[Interval]) -> Interval:
    """The worst case of several, with each bound at its own worst."""
    return Interval(*np.min(list(measured), axis=0).tolist())


def _most(measured: Iterable[Interval]) -> Interval:
    return Interval(*np.max(list(measured), axis=0).tolist())


def _leads(results: Results, scheme: str, other: str) -> list[Interval]:
    """How much more of the outages `scheme` finds at each power, in the runs that both have."""
    both = min(results.tallies[scheme].shape[1], results.tallies[other].shape[1])
    pairs = zip(results.tallies[scheme][:, :both], results.tallies[other][:, :both], strict=False)
    return [intervals.gap(one["found"], two["found"], one["outages"]) for one, two in pairs]


def _false_alarms(results: Results, scheme: str) -> Interval:
    return _most(intervals.share(at["false_alarms"], at["tests"]) for at in results.tallies[scheme])


def _over_maj(results: Results, scheme: str) -> Interval:
    return _most(map(intervals.mean, results.overhead[scheme] / results.overhead[cod.MAJ]))


def _accuracy(results: Results) -> Iterator[Claim]:
    for claim, other, likely_reason in (
        ("MAJ", cod.MAJ, "a phone's vote is right often enough"),
        ("a MAJ that knows each phone's level", cod.MAJ_OWN_LEVELS, "a FAP's own phones hear it far above the noise"),
        ("the distributed scheme", cod.DISTRIBUTED, "a test on one FAP's phones is slower, but ends the same way"),
        ("the distributed scheme, at equal delay", cod.DISTRIBUTED_IN_TIME, "one FAP's phones are enough in that time"),
    ):
        lead = _least(_leads(results, cod.COD, other))
        yield Claim(
            f"Accuracy over 20% above {claim}",
            "Lead in share found, worst power",
            lead,
            0.2,
            likely_reason=likely_reason,
        )
    behind = _most(_leads(results, cod.CENTRALISED, cod.COD))
    yield Claim("Accuracy near the centralised scheme", "Lag in share found, worst power", behind, most=_NEAR)
    yield Claim(
        "False alarms under 0.001",
        "Per test of a healthy cell, worst power",
        _false_alarms(results, cod.COD),
        most=0.001,
        likely_reason="where few phones hear a weak FAP, those in range average less than the design level",
    )


def _delay(results: Results) -> Iterator[Claim]:
    yield Claim("Detection within two rounds", "Mean rounds, worst power", _most(results.delays(cod.COD)), most=2)
    weakest, *_, strongest = (at["rounds"] / np.maximum(at["found"], 1) for at in results.tallies[cod.NO_TRIGGER])
    change = intervals.ratio(strongest, weakest)
    yield Claim("Delay independent of power", "Without the trigger: at 20 dBm over at 0 dBm", change, 0.95, 1.05)
    rng = np.random.default_rng(results.seed)
    floor = "one round already holds far more readings than a test needs"
    for claim, measure, densities, ranges_m in (
        ("density", "10 to 80 phones/km², R = 40 m", (10, 20, 40, 80), (40,)),
        ("area", "40 phones/km², R = 20 to 56 m", (40,), (20, 28, 40, 56)),
        ("density, at the paper's scale", "250 to 2,000 phones/km², R = 600 m", (250, 500, 1000, 2000), (600,)),
    ):
        in_range = np.pi * np.array(densities) * np.array(ranges_m) ** 2 / 1e6
        rounds = np.array([gaussian_tests(results.settings, users, 0.0, 4000, rng)[1] for users in in_range])
        batches = rounds.reshape(len(in_range), 20, -1).mean(axis=2)
        slope = intervals.mean(np.polyfit(np.log(in_range), np.log(batches), 1)[0].round(9) + 0.0)
        bounds = -1 - _SLOPE_TOLERANCE, -1 + _SLOPE_TOLERANCE
        yield Claim(f"Delay inversely proportional to {claim}", f"Log-log slope, {measure}", slope, *bounds, floor)


def _overhead(results: Results) -> Iterator[Claim]:
    always = "shadowing makes some phone trigger on nearly every healthy cell in every round"
    for scheme, condition, likely_reason in (
        (cod.COD, "", always),
        (cod.PERFECT_TRIGGER, ", if only outages triggered", ""),
    ):
        sent = results.overhead[scheme]
        yield Claim(
            f"Less overhead than MAJ{condition}",
            "Over MAJ's, worst interval",
            _over_maj(results, scheme),
            most=1,
            likely_reason=likely_reason,
        )
        fall = intervals.ratio(sent[-1], sent[0])
        measure = f"An outage every {cod.INTERVALS_S[-1]:g} s over every {cod.INTERVALS_S[0]:g} s"
        yield Claim(
            f"Overhead falls as outages get rarer{condition}", measure, fall, most=0.95, likely_reason=likely_reason
        )


def _error_ratio(results: Results, top: tuple[str, float], bottom: tuple[str, float]) -> Interval:
    return intervals.ratio(results.squared_errors[top].mean(axis=1), results.squared_errors[bottom].mean(axis=1))


def _beats(results: Results, scheme: str, other: str) -> Interval:
    return _most(_error_ratio(results, (scheme, beta), (other, beta)) for beta in rls.FORGETTING)


def _sensing(results: Results) -> Iterator[Claim]:
    low, high = rls.FORGETTING
    worse = "Ratio of mean squared errors, worse β"
    yield Claim("Cooperation beats a lone sensor", worse, _beats(results, rls.GADMM, rls.ALONE), most=1)
    yield Claim("GADMM beats LADMM", worse, _beats(results, rls.GADMM, rls.LADMM), most=1)
    gain = _most(_error_ratio(results, (scheme, high), (scheme, low)) for scheme in (rls.LADMM, rls.GADMM))
    yield Claim("A higher β is more accurate", f"Error at {high} over at {low}, worse estimator", gain, most=1)
    lag = intervals.ratio(results.steps_to_follow[rls.GADMM, high], results.steps_to_follow[rls.GADMM, low])
    yield Claim("A higher β is slower to follow", f"GADMM's steps to follow a switch, at {high} over at {low}", lag, 1)


def _defaults(results: Results) -> Iterator[Claim]:
    behind = _most(_leads(results, cod.COD, cod.DEFAULT))
    cautious = "its threshold allows 0.001 false alarms a cell-day, not 0.01 a test, so a weak FAP takes longer"
    yield Claim(
        "Accuracy near COD's, within 1 s", "Lag in share found, worst power", behind, most=_NEAR, likely_reason=cautious
    )
    (behind,) = _leads(results, cod.COD, cod.DEFAULT_GIVEN_LONGER)
    yield Claim(
        "Accuracy near COD's, given 5 s", "Lag in share found, at 0 dBm", behind, most=_NEAR, likely_reason=cautious
    )
    rounds = _most(results.delays(cod.DEFAULT))
    yield Claim("Detection within two rounds", "Mean rounds, worst power", rounds, most=2, likely_reason=cautious)
    false = _false_alarms(results, cod.DEFAULT)
    yield Claim("False alarms under 0.001", "Per round of a healthy cell, worst power", false, most=0.001)
    yield Claim("Less overhead than MAJ", "Over MAJ's, worst interval", _over_maj(results, cod.DEFAULT), most=1)
    steps = results.steps_to_follow
    error = _beats(results, rls.DEFAULT, rls.GADMM)
    yield Claim("Sensing beats GADMM", "Ratio of mean squared errors, GADMM's better β", error, most=1)
    lag = _most(intervals.ratio(steps[rls.DEFAULT, beta], steps[rls.GADMM, beta]) for beta in rls.FORGETTING)
    yield Claim("Sensing follows sooner than GADMM", "Ratio of steps to follow a switch, GADMM's better β", lag, most=1)
