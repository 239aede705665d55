"""Average consensus over the sensors' graph (Olfati-Saber, Fax and Murray).

In one exchange each sensor replaces its value by `Σⱼ Wᵢⱼ xⱼ`. The Metropolis weights are
`Wᵢⱼ = 1 / (1 + max(dᵢ, dⱼ))` for neighbours of degrees dᵢ and dⱼ, and each row sums to 1. On a
connected graph, repeated exchanges bring every sensor to the mean.

>>> line = Consensus([("a", "b"), ("b", "c")], converged=False)
>>> (np.linalg.matrix_power(line.mixing, 50) @ [3, 0, 0]).round(6)
array([1., 1., 1.])
"""

import math
from collections.abc import Sequence

import numpy as np

from femtowatch.topics.errors import InputError

# What may be left of the sensors' disagreement when consensus has converged.
_AGREEMENT = 1e-13
MAX_GRAPH_SENSORS = 2048


class Consensus:
    """The exchanges of one ADMM iteration. With no edges the graph is complete, and one exchange gives the mean."""

    def __init__(self, edges: Sequence[tuple[str, str]], converged: bool) -> None:
        self.sensors = list(dict.fromkeys(sensor for edge in edges for sensor in edge))
        self.mixing = np.zeros((0, 0))  # one exchange as a linear map; empty where the exchanges end at the mean
        self._messages = 0
        if len(self.sensors) > MAX_GRAPH_SENSORS:
            raise InputError(f"sensor_graph has more than {MAX_GRAPH_SENSORS} sensors")
        if edges:
            linked = _adjacency(self.sensors, edges)
            weights = _metropolis(linked)
            self._messages = int(linked.sum())
            if converged:
                self._messages *= _exchanges_to_agree(weights)
            else:
                self.mixing = _damped(weights)

    def messages(self, sensors: int) -> int:
        """In one iteration. A message is one vector from a sensor to one neighbour."""
        return self._messages if self.sensors else sensors * (sensors - 1)


def _adjacency(sensors: list[str], edges: Sequence[tuple[str, str]]) -> np.ndarray:
    from scipy.sparse.csgraph import connected_components  # slow to import, and few users give a graph

    index = {sensor: number for number, sensor in enumerate(sensors)}
    linked = np.zeros((len(sensors), len(sensors)), np.bool_)
    for first, second in edges:
        linked[index[first], index[second]] = linked[index[second], index[first]] = first != second
    parts, part = connected_components(linked)
    if parts > 1:
        apart = sensors[np.argmax(part != part[0])]
        raise InputError(f"sensor_graph is disconnected: no path joins {sensors[0]!r} and {apart!r}")
    return linked


def _metropolis(linked: np.ndarray) -> np.ndarray:
    degree = linked.sum(axis=1)
    weights = linked / (1 + np.maximum.outer(degree, degree))
    return weights + np.diag(1 - weights.sum(axis=1))


def _exchanges_to_agree(weights: np.ndarray) -> int:
    left_by_one = np.abs(np.linalg.eigvalsh(weights - 1 / len(weights))).max()
    return math.ceil(math.log(_AGREEMENT) / math.log(left_by_one)) if left_by_one > _AGREEMENT else 1


def _damped(weights: np.ndarray) -> np.ndarray:
    """With one exchange an iteration, a negative eigenvalue can make ADMM oscillate."""
    lowest = min(np.linalg.eigvalsh(weights)[0], 0)
    return (weights - lowest * np.eye(len(weights))) / (1 - lowest)
