"""Attribution: which transmitters made a change in the readings, and how sure that is.

A hypothesis is a set of transitions, each a transmitter's fall or rise. Its cost, in nats, is

    cost = nll(change | transitions, best amounts of power) + Σ −ln P(transition)

with the first term from `likelihood` and the second from `duty_cycle`. Stepwise selection finds the
cheapest, which is the maximum a posteriori hypothesis. The log odds that a transmitter moved are
the cost of the best hypothesis without it, less that of the best of all.

>>> gains = np.array([[1.0, 0.1], [0.1, 1.0], [0.5, 0.5]])
>>> change = Readings(gains, -2 * gains[:, 1], np.full(3, 0.01), gain_error=0.5)
>>> unmeasured = MeasuredGains(gains, switches=np.zeros(2))
>>> found = Attribution(AttributionParameters(), change, np.full((2, 2), 10.0), unmeasured)
>>> found.best.transitions == ((1, FALL),), found.best.amounts.round(1)
(True, array([2.]))
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from femtowatch.processors.sensing.arrays import Floats
from femtowatch.processors.sensing.outage.likelihood import Readings
from femtowatch.processors.sensing.parameters import AttributionParameters

FALL = 0
RISE = 1

Transition = tuple[int, int]  # a transmitter, and FALL or RISE


class Hypothesis(NamedTuple):
    transitions: tuple[Transition, ...]
    amounts: Floats  # of power
    nll: float
    cost: float  # the nll plus the prior cost of the transitions: minus the log of the posterior, but for a constant
    measured: bool  # it rests on measured gains alone


class MeasuredGains(NamedTuple):
    """Gains as each transmitter's own switches have shown them, which is far better than they are stated."""

    gains: Floats
    switches: Floats  # in a row that showed them; 0 if they are not known


