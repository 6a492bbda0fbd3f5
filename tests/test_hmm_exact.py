"""The HMM's recursions against enumeration, the fixtures and hmmlearn."""

import numpy as np
import pytest
from enumeration import enumerate_paths, label_likelihoods, random_parameters, tables
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose, assert_array_equal

from skhmmgmm import ConditionalHMMClassifier

KINDS = "predicted", "filtered", "smoothed"


def log(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def plain_hmm(start, moves, emissions, device):
    return ConditionalHMMClassifier.from_parameters(
        np.empty((1, 1, 0)),
        start_intercept=log(start),
        transition_intercept=log(moves),
        emission_intercept=log(emissions),
        device=device,
    )


@pytest.mark.parametrize("n_states", [1, 2, 3, 5])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.kernels
def test_every_result_equals_enumeration(n_states, masked, device):
    random = np.random.default_rng(n_states)
    parameters = random_parameters(random, n_states, 3, 2)
    mask = np.tri(n_states, dtype=bool).T if masked else None
    lengths = [5, 1, 2, 6]
    ids, times = (
        np.repeat([7, 3, 9, 4], lengths),
        np.concat([range(n) for n in lengths]),
    )
    X = np.c_[ids, times, random.normal(size=(len(ids), 2))]
    y = random.integers(3, size=len(X)).astype(float)
    y[[0, 3, 7, 13]] = np.nan
    shuffle = random.permutation(len(X))
    model = ConditionalHMMClassifier.from_parameters(
        X,
        **parameters,
        sequence_col=0,
        time_col=1,
        start_features="all",
        transition_mask=mask,
        device=device,
    )

    def unshuffled(method, *labels, **options):
        result = method(X[shuffle], *(y[shuffle] for y in labels), **options)
        return result[np.argsort(shuffle)]

    if masked:
        parameters["transition_intercept"][~mask] = -np.inf
    for key in np.unique(ids):
        rows = ids == key
        start, moves, emissions = tables(parameters, X[rows, 2:])
        truth = enumerate_paths(start, moves, label_likelihoods(emissions, y[rows]))
        forecast = np.einsum("tk,tkc->tc", truth.predicted, emissions)
        unseen = enumerate_paths(start, moves, np.ones((rows.sum(), n_states)))
        expected = [
            *(
                (unshuffled(model.state_proba, y, kind=kind), getattr(truth, kind))
                for kind in KINDS
            ),
            (unshuffled(model.log_likelihood, y, per_row=True), truth.per_row),
            (unshuffled(model.decode, y), truth.path),
            (unshuffled(model.predict_proba, y), forecast),
            (unshuffled(model.predict_log_proba, y), np.log(forecast)),
            (unshuffled(model.predict, y), forecast.argmax(axis=1)),
            (
                unshuffled(model.predict_proba),
                np.einsum("tk,tkc->tc", unseen.predicted, emissions),
            ),
            (unshuffled(model.transition_proba), moves),
            (unshuffled(model.emission_proba), emissions),
        ]
        for result, wanted in expected:
            assert_allclose(result[rows], wanted, rtol=1e-10, atol=1e-13)
        assert_allclose(model.start_proba(X)[rows][0], start)
        assert_allclose(model.log_likelihood(X[rows], y[rows]), truth.per_row.sum())
    if masked:
        assert not model.transition_proba(X)[:, ~mask].any()


@pytest.mark.kernels
def test_fixture_a_row_t_drives_the_move_into_t(device):
    moves = [[[0.5, 0.5]] * 2, [[0.9, 0.1], [0.2, 0.8]], [[0.3, 0.7], [0.5, 0.5]]]
    first = np.array([[0.8, 0.3], [0.1, 0.6], [0.5, 0.9]])
    X, y = np.eye(3)[None], np.zeros((1, 3), int)
    model = ConditionalHMMClassifier.from_parameters(
        X,
        start_intercept=log([0.6, 0.4]),
        transition_coef=log(moves).transpose(1, 2, 0),
        emission_coef=log([first, 1 - first]).transpose(2, 0, 1),
        device=device,
    )
    assert_allclose(model.log_likelihood(X, y), -2.342907212473, atol=1e-11)
    assert_allclose(
        model.state_proba(X, y, kind="smoothed")[0, :, 0],
        [0.560719640180, 0.370314842579, 0.296101949025],
        atol=1e-11,
    )
    assert_array_equal(model.decode(X, y), [[0, 0, 1]])


@pytest.mark.parametrize("scale", [1, 150])
def test_fixture_b_a_state_returns_from_underflow(scale, device):
    model = plain_hmm([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]], device)
    y = np.repeat([0, 1], [400 * scale, 800 * scale])[None]
    X = np.empty((*y.shape, 0))
    expected = scale * (-1006.015597 - np.log(0.5)) + np.log(0.5)
    assert_allclose(model.log_likelihood(X, y), expected, rtol=1e-9)
    assert_allclose(model.state_proba(X, y, kind="smoothed")[..., 1], 1)
    assert model.decode(X, y).all()


