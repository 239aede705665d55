"""Least squares by the sweep operator, which moves one unknown into or out of a regression in O(L²).

A tableau is `[[G, b], [bᵀ, 0]]` for the problem `min xᵀGx − 2bᵀx`. Once a set S is swept in, its last column holds the
solution on S and the gradient elsewhere; the S × S block is `−G⁻¹`; column k holds k's regression on S; and the
diagonal outside S is what S leaves unexplained.

Source: Goodnight, "A Tutorial on the SWEEP Operator", 1979.
"""

import numpy as np

from femtowatch.processors.kernels.compiler import kernel

# A column is taken to depend on the others once they explain all but this share of it.
DEPENDENT = 1e-11


@kernel
def tableau_of(gram: np.ndarray, moment: np.ndarray) -> np.ndarray:
    tableau = np.zeros((len(moment) + 1, len(moment) + 1))
    tableau[:-1, :-1] = gram
    tableau[-1, :-1] = tableau[:-1, -1] = moment
    return tableau


@kernel
def sweep(tableau: np.ndarray, swept: np.ndarray, pivot: int) -> None:
    """Move `pivot` into the regression, or out if it is in."""
    size = len(tableau)
    inverse = 1 / tableau[pivot, pivot]
    line = tableau[pivot]
    for row in range(size):
        if row != pivot:
            factor = line[row] * inverse
            other_line = tableau[row]
            for column in range(size):
                other_line[column] -= factor * line[column]
    sign = -1.0 if swept[pivot] else 1.0
    for other in range(size):
        tableau[pivot, other] = tableau[other, pivot] = sign * line[other] * inverse
    tableau[pivot, pivot] = -inverse
    swept[pivot] = not swept[pivot]


@kernel
def sweep_in(tableau: np.ndarray, gram: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Sweep in the wanted unknowns that do not depend on earlier ones, and say which they are."""
    swept = np.zeros(len(wanted), np.bool_)
    for unknown in range(len(wanted)):
        if wanted[unknown] and _is_independent(tableau, gram, unknown):
            sweep(tableau, swept, unknown)
    return swept


@kernel
def significance(tableau: np.ndarray, unknown: int) -> float:
    """The squared z-score that the unknown has, or would have if swept in, with its sign."""
    value = tableau[unknown, -1]
    return value * abs(value) / abs(tableau[unknown, unknown])


@kernel
def make_non_negative(tableau: np.ndarray, gram: np.ndarray, swept: np.ndarray) -> None:
    """Pivot to the non-negative solution. Should the pivots cycle, it ends on a feasible one."""
    additions = 3 * len(swept)
    while True:
        worst = best = -1
        lowest = 0.0
        highest = 1e-9
        for unknown in range(len(swept)):
            z2 = significance(tableau, unknown)
            if swept[unknown] and z2 < lowest:
                worst = unknown
                lowest = z2
            if not swept[unknown] and z2 > highest and _is_independent(tableau, gram, unknown):
                best = unknown
                highest = z2
        if worst >= 0:
            sweep(tableau, swept, worst)
        elif best >= 0 and additions:
            additions -= 1
            sweep(tableau, swept, best)
        else:
            return


@kernel
def _is_independent(tableau: np.ndarray, gram: np.ndarray, unknown: int) -> bool:
    return tableau[unknown, unknown] > DEPENDENT * gram[unknown, unknown] > 0


@kernel
def solution(tableau: np.ndarray, swept: np.ndarray) -> np.ndarray:
    return np.where(swept, tableau[:-1, -1], 0.0)


@kernel
def normal_equations(design: np.ndarray, target: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """AᵀWA and AᵀWy. Zeros in A, which are most of it in a large band, cost nothing."""
    rows, size = design.shape
    gram = np.zeros((size, size))
    moment = np.zeros(size)
    for row in range(rows):
        for first in range(size):
            weighted = weight[row] * design[row, first]
            if weighted != 0:
                moment[first] += weighted * target[row]
                for second in range(size):
                    gram[first, second] += weighted * design[row, second]
    return gram, moment


@kernel
def dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for place in range(len(first)):
        total += first[place] * second[place]
    return total


@kernel
def product(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Spares the call into BLAS, which costs more than a small product does."""
    result = np.zeros(len(matrix))
    for row in range(len(matrix)):
        result[row] = dot(matrix[row], vector)
    return result
