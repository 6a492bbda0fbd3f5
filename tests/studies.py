"""The reference studies, each as an unfitted model with its X and y.

`read` takes a file's name in the reference data and returns a DataFrame.
"""

import re
from ast import literal_eval
from importlib.resources import files

import numpy as np
import pandas as pd

from skhmmgmm import ConditionalHMMClassifier, ConditionalHMMRegressor

IBL_INPUTS = ["stim_z", "prev_choice", "wsls"]
NO_INPUTS = {"transition_features": None, "emission_features": None}


def seattle(n_states):
    from vega_datasets import local_data

    days = local_data.seattle_weather()
    angle = 2 * np.pi * days.date.dt.day_of_year / 365.25
    X = pd.DataFrame({"date": days.date, "sin": np.sin(angle), "cos": np.cos(angle)})
    y = np.digitize(days.precipitation, [0, 5], right=True)
    return ConditionalHMMClassifier(n_states, time_col="date", alpha=0), X, y


def ibl(read, name="ibl_cshl008.csv"):
    trials = read(name)
    trials = trials[trials.groupby("session").choice.transform("min") >= 0]
    model = ConditionalHMMClassifier(
        3, sequence_col="session", time_col="trial", transition_features=None, alpha=0
    )
    return model, trials[["session", "trial", *IBL_INPUTS]], trials.choice


def biofam(read):
    years = read("biofam.csv.gz")
    model = ConditionalHMMClassifier(5, sequence_col="id", time_col="age", alpha=0)
    return model, years[["id", "age"]], years.state


def psid(read):
    years = read("psid.csv")
    model = ConditionalHMMClassifier(
        2,
        sequence_col="id",
        time_col="time",
        start_features="all",
        emission_features=None,
        alpha=0,
    )
    labels = ["Y1Fertility", "Y2Employment"]
    return model, years.drop(columns=labels), years[labels]


def speed(read, with_input):
    trials = read("speed.csv")
    X = pd.DataFrame({"trial": trials.index, "pay": trials.Pacc.shift(fill_value=0)})
    model = ConditionalHMMRegressor(2, time_col="trial", alpha=0, **NO_INPUTS)
    return model.set_params(transition_features="all" if with_input else None), X, trials.rt


def earthquakes(read, n_states):
    years = read("earthquakes.csv")
    model = ConditionalHMMRegressor(n_states, family="poisson", time_col="year", alpha=0)
    return model, years[["year"]], years["count"]


def fedfunds():
    # statsmodels ships the series as a list in a test module, which pytest will not import.
    source = files("statsmodels.tsa.regime_switching") / "tests" / "test_markov_regression.py"
    listed = re.search(r"^fedfunds = (\[.*?\])", source.read_text(), re.MULTILINE | re.DOTALL)
    rate = np.array(literal_eval(listed[1]))
    model = ConditionalHMMRegressor(
        2, covariance_type="tied", transition_features=None, alpha=0
    )
    return model, rate[None, :-1, None], rate[None, 1:]
