"""Which transmitters made a change in the sensors' readings, and how sure that is."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from femtowatch.processors.sensing.estimator import Floats
from femtowatch.processors.sensing.misfit import Readings

FALL, RISE = 0, 1
MAX_MOVES = 8
# Faults come together, as in a power cut, so a second move at the same step is never taken as rarer than this.
_JOINT_NATS = 4.0
_LONE_SENSOR_NATS = 4.0

Move = tuple[int, int]  # a transmitter, and FALL or RISE


class Cause(NamedTuple):
    moves: tuple[Move, ...]
    amounts: Floats  # of power
    misfit: float
    cost: float  # the misfit plus the rarity of the moves: minus the log of the posterior, but for a constant


class Causes:
    """Explains one change. `rarity[transmitter, direction]` is minus the log of that move's chance at this step."""

    def __init__(self, change: Readings, rarity: Floats) -> None:
        self._change, self._rarity = change, rarity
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
            if better.cost >= best.cost:
                return best
            best = better

    def _cause(self, moves: tuple[Move, ...]) -> Cause:
        moves = tuple(sorted(moves))
        if moves not in self._fits:
            misfit, amounts = self._change.fit(self._columns(moves))
            *commoner, rarest = sorted(self._rarity[move] for move in moves) or [0.0]
            rarity = rarest + sum(min(nats, _JOINT_NATS) for nats in commoner)
            self._fits[moves] = Cause(moves, amounts, misfit, misfit + rarity)
        return self._fits[moves]

    def _columns(self, moves: tuple[Move, ...]) -> Floats:
        signs = [1.0 if direction == RISE else -1.0 for _, direction in moves]
        return self._change.gains[:, [transmitter for transmitter, _ in moves]] * signs

    def _allow_for_cancellation(self) -> None:
        """Where a rise hides a fall, the gains' errors are those of both, though little is left of the change."""
        parts = self._columns(self.best.moves) * self.best.amounts
        hidden = np.minimum(parts.clip(min=0).sum(axis=1), -parts.clip(max=0).sum(axis=1))
        deviation = np.hypot(self._change.deviation, 2 * self._change.gain_error * hidden)
        self._change = replace(self._change, deviation=deviation)
        self._fits.clear()