class Attribution:
    """Explains one change. `prior_nats[transmitter, direction]` is −ln P(that transition at this step)."""

    def __init__(
        self, params: AttributionParameters, change: Readings, prior_nats: Floats, measured: MeasuredGains
    ) -> None:
        self._params = params
        self._change = change
        self._prior_nats = prior_nats
        self._measured = measured
        self._gains = np.where(measured.switches > 0, measured.gains, change.gains)
        self._fits: dict[tuple[Transition, ...], Hypothesis] = {}
        self._candidates = self._possible_transitions()
        self.best = self._search()
        if len({direction for _, direction in self.best.transitions}) > 1:
            self._allow_for_cancellation()
            self.best = self._search()

    def residuals(self) -> Floats:
        """ln(change / fitted change), at the sensors where both stand clear of the noise."""
        fitted = _columns(self._gains, self.best.transitions) @ self.best.amounts
        change = self._change
        clear = (fitted * change.value > 0) & (np.abs(change.value) > self._params.clear_z * change.deviation)
        return np.log(change.value[clear] / fitted[clear])

    def part(self, transmitter: int) -> Floats:
        """What a transmitter of the best hypothesis lost or gained at each sensor: the change less the rest."""
        parts = _columns(self._gains, self.best.transitions) * self.best.amounts
        own = parts[:, [moved for moved, _ in self.best.transitions].index(transmitter)]
        return (np.sign(own.sum()) * (self._change.value - parts.sum(axis=1) + own)).clip(min=0)

    def log_odds(self, transmitter: int) -> float:
        """The log odds that a transmitter of the best hypothesis moved, against the best hypothesis without it."""
        lone_sensor_nll = self._hypothesis(()).nll - self._change.null_nll().max()
        if lone_sensor_nll < self.best.nll - self._params.lone_sensor_nats:
            return 0.0  # the fault is in that sensor, or in something that no gain lists
        others = tuple(each for each in self.best.transitions if each[0] != transmitter)
        rival = min(self._search(start, transmitter).cost for start in {(), others})
        # If even the best fits badly, the errors are larger than was thought, and every nat is worth less.
        spare = max(len(self._change.value) - len(self.best.transitions), 0)
        return (rival - self.best.cost) / max(1.0, (2 + 2 * self.best.nll) / (2 + spare))

    def chi2(self, transmitter: int, sensors: np.ndarray) -> float:
        """The χ² by which a transmitter of the best hypothesis stands out of the noise of some sensors."""
        part = [moved for moved, _ in self.best.transitions].index(transmitter)
        parts = _columns(self._gains, self.best.transitions) * self.best.amounts
        left = ((self._change.value - parts.sum(axis=1) + parts[:, part]) / self._change.deviation)[sensors]
        fitted = (parts[:, part] / self._change.deviation)[sensors]
        return float(min(left @ left - len(left), self._params.max_chi2_ratio * fitted @ fitted))

    def _possible_transitions(self) -> list[Transition]:
        """Those for which some sensor that hears the transmitter moved the same way."""
        score = self._change.value / self._change.deviation
        heard = self._change.gains > 0
        moved = np.stack([heard[score < -1].any(axis=0), heard[score > 1].any(axis=0)], axis=1)
        return [(transmitter, direction) for transmitter, direction in np.argwhere(moved).tolist()]

    def _search(self, start: tuple[Transition, ...] = (), barred: int = -1) -> Hypothesis:
        """Add or take back the one transition that helps most, until none does."""
        best = self._hypothesis(start)
        while True:
            options = [tuple(each for each in best.transitions if each != undone) for undone in best.transitions]
            if len(best.transitions) < self._params.max_transitions:
                taken = {barred, *(transmitter for transmitter, _ in best.transitions)}
                options += [(*best.transitions, each) for each in self._candidates if each[0] not in taken]
            better = min(map(self._hypothesis, options), key=lambda hypothesis: hypothesis.cost, default=best)
            if not better.cost < best.cost:  # which NaN is not either
                return best
            best = better

    def _hypothesis(self, transitions: tuple[Transition, ...]) -> Hypothesis:
        transitions = tuple(sorted(transitions))
        if transitions not in self._fits:
            *commoner, rarest = sorted(self._prior_nats[transition] for transition in transitions) or [0.0]
            prior_nats = rarest + sum(min(nats, self._params.joint_nats) for nats in commoner)
            switches = min((self._measured.switches[transmitter] for transmitter, _ in transitions), default=0)
            nll, amounts = self._change.fit(_columns(self._change.gains if switches else self._gains, transitions))
            hypothesis = Hypothesis(transitions, amounts, nll, nll + prior_nats, False)
            if switches:
                unusual = min(self._params.match_nats * (switches - 1), self._params.max_match_nats)
                options = (
                    hypothesis._replace(cost=hypothesis.cost + unusual),
                    self._as_measured(transitions, prior_nats),
                )
                hypothesis = min(options, key=lambda hypothesis: hypothesis.cost)
            self._fits[transitions] = hypothesis
        return self._fits[transitions]

    def _as_measured(self, transitions: tuple[Transition, ...], prior_nats: float) -> Hypothesis:
        change = self._change
        error = min(self._params.measured_error, float(self._change.gain_error))
        nll, amounts = replace(change, gain_error=error).fit(_columns(self._gains, transitions))
        squares = (change.value / change.deviation) ** 2
        sharper = np.log((1 + change.gain_error**2 * squares) / (1 + error**2 * squares)).sum() / 2
        return Hypothesis(transitions, amounts, nll, nll + prior_nats - sharper, True)

    def measured_gains(self) -> Floats:
        """Those of the best hypothesis's only transmitter, with what this change shows of them."""
        (transition,) = self.best.transitions
        change = self._change
        amount = self.best.amounts[0]
        gains = (self._gains if self.best.measured else change.gains)[:, transition[0]]
        doubt = ((self._params.measured_error if self.best.measured else change.gain_error) * gains * amount) ** 2
        shown = change.value / amount * (1 if transition[1] == RISE else -1)
        if not self.best.measured:  # a gain may be far above the stated one
            doubt = np.maximum(doubt, (change.gain_error * change.value) ** 2 - change.deviation**2)
        weight = doubt / (doubt + change.deviation**2) / (1 + self.best.measured)
        return np.maximum(gains + weight * (shown - gains), self._params.least_gain_share * gains)

    def _allow_for_cancellation(self) -> None:
        """Where a rise hides a fall, the gains' errors are those of both, though little is left of the change."""
        parts = _columns(self._gains, self.best.transitions) * self.best.amounts
        hidden = np.minimum(parts.clip(min=0).sum(axis=1), -parts.clip(max=0).sum(axis=1))
        deviation = np.hypot(self._change.deviation, self._params.cancellation_ratio * self._change.gain_error * hidden)
        self._change = replace(self._change, deviation=deviation)
        self._fits.clear()


def _columns(gains: Floats, transitions: tuple[Transition, ...]) -> Floats:
    signs = [1.0 if direction == RISE else -1.0 for _, direction in transitions]
    return gains[:, [transmitter for transmitter, _ in transitions]] * signs
