"""Fits on two worker processes of this machine."""

import os
import pickle
from copy import deepcopy

import dask
import numpy as np
import psutil
import pytest
from dask_inputs import (
    ORDER,
    assert_lazy_and_same,
    assert_same,
    assert_same_fit,
    clusters,
    continued,
    cut,
    panel,
)
from distributed import Client, LocalCluster
from sklearn.callback import FitCallback

from skhmmgmm import ConditionalHMMClassifier, GaussianMixtureEM

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, LABELS, *_ = panel()
X, LABELS = (own.sample(frac=1, random_state=0) for own in (X, LABELS))
LAZY = cut(X, 0, 100, 200, 300, 400), cut(LABELS, 77)


@pytest.fixture(scope="module")
def classifier():
    model = ConditionalHMMClassifier(n_init=1, max_iter=3, random_state=0, **ORDER)
    return model.fit(X, LABELS)


@pytest.fixture(scope="module")
def client(classifier, tmp_path_factory):
    """Start a cluster, after the kernels are compiled for its workers to load."""
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(tmp_path_factory.mktemp("workers")),
    )
    with cluster, Client(cluster) as client:
        yield client


class AfterEachIteration(FitCallback):
    """A scikit-learn callback."""

    def __init__(self, action):
        self.action = action

    def on_fit_task_end(self, estimator, context):
        if context.task_name == "iteration":
            self.action()


def watched_fit(start, action, *data):
    model = deepcopy(start).set_params(warm_start=True, max_iter=4, tol=0)
    return model.set_callbacks(AfterEachIteration(action)).fit(*data)


def test_scattered_sequences_fit_and_predict_as_in_memory(client, classifier):
    model = continued(classifier, *LAZY)
    assert_same_fit(model, continued(classifier, X, LABELS))
    proba = model.predict_proba(*LAZY)
    assert_lazy_and_same(proba, model.predict_proba(X, LABELS))
    assert_lazy_and_same(proba.blocks[2], model.predict_proba(X, LABELS)[100:200])
    assert_same(model.score(*LAZY), model.score(X, LABELS))
    assert b"dask" not in pickle.dumps(model)


def test_a_mixture_leaves_its_rows_on_the_workers(client):
    rows, placements = clusters(gaps=0.1), []
    start = GaussianMixtureEM(3, n_init=1, max_iter=1, random_state=0).fit(rows)
    lazy = cut(rows, 100, 200, 300, 400, 500).persist()
    model = watched_fit(start, lambda: placements.append(client.who_has()), lazy)
    assert_same_fit(model, continued(start, rows))
    kept = [key for key in placements[0] if all(own.get(key) for own in placements)]
    assert len([key for key in kept if "skhmmgmm" in str(key)]) == 6
    assert all(placements[0][key] == placements[-1][key] for key in kept)


def test_an_error_in_a_partition_arrives_with_its_usual_message(client, classifier):
    table = X.assign(b=X["b"].mask(X.index == 7, np.inf))
    with pytest.raises(ValueError, match="Input X contains infinity in column 'b'"):
        continued(classifier, cut(table, 200), LABELS)


def test_a_killed_worker_changes_no_result(client, classifier):
    pids, killed = client.run(os.getpid), []

    def kill_once():
        if not killed:
            has_what = client.has_what()
            address = max(has_what, key=lambda own: len(has_what[own]))
            killed.extend(has_what[address])
            psutil.Process(pids[address]).kill()

    wanted = continued(classifier, *LAZY)
    assert_same_fit(watched_fit(classifier, kill_once, *LAZY), wanted, tolerance=0)
    assert killed
    assert set(client.run(os.getpid).values()) != set(pids.values())


@pytest.mark.parametrize("scheduler", ["synchronous", "threads"])
def test_a_local_scheduler_can_be_chosen_beside_a_client(client, classifier, scheduler):
    with dask.config.set(scheduler=scheduler):
        assert_same_fit(continued(classifier, *LAZY), continued(classifier, X, LABELS))
