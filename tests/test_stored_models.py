"""Models survive pickle, joblib and skops, other processes and later releases."""

import io
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from panel import classifier, panel
from sklearn.base import BaseEstimator, clone
from sklearn.utils import estimator_html_repr

import skhmmgmm

pytestmark = pytest.mark.filterwarnings("ignore:The largest size tried")
STORED = Path(__file__).with_name("stored")
RELEASES = sorted(STORED.glob("*.pickle"))


@pytest.fixture(scope="module")
def records():
    return runpy.run_path(STORED / "make.py")["records"]()


def assert_same_results(model, calls):
    for method, arguments, wanted in calls:
        result = np.asarray(getattr(model, method)(*arguments))
        compare = assert_allclose if result.dtype.kind == "f" else assert_array_equal
        compare(result, wanted)


def through_joblib(model, folder):
    joblib.dump(model, folder / "model")
    return joblib.load(folder / "model", mmap_mode="r")


def through_skops(model, _):
    stored = skops.io.dumps(model)
    unknown = skops.io.get_untrusted_types(data=stored)
    assert all(name.startswith("skhmmgmm.") or name == "numpy.dtype" for name in unknown)
    return skops.io.loads(stored, trusted=unknown)


@pytest.mark.parametrize(
    "through",
    [lambda model, _: pickle.loads(pickle.dumps(model)), through_joblib, through_skops],
    ids=["pickle", "joblib", "skops"],
)
def test_every_model_survives_a_round_trip(records, through, tmp_path_factory):
    for model, calls in records.values():
        assert_same_results(through(model, tmp_path_factory.mktemp("model")), calls)


def test_a_pickle_holds_only_public_classes_and_arrays(records, device):
    X, labels, _ = panel()
    X["t"] = pd.to_datetime(X["t"], unit="D", utc=True)
    y = pd.Series(labels.astype(str), dtype="category")
    from_frame = classifier(previous_label_col="previous", device=device)
    from_frame.fit(X.assign(previous=y.shift()), y)
    mixture = skhmmgmm.GaussianMixtureEM(device=device).partial_fit(X[["a", "b"]])
    modules = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    Watcher(io.BytesIO(pickle.dumps([records, from_frame, mixture]))).load()
    public = (
        "classifier",
        "regressor",
        "mixture",
        "selection",
        "impute",
        "stream",
        "families.poisson",
    )
    assert {m for m in modules if not m.startswith("numpy")} == {
        f"skhmmgmm.{m}" for m in public
    }


@pytest.mark.parametrize("path", RELEASES, ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_models_of_every_release_open(path):
    stored = pickle.loads(path.read_bytes())
    for model, calls in stored.values():
        assert_same_results(model, calls)
    midway, ((_, (batch,), _), _) = stored["mixture midway"]
    before = midway.score(batch)
    assert midway.partial_fit(batch).score(batch) > before


@pytest.mark.parametrize("name", ["classifier", "gaussian", "poisson"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_first_release_s_hmms_and_streams_carry_on(name):
    stored = pickle.loads((STORED / "0.1.0.pickle").read_bytes())
    (model, calls), (stream, _) = stored[name], stored[f"{name} stream"]
    X, y = calls[-1][1]
    stream.update(X[1], y[1]).update(X[2], y[2])
    assert_allclose(stream.state_proba, model.state_proba(X, y, kind="filtered")[2])
    with pytest.raises(ValueError, match="a gap"):
        stream.predict(X[5])
    assert_same_results(through_skops(model, None), calls)
    options = {"n_components": 1, "emission_features": None}
    refitted = clone(model).set_params(**options).fit(X, y)
    assert model.set_params(**options).fit(X, y).log_likelihood_ == refitted.log_likelihood_


@pytest.mark.parametrize("path", RELEASES, ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_models_of_every_release_are_cloned_and_printed(path):
    for model, _ in pickle.loads(path.read_bytes()).values():
        if isinstance(model, BaseEstimator):
            assert repr(clone(model)) == repr(model)
            assert type(model).__name__ in estimator_html_repr(model)


@pytest.mark.parametrize("path", RELEASES, ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_hmms_of_every_release_go_on_with_frames(path):
    stored = pickle.loads((STORED / "frames" / path.name).read_bytes())
    for name, fresh, X, y in runpy.run_path(STORED / "frames" / "make.py")["cases"]():
        unfitted, model, predictions, total = stored[name]
        calls = [("predict", (X,), predictions), ("log_likelihood", (X, y), total)]
        assert_same_results(model, calls)
        for each in unfitted, model:
            assert repr(each) == repr(clone(each)) == repr(fresh)
            assert type(each).__name__ in estimator_html_repr(each)
        assert unfitted.fit(X, y).log_likelihood_ == fresh.fit(X, y).log_likelihood_
        # The priors may differ between releases, which moves the optimum a little.
        model.set_params(warm_start=True).fit(X, y)
        assert_allclose(model.log_likelihood_, total, rtol=0.02)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_models_open_in_a_fresh_process_without_the_extras():
    script = """
import pickle, sys
class NoExtras:
    def find_spec(self, name, *_):
        if name in ("torch", "triton", "dask", "matplotlib", "pandas", "polars", "pyarrow"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoExtras())
stored = pickle.load(sys.stdin.buffer).values()
results = [[getattr(model, m)(*a) for m, a, _ in calls] for model, calls in stored]
pickle.dump(results, sys.stdout.buffer)
"""
    stored = (STORED / f"{skhmmgmm.__version__}.pickle").read_bytes()
    command = [sys.executable, "-c", script]
    output = subprocess.run(command, input=stored, stdout=subprocess.PIPE, check=True).stdout
    models = pickle.loads(stored).values()
    for results, (model, calls) in zip(pickle.loads(output), models, strict=True):
        assert_same_results(
            model, [(m, a, r) for (m, a, _), r in zip(calls, results, strict=True)]
        )
