"""Covariance types on batches of runs, and types defined outside the package."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp
from scipy.stats import multivariate_normal, norm

from skhmmgmm import GaussianMixtureEM
from skhmmgmm._backends.devices import hold_rows
from skhmmgmm._backends.mixture import Rows, WeightedRows
from skhmmgmm._model.covariance import COVARIANCE_TYPES, Diagonal
from skhmmgmm._model.factoring import Floor
from skhmmgmm._model.mixture import MixtureModel
from skhmmgmm._model.mixture_objective import MixtureObjective
from skhmmgmm._model.partition import Sample, k_means
from skhmmgmm.datasets import make_gaussian_mixture

pytestmark = pytest.mark.kernels


def random_covariances(kind, n_runs, count, d):
    rows = np.random.default_rng(0).normal(size=(3 * d, n_runs, count, d))
    return kind.estimate(kind.outer(rows, rows).sum(axis=0), np.full((n_runs, count), 3.0 * d))


def random_batch(name, X, device="cpu"):
    kind, random = COVARIANCE_TYPES[name], np.random.default_rng(1)
    model = MixtureModel(kind, None, 0.0, np.dtype(float))
    parameters = random.uniform(1, 2, (4, 2)), random.normal(size=(4, 2, 3))
    batch = model.require(*parameters, random_covariances(kind, 4, 2, 3))
    data = hold_rows(Rows(X, None, np.isnan(X).any(), np.float64), device)
    return MixtureObjective(model, data), batch


@pytest.mark.parametrize("d", [3, 101])
def test_factoring_fails_run_by_run(d, kind):
    kind = COVARIANCE_TYPES[kind]
    covariances = random_covariances(kind, 3, 2, d)
    covariances[1, 0] *= -1
    covariances[2, 0] = np.nan
    _, factors, _, is_valid = kind.factor(covariances, None)
    assert is_valid.tolist() == [True, False, False]
    assert np.isfinite(factors).all()
    inverses = np.linalg.inv(kind.as_matrices(covariances[0]))
    assert_allclose(kind.as_matrices(kind.precisions(factors[0])), inverses, atol=1e-9)

    held, _, n_collapsed, is_valid = kind.factor(covariances, Floor(np.full(d, 1e-6), 1e-12))
    assert is_valid.tolist() == [True, True, False]
    assert n_collapsed[:2, 0].tolist() == [0, d]
    assert_array_equal(held[0], covariances[0])
    assert_allclose(kind.as_matrices(held[1])[0], 1e-6 * np.eye(d), atol=1e-15)


@pytest.mark.parametrize("share_missing", [0, 0.2])
def test_a_batch_gives_each_mixture_its_likelihood_and_statistics(share_missing, kind, device):
    X = np.random.default_rng(0).normal(size=(40, 3))
    X[:, 1:][np.random.default_rng(1).random((40, 2)) < share_missing] = np.nan
    objective, batch = random_batch(kind, X, device)
    points = objective.at(batch)
    for run in range(4):
        weights, means, covariances, *_ = mixture = batch.at(run)
        matrices = np.broadcast_to(objective.model.kind.as_matrices(covariances), (2, 3, 3))
        densities = [
            [
                multivariate_normal.pdf(x[seen], mean[seen], matrix[seen][:, seen])
                for mean, matrix in zip(means, matrices, strict=True)
            ]
            for x, seen in zip(X, ~np.isnan(X), strict=True)
        ]
        assert_allclose(points.value[run], np.log(densities @ weights).mean())
        alone = objective.at(mixture.at(None)).details.following
        for array, wanted in zip(points.details.following, alone, strict=True):
            assert_allclose(array[run], wanted[0], 1e-9, 1e-12)


def test_the_gradient_equals_finite_differences(kind):
    objective, batch = random_batch(kind, np.random.default_rng(0).normal(size=(40, 3)))
    points, is_plain = objective.at(batch), np.zeros(4, bool)
    position, gradient = objective.coordinates(points)
    step = 1e-6 * np.random.default_rng(2).normal(size=position.shape)
    up, down = (
        objective.try_positions(points, position + s, is_plain).value for s in (step, -step)
    )
    assert_allclose((up - down) / 2, np.vecdot(step, gradient), 1e-6)


def test_k_means_runs_every_start_in_its_units_and_for_its_steps():
    X = make_gaussian_mixture(90, n_features=2, separation=1, random_state=0).X * [1, 30]
    sample = Sample(WeightedRows(X, np.ones(90)))
    units, n_steps = sample.units(np.array([False, True, True])), [2, 1, 2]
    seeds = sample.seeds(4, units, np.array([True, True, False]), np.random.default_rng(0))
    found = k_means(sample.on_host, seeds, units, n_steps).means
    for centres, unit, count, result in zip(seeds, units, n_steps, found, strict=True):
        assert len(np.unique(centres, axis=0)) == 4
        for _ in range(count):
            labels = np.square((X[:, None] - centres) / unit).sum(axis=2).argmin(axis=1)
            centres = np.array([X[labels == k].mean(axis=0) for k in range(4)])
        assert_allclose(result, centres)


class EqualVolumes(Diagonal):
    """mclust's EVI: every component has its shape, and all have one determinant."""

    name = "EVI"

    def estimate(self, scatters, counts):
        sizes = np.exp(np.log(scatters).mean(axis=-1, keepdims=True))
        return (
            scatters / sizes * (sizes.sum(-2, keepdims=True) / counts.sum(-1)[..., None, None])
        )

    def n_parameters(self, n_components, d):
        return 1 + n_components * (d - 1)


def test_a_new_type_needs_only_its_m_step_and_its_count(device, monkeypatch):
    monkeypatch.setitem(COVARIANCE_TYPES, "EVI", EqualVolumes())
    X = make_gaussian_mixture(300, n_components=2, separation=3, random_state=0).X
    model = GaussianMixtureEM(2, covariance_type="EVI", n_init=4, device=device, random_state=0)
    model.fit(X)
    assert_allclose(*model.covariances_.prod(axis=1))
    assert_allclose(model.aic(X), -2 * 300 * model.score(X) + 2 * 8)

    def loss(free):
        logit, volume, *shapes = free[:4]
        deviations = np.exp(volume + np.outer(shapes, [1, -1]))
        densities = norm.logpdf(X[:, None], free[4:].reshape(2, 2), deviations).sum(axis=2)
        return -logsumexp(densities + log_softmax([logit, 0]), axis=1).mean()

    best = minimize(loss, np.r_[np.zeros(4), model.means_.ravel()])
    assert_allclose(model.score(X), -best.fun, atol=1e-6)
