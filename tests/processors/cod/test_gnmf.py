import numpy as np
import pytest
from scipy.optimize import nnls
from sklearn.decomposition import NMF

from femtowatch.processors.cod import gnmf


def noisy_low_rank(rng, rows=40, columns=12, rank=3):
    clean = rng.exponential(2, (rows, rank)) @ rng.exponential(2, (rank, columns))
    return np.abs(clean + rng.normal(0, 1, clean.shape)).astype(np.float32)


def factorise(levels, mask, smoothing, sweeps=300, rank=3):
    users = np.zeros((len(levels), rank))
    faps = np.zeros((levels.shape[1], rank))
    gnmf.refit(levels, mask, users, faps, smoothing, sweeps)
    return users, faps


@pytest.mark.parametrize("smoothing", [0.0, 0.01, 1.0, 100.0])
@pytest.mark.parametrize("seed", range(5))
def test_the_objective_never_rises_for_a_fixed_graph(seed, smoothing):
    rng = np.random.default_rng(seed)
    levels = noisy_low_rank(rng)
    mask = rng.random(levels.shape) > 0.1
    users = rng.random((40, 4))
    faps = rng.random((12, 4))
    graph = gnmf.neighbour_graph(faps, gnmf.NEAREST)
    values = []
    for _ in range(60):
        values.append(gnmf.objective(levels, mask, users, faps, graph, smoothing))
        gnmf.sweep(levels, mask, users, faps, graph, smoothing)
    assert (np.diff(values) <= 1e-9 * values[0]).all()
    assert values[-1] < values[0] / 5
    assert users.min() >= 0 and faps.min() >= 0


@pytest.mark.filterwarnings("ignore:Maximum number of iterations")
@pytest.mark.parametrize("seed", range(5))
def test_without_the_graph_it_fits_as_well_as_scikit_learn(seed):
    levels = noisy_low_rank(np.random.default_rng(seed))
    users, faps = factorise(levels, np.ones(levels.shape, bool), 0.0, sweeps=1000)
    peer = NMF(3, init="nndsvda", max_iter=1000, tol=1e-8, random_state=0).fit(levels.astype(float))
    assert np.linalg.norm(levels - users @ faps.T) <= 1.001 * peer.reconstruction_err_


def test_the_graph_joins_each_fap_to_its_five_nearest_both_ways():
    faps = np.random.default_rng(0).random((15, 3))
    nearest = np.linalg.norm(faps[:, None] - faps, axis=2).argsort(axis=1)[:, 1:6]
    expected = np.zeros((15, 15), bool)
    np.put_along_axis(expected, nearest, True, axis=1)
    assert (gnmf.neighbour_graph(faps, gnmf.NEAREST) == expected | expected.T).all()


def test_the_masked_entry_has_no_effect():
    levels = noisy_low_rank(np.random.default_rng(1))
    changed = levels.copy()
    changed[0, 2] = 1000
    mask = np.ones(levels.shape, bool)
    assert not np.array_equal(factorise(levels, mask, 0.01)[1], factorise(changed, mask, 0.01)[1])
    mask[0, 2] = False
    (users, faps) = factorise(levels, mask, 0.01)
    (other_users, other_faps) = factorise(changed, mask, 0.01)
    assert np.array_equal(users, other_users) and np.array_equal(faps, other_faps)
    assert gnmf.predict(levels[0].astype(float), faps, 2) == gnmf.predict(changed[0].astype(float), faps, 2)


def test_holding_the_faps_factor_predicts_nearly_what_refitting_everything_does():
    rng = np.random.default_rng(2)
    levels = (rng.exponential(10, (65, 3)) @ np.repeat(np.eye(3), 4, axis=1)).astype(np.float32)
    levels = np.abs(levels + rng.normal(0, 1, levels.shape).astype(np.float32))
    _, held = factorise(levels[1:], np.ones((64, 12), bool), 0.01)
    row = levels[0].astype(float)
    for target in range(12):
        mask = np.ones(levels.shape, bool)
        mask[0, target] = False
        users, faps = factorise(levels, mask, 0.01)
        exact = nnls(held[mask[0]], row[mask[0]])[0] @ held[target]
        assert gnmf.predict(row, held, target) == pytest.approx(exact, abs=0.01)
        assert exact == pytest.approx(users[0] @ faps[target], abs=0.3)
