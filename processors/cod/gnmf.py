"""Graph-regularised non-negative matrix factorisation by rank-one residue updates (eqs. 3 to 11).

`levels` (n, m) holds dB above the noise, a row per report and a column per FAP. It is fitted by `users` (n, d) times
`faps` (m, d) transposed: the paper's U and V. `mask` (n, m) is the paper's I: False where an entry is left out.
"""

import numpy as np
from numpy.typing import NDArray

from femtowatch.processors.kernels.compiler import entry

Matrix = NDArray[np.floating]
Flags = NDArray[np.bool_]

NEAREST = 5  # the paper's k
_COLUMN_PASSES = 100
_COLUMN_TOLERANCE = 1e-9
_ROW_PASSES = 12


@entry
def neighbour_graph(faps: Matrix, nearest: int) -> Flags:
    """W of eq. 4, made symmetric: two FAPs are joined if either is among the `nearest` of the other."""
    count, rank = faps.shape
    joined = np.zeros((count, count), np.bool_)
    distance = np.empty(count)
    for i in range(count):
        for j in range(count):
            distance[j] = 0.0
            for k in range(rank):
                distance[j] += (faps[i, k] - faps[j, k]) ** 2
        distance[i] = np.inf
        for _ in range(min(nearest, count - 1)):
            closest = distance.argmin()
            joined[i, closest] = joined[closest, i] = True
            distance[closest] = np.inf
    return joined


def objective(levels: Matrix, mask: Flags, users: Matrix, faps: Matrix, graph: Flags, smoothing: float) -> float:
    """Eq. 6, with the mask of eq. 3."""
    laplacian = np.diag(graph.sum(1)) - graph
    misfit = np.where(mask, levels - users @ faps.T, 0)
    return float((misfit**2).sum() + smoothing * np.trace(faps.T @ laplacian @ faps))


@entry
def sweep(levels: Matrix, mask: Flags, users: Matrix, faps: Matrix, graph: Flags, smoothing: float) -> None:
    """Update every column of both factors once, in place. The objective does not rise."""
    residue = np.where(mask, levels, 0.0)
    for k in range(faps.shape[1]):
        _add_component(residue, mask, users, faps, k, -1.0)
    for k in range(faps.shape[1]):
        _add_component(residue, mask, users, faps, k, 1.0)  # now the paper's E_k
        _revive(residue, users, faps, k)
        _update_users(residue, mask, users, faps, k)
        _update_faps(residue, mask, users, faps, k, graph, smoothing)
        _add_component(residue, mask, users, faps, k, -1.0)


@entry
def refit(levels: Matrix, mask: Flags, users: Matrix, faps: Matrix, smoothing: float, sweeps: int) -> None:
    """Go on from the factors given, which may be zero, with the graph rebuilt from `faps` before each sweep."""
    for _ in range(sweeps):
        sweep(levels, mask, users, faps, neighbour_graph(faps, NEAREST), smoothing)
        _normalise(users, faps)


@entry
def predict(row: Matrix, faps: Matrix, target: int) -> float:
    """Eq. 11 for a new row: fit its profile by eq. 9 with `target` masked and `faps` held, and read off `target`."""
    count, rank = faps.shape
    gram = np.zeros((rank, rank + 2))  # with the right-hand side and the profile as its last two columns
    for j in range(count):
        if j != target:
            for k in range(rank):
                gram[k, rank] += faps[j, k] * row[j]
                for other in range(rank):
                    gram[k, other] += faps[j, k] * faps[j, other]
    for _ in range(_ROW_PASSES):
        for k in range(rank):
            if gram[k, k] > 0:
                pull = gram[k, rank]
                for other in range(rank):
                    pull -= gram[k, other] * gram[other, -1]
                gram[k, -1] = max(0.0, gram[k, -1] + pull / gram[k, k])
    predicted = 0.0
    for k in range(rank):
        predicted += gram[k, -1] * faps[target, k]
    return predicted


@entry
def _add_component(residue: Matrix, mask: Flags, users: Matrix, faps: Matrix, k: int, sign: float) -> None:
    for i in range(residue.shape[0]):
        for j in range(residue.shape[1]):
            residue[i, j] += sign * mask[i, j] * users[i, k] * faps[j, k]


@entry
def _revive(residue: Matrix, users: Matrix, faps: Matrix, k: int) -> None:
    """Start a zero component from the row that is fitted worst. The paper drops it, but a benchmark rolls on."""
    if not faps[:, k].any():
        unexplained = np.maximum(residue, 0.0)
        faps[:, k] = unexplained[(unexplained**2).sum(axis=1).argmax()]


@entry
def _update_users(residue: Matrix, mask: Flags, users: Matrix, faps: Matrix, k: int) -> None:
    """Eq. 9."""
    for i in range(len(users)):
        pull = weight = 0.0
        for j in range(len(faps)):
            pull += residue[i, j] * faps[j, k]
            weight += mask[i, j] * faps[j, k] ** 2
        users[i, k] = pull / weight if pull > 0 and weight > 0 else 0.0


@entry
def _update_faps(
    residue: Matrix, mask: Flags, users: Matrix, faps: Matrix, k: int, graph: Flags, smoothing: float
) -> None:
    """Eq. 8, solved by projected Gauss–Seidel: eq. 10 clips the unconstrained solution, which can miss the minimum."""
    count = len(faps)
    pull = np.zeros(count)
    weight = np.zeros(count)
    for i in range(len(users)):
        for j in range(count):
            pull[j] += residue[i, j] * users[i, k]
            weight[j] += mask[i, j] * users[i, k] ** 2
    for _ in range(_COLUMN_PASSES):
        moved = 0.0
        for j in range(count):
            top = pull[j]
            bottom = weight[j]
            for other in range(count):
                top += smoothing * graph[j, other] * faps[other, k]
                bottom += smoothing * graph[j, other]
            value = top / bottom if top > 0 and bottom > 0 else 0.0
            moved = max(moved, abs(value - faps[j, k]))
            faps[j, k] = value
        if moved < _COLUMN_TOLERANCE:
            return


@entry
def _normalise(users: Matrix, faps: Matrix) -> None:
    """Give U unit columns. Else V would shrink without end to dodge the graph term, and λ would mean nothing."""
    for k in range(faps.shape[1]):
        length = (users[:, k] ** 2).sum() ** 0.5
        users[:, k] /= length or 1.0
        faps[:, k] *= length
