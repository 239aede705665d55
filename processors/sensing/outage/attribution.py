"""Attribution: which transmitters made a change in the readings, and how sure that is.

A hypothesis is a set of transitions, each a transmitter's fall or rise. Its cost, in nats, is

    cost = nll(change | transitions, best amounts of power) + Σ −ln P(transition)

with the first term from `likelihood` and the second from `duty_cycle`. Stepwise selection finds the
cheapest, which is the maximum a posteriori hypothesis. The log odds that a transmitter moved are
the cost of the best hypothesis without it, less that of the best of all.

>>> gains = np.array([[1.0, 0.1], [0.1, 1.0], [0.5, 0.5]])
>>> change = Readings(gains, -2 * gains[:, 1], np.full(3, 0.01), gain_error=0.5)
>>> found = Attribution(AttributionParameters(), change, np.full((2, 2), 10.0), np.zeros(2))
>>> found.best.transitions == ((1, FALL),), found.best.amounts.round(1)
(True, array([2.]))
"""

from typing import NamedTuple

import numpy as np

from femtowatch.processors.sensing.arrays import Floats, log
from femtowatch.processors.sensing.outage.likelihood import Readings
from femtowatch.processors.sensing.parameters import AttributionParameters

FALL = 0
RISE = 1
_SIGNS = np.array([-1.0, 1.0])

Transition = tuple[int, int]  # a transmitter, and FALL or RISE


class Hypothesis(NamedTuple):
    transitions: tuple[Transition, ...]
    amounts: Floats  # of power
    nll: float
    cost: float  # the nll plus the prior cost of the transitions: minus the log of the posterior, but for a constant


class Attribution:
    """Explains one change. `prior_nats[transmitter, direction]` is −ln P(that transition at this step).

    A transmitter's own `switches` show its gains far better than they are stated. It has 0 if none has done so.
    """

    def __init__(self, params: AttributionParameters, change: Readings, prior_nats: Floats, switches: Floats) -> None:
        self._params = params
        self.change = change
        self._prior_nats = prior_nats
        self._switches = switches
        self._fits: dict[tuple[Transition, ...], Hypothesis] = {}
        # A transition is tried if some sensor that hears the transmitter moved that way.
        moved = [change.gains[sign * change.value > params.moved_z * change.deviation].any(axis=0) for sign in _SIGNS]
        self._candidates = [(transmitter, direction) for direction, transmitter in np.argwhere(moved).tolist()]
        self.best = self._search()

    def part(self, place: int) -> Floats:
        """What the best hypothesis's transition at that place moved at each sensor: the change less the rest."""
        parts = self._columns(self.best.transitions) * self.best.amounts
        return _SIGNS[self.best.transitions[place][1]] * (self.change.value - parts.sum(axis=1) + parts[:, place])

    def log_odds(self, transmitter: int) -> float:
        """The log odds that a transmitter of the best hypothesis moved, against the best hypothesis without it."""
        change = self.change
        lone_sensor_nll = self._hypothesis(()).nll - ((change.value / change.deviation) ** 2).max() / 2
        if lone_sensor_nll < self.best.nll - self._params.lone_sensor_nats:
            return 0.0  # the fault is in that sensor, or in something that no gain lists
        others = tuple(each for each in self.best.transitions if each[0] != transmitter)
        rival = min(self._search(start, transmitter).cost for start in {(), others})
        # If even the best fits badly, the errors are larger than was thought, and every nat is worth less.
        spare = max(len(change.value) - len(self.best.transitions), 0)
        return (rival - self.best.cost) / max(1.0, (2 + 2 * self.best.nll) / (2 + spare))

    def measured_gains(self) -> Floats:
        """The gains of the best hypothesis's only transmitter, moved towards what this change shows of them."""
        change = self.change
        gains = change.gains[:, self.best.transitions[0][0]]
        shown = self.part(0) / self.best.amounts[0]
        noise = (change.deviation / self.best.amounts[0]) ** 2
        doubt = np.maximum((change.gain_error * gains) ** 2, (change.gain_error * shown) ** 2 - noise)
        return np.maximum(gains + doubt / (doubt + noise) * (shown - gains), self._params.least_gain_share * gains)

    def _search(self, start: tuple[Transition, ...] = (), barred: int = -1) -> Hypothesis:
        """Add or take back the one transition that helps most, until none does."""
        best = self._hypothesis(start)
        while True:
            options = [tuple(each for each in best.transitions if each != undone) for undone in best.transitions]
            if len(best.transitions) < self._params.max_transitions:
                taken = {barred, *dict(best.transitions)}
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
            nll, amounts = self.change.fit(self._columns(transitions))
            cost = nll
            if switches := min((self._switches[transmitter] for transmitter, _ in transitions), default=0):
                mismatch_nats = min(self._params.match_nats * switches, self._params.max_match_nats)
                cost = min(nll + mismatch_nats, self._measured_cost(transitions))
            if amounts.max(initial=0) > self._params.most_power:
                cost = np.inf
            self._fits[transitions] = Hypothesis(transitions, amounts, nll, cost + prior_nats)
        return self._fits[transitions]

    def _measured_cost(self, transitions: tuple[Transition, ...]) -> float:
        """The nll with the small error of measured gains, less the credit for so sharp a prediction."""
        change = self.change
        error = min(self._params.measured_error, change.gain_error)
        squares = (change.value / change.deviation) ** 2
        sharper = log((1 + change.gain_error**2 * squares) / (1 + error**2 * squares)).sum() / 2
        return change._replace(gain_error=error).fit(self._columns(transitions))[0] - sharper

    def _columns(self, transitions: tuple[Transition, ...]) -> Floats:
        directions = dict(transitions)
        return self.change.gains[:, list(directions)] * _SIGNS[list(directions.values())]
