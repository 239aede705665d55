"""The local outlier factor (Breunig et al., 2000) on reports, as a baseline. Needs scikit-learn."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import LocalOutlierFactor
from threadpoolctl import threadpool_limits

from femtowatch.simulator.evaluation.baselines import Grid, Recording

NEIGHBOURS = 20
FEATURES = 32  # the cells most heard around a serving cell
TRAINING_REPORTS = 500  # of those that a cell served, and as many of those that heard it
OUTLIER_FACTORS = (1.0, 1.2, 1.5, 2.0)


def outliers(recording: Recording) -> Iterator[tuple[str, Grid]]:
    """Counts the outlying reports that blame a cell.

    Each serving cell has a model of the levels heard around it, with an unlisted cell at the floor. LOF names no
    cell, so an outlier blames the unlisted one that is strongest in the training reports nearest to it.
    """
    batch = recording.batch
    rng = np.random.default_rng(0)
    levels = recording.table(batch.rsrp_dbm - batch.rsrp_dbm.min(initial=0) + 1)
    by_cell = levels.tocsc()
    factor = np.zeros(len(batch))
    blamed = np.zeros(len(batch), np.intp)
    order = np.argsort(batch.serving, kind="stable")
    cells, firsts = np.unique(batch.serving[order], return_index=True)
    for cell, served in zip(cells, np.split(order, firsts[1:]), strict=True):
        hearing = by_cell.indices[by_cell.indptr[cell] : by_cell.indptr[cell + 1]]
        samples = (rng.permutation(rows[recording.training[rows]])[:TRAINING_REPORTS] for rows in (served, hearing))
        training = levels[np.concatenate(list(samples))]
        tested = served[~recording.training[served]]
        heard, times = np.unique(training.indices, return_counts=True)
        features = heard[np.argsort(-times, kind="stable")[:FEATURES]]
        # Repeats of one reading would make an infinite density.
        normal = np.unique(training[:, features].toarray(), axis=0)
        if len(normal) > NEIGHBOURS and len(tested):
            factor[tested], column = _judge(normal, levels[tested][:, features].toarray())
            blamed[tested] = features[column]
    for least in OUTLIER_FACTORS:
        rows = np.flatnonzero(factor > least)
        yield f"reports with LOF over {least:g}", recording.since_heard(recording.count(blamed[rows], rows))


@threadpool_limits.wrap(limits=1)  # on models this small, scikit-learn's threads mostly wait for each other
def _judge(normal: NDArray[np.floating], tested: NDArray[np.floating]) -> tuple[NDArray[np.floating], NDArray[np.intp]]:
    """Each tested report's outlier factor, or 0 if it lacks nothing, and the column that it lacks most."""
    model = LocalOutlierFactor(NEIGHBOURS, algorithm="brute", novelty=True).fit(normal)
    nearest = model.kneighbors(tested, return_distance=False)
    lacking = sum(normal[rows] for rows in nearest.T) * (tested == 0)
    return -model.score_samples(tested) * lacking.any(axis=1), lacking.argmax(axis=1)
