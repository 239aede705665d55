"""Derives areas from which cells are heard together, so that a cell's evidence stays within one partition.

The cells are the vertices of a graph. A report adds 1/k² to the edge between its serving cell and its k-th strongest
neighbour: when a cell fails, its phones move to the strongest. METIS (Karypis and Kumar, 1998) cuts the graph into
partitions that serve like numbers of reports, through as little weight as it can, and each partition into areas.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from femtowatch.topics.batch import ReportBatch
from femtowatch.topics.errors import InputError
from femtowatch.topics.names import NameTable

# About a macrocell's. Incidents and notifications are grouped by area, so a whole partition would be too much.
AREA_CELLS = 50
_IMBALANCE_PERMILLE = 100
_TRIES = 8
_TOTAL_WEIGHT = 1e8  # METIS takes whole numbers, and some builds sum them in 32 bits

Numbers = NDArray[np.int64]


class HeardTogether:
    """The graph. Its memory grows with the pairs of cells, not with the reports."""

    def __init__(self) -> None:
        self._table = NameTable()
        self._counts = sparse.csr_array((0, 0))  # by serving cell and cell heard; reports served on the diagonal

    @property
    def names(self) -> list[str]:
        return self._table.names()

    def add(self, batch: ReportBatch) -> None:
        number = self._table.indices(batch.names)
        report = np.repeat(np.arange(len(batch)), np.diff(batch.start))
        others = np.flatnonzero(batch.cell != batch.serving[report])
        others = others[np.lexsort((-batch.rsrp_dbm[others], report[others]))]
        report = report[others]
        serving = number[batch.serving]
        rank = 1.0 + np.arange(len(others)) - np.searchsorted(report, report)
        weights = np.r_[np.ones(len(batch)), rank**-2]
        pairs = np.r_[serving, serving[report]], np.r_[serving, number[batch.cell[others]]]
        self._counts.resize(len(self.names), len(self.names))
        self._counts += sparse.csr_array((weights, pairs), self._counts.shape)

    def graph(self) -> tuple[NDArray[np.float64], sparse.csr_array]:
        """The reports that each of `names` served, and the symmetric matrix of the edges' weights."""
        upper = sparse.triu(self._counts + self._counts.T, 1)
        return self._counts.diagonal(), sparse.csr_array(upper + upper.T)


def derive(served: NDArray[np.float64], edges: sparse.csr_array, partitions: int) -> tuple[Numbers, list[int]]:
    """The area of each cell, and the partition of each area."""
    home = _cut(served, edges, partitions)
    area = np.zeros(len(served), np.int64)
    homes = list[int]()
    for partition in np.unique(home).tolist():
        cells = np.flatnonzero(home == partition)
        parts = _cut(np.ones(len(cells)), edges[cells][:, cells], math.ceil(len(cells) / AREA_CELLS))
        used, part = np.unique(parts, return_inverse=True)
        area[cells] = len(homes) + part
        homes += [partition] * len(used)
    return area, homes


def extend(area: Numbers, edges: sparse.csr_array) -> Numbers:
    """Each cell whose area is -1 joins the one with which it is heard most, if it is heard with any."""
    area = area.copy()
    while len(placed := np.flatnonzero(area >= 0)):
        members = sparse.csr_array((np.ones(len(placed)), (placed, area[placed])), shape=(len(area), area.max() + 1))
        weights = edges @ members
        if not (joining := (area < 0) & (weights.sum(axis=1) > 0)).any():
            break
        area[joining] = weights[joining].argmax(axis=1)
    return area


def share_kept(home: Numbers, edges: sparse.csr_array) -> float:
    """Of the edges' weight, within a partition."""
    pairs = edges.tocoo()
    return float(pairs.data[home[pairs.row] == home[pairs.col]].sum() / pairs.data.sum()) if pairs.nnz else 1.0


def _cut(sizes: NDArray[np.float64], edges: sparse.csr_array, parts: int) -> Numbers:
    if parts == 1 or len(sizes) <= parts:
        return np.arange(len(sizes)) % parts
    try:
        import pymetis
    except ImportError:  # it has no wheel for Linux on ARM
        raise InputError(
            "deriving areas needs `pip install 'femtowatch[areas]'`, and a C++ compiler for that"
        ) from None
    sizes = np.minimum(sizes, sizes.sum() / parts)  # a cell that fills a partition leaves the others to be balanced
    found = pymetis.part_graph(
        parts,
        pymetis.CSRAdjacency(edges.indptr.astype(np.int64), edges.indices.astype(np.int64)),
        vweights=_whole(sizes),
        eweights=_whole(edges.data) if edges.nnz else None,
        recursive=False,
        options=pymetis.Options(ufactor=_IMBALANCE_PERMILLE, ncuts=_TRIES, seed=1),
    )
    return np.array(found.vertex_part, np.int64)


def _whole(weights: NDArray[np.float64]) -> Numbers:
    return 1 + (weights * (_TOTAL_WEIGHT / (weights.sum() or 1))).astype(np.int64)