@pytest.mark.parametrize(
    ("n_states", "stay", "lengths"),
    [
        (4, 0.9, [120_000]),
        (2, 0.99999, [150_000]),  # forgets too slowly for a piece's margins
        (3, 0.5, [1, 70_000, 2, 300, 60_000, 1]),
        (11, 0.9, [37] * 1500),
        (33, 0.9, [9000]),
    ],
)
def test_long_and_ragged_sequences_equal_hmmlearn(n_states, stay, lengths, device):
    random = np.random.default_rng(0)
    peer = CategoricalHMM(n_states, n_features=4)
    peer.startprob_ = random.dirichlet(np.ones(n_states))
    leave = random.dirichlet(np.ones(n_states), n_states)
    peer.transmat_ = stay * np.eye(n_states) + (1 - stay) * leave
    peer.emissionprob_ = random.dirichlet(np.full(4, 1 / (1.001 - stay)), n_states)
    y = random.integers(4, size=sum(lengths))
    X = np.c_[np.repeat(range(len(lengths)), lengths), np.arange(len(y))]
    model = ConditionalHMMClassifier.from_parameters(
        X,
        start_intercept=log(peer.startprob_),
        transition_intercept=log(peer.transmat_),
        emission_intercept=log(peer.emissionprob_),
        sequence_col=0,
        time_col=1,
        device=device,
    )
    total, smoothed = peer.score_samples(y[:, None], lengths)
    assert_allclose(model.log_likelihood(X, y), total, rtol=1e-11)
    assert_allclose(model.state_proba(X, y, kind="smoothed"), smoothed, atol=1e-7)

    path = model.decode(X, y)
    terms = log(peer.transmat_)[np.roll(path, 1), path]
    firsts = np.cumsum(lengths) - lengths
    terms[firsts] = log(peer.startprob_)[path[firsts]]
    score = terms.sum() + log(peer.emissionprob_)[path, y].sum()
    assert_allclose(score, peer.decode(y[:, None], lengths)[0], rtol=1e-11)


def test_no_prediction_sees_its_own_or_a_later_label(device):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(2, 30, 2)), random.integers(3, size=(2, 30))
    model = ConditionalHMMClassifier.from_parameters(
        X, **random_parameters(random, 3, 3, 2), start_features="all", device=device
    )
    before = model.predict_proba(X, y)
    for t in 0, 11, 28:
        changed = np.c_[y[:, :t], (y[:, t:] + 1) % 3]
        after = model.predict_proba(X, changed)
        assert_allclose(after[:, : t + 1], before[:, : t + 1], rtol=1e-13)
        assert not np.allclose(after[:, t + 1], before[:, t + 1])


@pytest.mark.kernels
def test_an_impossible_label_costs_minus_infinity_and_counts_as_missing(device):
    moves = [[0.8, 0.2], [0, 1]]
    model = plain_hmm([1, 0], moves, [[0.5, 0.5, 0], [0, 0.3, 0.7]], device)
    X, y = np.empty((1, 5, 0)), np.array([[0, 1, 2, 0, 1.0]])
    without = np.array([[0, 1, 2, np.nan, 1]])
    assert model.log_likelihood(X, y) == -np.inf
    expected = model.log_likelihood(X, without, per_row=True)
    expected[0, 3] = -np.inf
    assert_allclose(model.log_likelihood(X, y, per_row=True), expected)
    for kind in KINDS:
        result = model.state_proba(X, y, kind=kind)
        assert_allclose(result, model.state_proba(X, without, kind=kind))
        assert_allclose(result.sum(axis=2), 1)
    assert_array_equal(model.decode(X, y), model.decode(X, without))
