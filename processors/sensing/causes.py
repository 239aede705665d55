"""Which transmitters made a change in the sensors' readings, and how sure that is."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from femtowatch.processors.sensing.estimator import Floats
from femtowatch.processors.sensing.misfit import FINEST_GAIN_ERROR, Readings

FALL, RISE = 0, 1
MAX_MOVES = 8
# Faults come together, as in a power cut, so a second move at the same step is never taken as rarer than this.
_JOINT_NATS = 4.0
_LONE_SENSOR_NATS = 4.0
# Each switch in a row that matches a transmitter's measured gains makes one that does not this much rarer.
_MATCH_NATS = 2.5
_MAX_MATCH_NATS = 12.0
_MEASURED_ERROR = 1.5 * FINEST_GAIN_ERROR

Move = tuple[int, int]  # a transmitter, and FALL or RISE


class Cause(NamedTuple):
    moves: tuple[Move, ...]
    amounts: Floats  # of power
    misfit: float
    cost: float  # the misfit plus the rarity of the moves: minus the log of the posterior, but for a constant
    measured: bool  # it rests on measured gains alone


class Measured(NamedTuple):
    """Gains as each transmitter's own switches have shown them, which is far better than they are stated."""

    gains: Floats
    switches: Floats  # in a row that showed them; 0 if they are not known


class Causes:
    """Explains one change. `rarity[transmitter, direction]` is minus the log of that move's chance at this step."""

    def __init__(self, change: Readings, rarity: Floats, measured: Measured) -> None:
        self._change, self._rarity, self._measured = change, rarity, measured
        self._gains = np.where(measured.switches > 0, measured.gains, change.gains)
        self._fits: dict[tuple[Move, ...], Cause] = {}
        self._candidates = self._possible_moves()
        self.best = self._search()
        if len({direction for _, direction in self.best.moves}) > 1:
            self._allow_for_cancellation()
            self.best = self._search()

    def odds(self, transmitter: int) -> float:
        """The log odds that a transmitter of the best cause moved, against the best cause without it."""
        lone_sensor_misfit = self._cause(()).misfit - self._change.unexplained().max()
        if lone_sensor_misfit < self.best.misfit - _LONE_SENSOR_NATS:
            return 0.0  # the fault is in that sensor, or in something that no gain lists
        others = tuple(move for move in self.best.moves if move[0] != transmitter)
        rival = min(self._search(start, transmitter).cost for start in {(), others})
        # Where even the best cause fits badly, the errors are larger than was thought, and so every nat is worth less.
        spare = max(len(self._change.value) - len(self.best.moves), 0)
        return (rival - self.best.cost) / max(1.0, (2 + 2 * self.best.misfit) / (2 + spare))

    def clearness(self, transmitter: int, sensors: np.ndarray) -> float:
        """The χ² by which a transmitter of the best cause stands out of the noise of some sensors."""
        part = [moved for moved, _ in self.best.moves].index(transmitter)
        parts = _columns(self._gains, self.best.moves) * self.best.amounts
        left = ((self._change.value - parts.sum(axis=1) + parts[:, part]) / self._change.deviation)[sensors]
        fitted = (parts[:, part] / self._change.deviation)[sensors]
        return float(min(left @ left - len(left), 4 * fitted @ fitted))

    def _possible_moves(self) -> list[Move]:
        """Those for which some sensor that hears the transmitter moved the same way."""
        score, heard = self._change.value / self._change.deviation, self._change.gains > 0
        moved = np.stack([heard[score < -1].any(axis=0), heard[score > 1].any(axis=0)], axis=1)
        return [(transmitter, direction) for transmitter, direction in np.argwhere(moved).tolist()]

    def _search(self, start: tuple[Move, ...] = (), barred: int = -1) -> Cause:
        """Add or take back the one move that helps most, until none does."""
        best = self._cause(start)
        while True:
            options = [tuple(move for move in best.moves if move != undone) for undone in best.moves]
            if len(best.moves) < MAX_MOVES:
                taken = {barred, *(transmitter for transmitter, _ in best.moves)}
                options += [(*best.moves, move) for move in self._candidates if move[0] not in taken]
            better = min(map(self._cause, options), key=lambda cause: cause.cost, default=best)
            if not better.cost < best.cost:  # which NaN is not either
                return best
            best = better

    def _cause(self, moves: tuple[Move, ...]) -> Cause:
        moves = tuple(sorted(moves))
        if moves not in self._fits:
            *commoner, rarest = sorted(self._rarity[move] for move in moves) or [0.0]
            rarity = rarest + sum(min(nats, _JOINT_NATS) for nats in commoner)
            switches = min((self._measured.switches[transmitter] for transmitter, _ in moves), default=0)
            misfit, amounts = self._change.fit(_columns(self._change.gains if switches else self._gains, moves))
            cause = Cause(moves, amounts, misfit, misfit + rarity, False)
            if switches:
                unusual = min(_MATCH_NATS * (switches - 1), _MAX_MATCH_NATS)
                options = cause._replace(cost=cause.cost + unusual), self._as_measured(moves, rarity)
                cause = min(options, key=lambda cause: cause.cost)
            self._fits[moves] = cause
        return self._fits[moves]

    def _as_measured(self, moves: tuple[Move, ...], rarity: float) -> Cause:
        change, error = self._change, min(_MEASURED_ERROR, float(self._change.gain_error))
        misfit, amounts = replace(change, gain_error=error).fit(_columns(self._gains, moves))
        squares = (change.value / change.deviation) ** 2
        sharper = np.log((1 + change.gain_error**2 * squares) / (1 + error**2 * squares)).sum() / 2
        return Cause(moves, amounts, misfit, misfit + rarity - sharper, True)

    def measured_gains(self) -> Floats:
        """Those of the best cause's only transmitter, with what this change shows of them."""
        (move,), change, amount = self.best.moves, self._change, self.best.amounts[0]
        gains = (self._gains if self.best.measured else change.gains)[:, move[0]]
        doubt = ((_MEASURED_ERROR if self.best.measured else change.gain_error) * gains * amount) ** 2
        shown = change.value / amount * (1 if move[1] == RISE else -1)
        if not self.best.measured:  # a gain may be far above the stated one
            doubt = np.maximum(doubt, (change.gain_error * change.value) ** 2 - change.deviation**2)
        weight = doubt / (doubt + change.deviation**2) / (1 + self.best.measured)
        return np.maximum(gains + weight * (shown - gains), 0.05 * gains)

    def _allow_for_cancellation(self) -> None:
        """Where a rise hides a fall, the gains' errors are those of both, though little is left of the change."""
        parts = _columns(self._gains, self.best.moves) * self.best.amounts
        hidden = np.minimum(parts.clip(min=0).sum(axis=1), -parts.clip(max=0).sum(axis=1))
        deviation = np.hypot(self._change.deviation, 2 * self._change.gain_error * hidden)
        self._change = replace(self._change, deviation=deviation)
        self._fits.clear()


def _columns(gains: Floats, moves: tuple[Move, ...]) -> Floats:
    signs = [1.0 if direction == RISE else -1.0 for _, direction in moves]
    return gains[:, [transmitter for transmitter, _ in moves]] * signs
