"""
Rain in Seattle, with forecasts
===============================

Each day from 2012 to 2015 is dry, light (up to 5 mm of rain) or heavy. The season says
something about tomorrow, but rain also comes in spells, and a hidden state can carry
those. The measurements are NOAA's, as the ``vega_datasets`` package ships them.
"""

# %%
# The data
# --------
# X holds the date, which declares the rows' order, and the day of the year. A pipeline
# step turns the second into a sine and a cosine.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from vega_datasets import local_data

from skhmmgmm import ConditionalHMMClassifier, GaussianMixtureIC
from skhmmgmm.metrics import log_likelihood_scorer
from skhmmgmm.plot import MixtureDisplay, StateDisplay, TransitionDisplay

weather = local_data.seattle_weather()
X = weather[["date"]].assign(day_of_year=weather["date"].dt.day_of_year)
y = pd.cut(weather["precipitation"], [-1, 0, 5, np.inf], labels=["dry", "light", "heavy"])
y = y.astype(str).rename("rain")
is_past = X["date"] < "2015-01-01"


def add_season(X):
    angle = 2 * np.pi * X["day_of_year"] / 365.25
    return X.drop(columns="day_of_year").assign(sin=np.sin(angle), cos=np.cos(angle))


# %%
# How many states?
# ----------------
# The season always drives the moves between states; the search also asks whether it should
# change the rain within a state. Each fold is scored on the days that follow its training
# days, one step ahead. The year 2015 is kept out of all this.
pipeline = Pipeline(
    [
        ("season", FunctionTransformer(add_season)),
        ("hmm", ConditionalHMMClassifier(time_col="date", random_state=0)),
    ]
)
search = GridSearchCV(
    pipeline,
    {"hmm__n_components": [1, 2, 3, 4], "hmm__emission_features": [None, "all"]},
    cv=TimeSeriesSplit(3),
    scoring=log_likelihood_scorer,
).fit(X[is_past], y[is_past])
model = search.best_estimator_

print("Cross-validated log-likelihood per day, 2012-2014")
scores = search.cv_results_["mean_test_score"].reshape(2, 4).T
columns = ["season in moves", "in moves and rain"]
print(pd.DataFrame(scores, pd.RangeIndex(1, 5, name="states"), columns).round(4))
print(f"Chosen: {search.best_params_}")

# %%
# Tomorrow's rain, through 2015
# -----------------------------
# Given y, each day's prediction uses the labels before that day and no others. Logistic
# regression gets the season, and then yesterday's label too.
with_yesterday = add_season(X).drop(columns="date").assign(yesterday=y.shift(fill_value="dry"))
season = "passthrough", ["sin", "cos"]
baselines = {
    "logistic regression, season": [season],
    "logistic regression, season and yesterday": [season, (OneHotEncoder(), ["yesterday"])],
}
probabilities = {
    name: make_pipeline(make_column_transformer(*columns), LogisticRegression())
    .fit(with_yesterday[is_past], y[is_past])
    .predict_proba(with_yesterday[~is_past])
    for name, columns in baselines.items()
}
probabilities["hidden Markov model"] = model.predict_proba(X, y=y)[~is_past]

print(f"\n{'Held out: 2015, one day ahead':45}log-loss  accuracy")
for name, proba in probabilities.items():
    accuracy = accuracy_score(y[~is_past], model.classes_[proba.argmax(axis=1)])
    print(f"  {name:43}{log_loss(y[~is_past], proba):8.3f}{accuracy:10.3f}")

# %%
# A week ahead
# ------------
# Labels that are missing are summed out, so hiding the future gives a forecast. It fades
# from what the last days suggest to what is usual for the season.
today = pd.Timestamp("2015-11-14")
week = X["date"].between(today + pd.Timedelta(days=1), today + pd.Timedelta(days=7))
forecast = pd.DataFrame(
    model.predict_proba(X, y=y.where(X["date"] <= today))[week],
    index=X["date"][week],
    columns=model.classes_,
)
print(f"\nForecast made on {today:%d %B %Y}, a day of {y[X['date'] == today].item()} rain")
print(forecast[["dry", "light", "heavy"]].round(2).assign(observed=y[week].to_numpy()))

# %%
# Kinds of day
# ------------
# A Gaussian mixture of the temperatures and the wind, with its size and the shape of its
# components chosen by BIC.
measurements = weather[["temp_max", "temp_min", "wind"]]
mixture = GaussianMixtureIC(random_state=0).fit(measurements)

print(f"\nMixture chosen by BIC: {mixture.best_params_}")
kinds = pd.DataFrame(mixture.best_estimator_.means_, columns=measurements.columns)
print(kinds.round(1).assign(share=mixture.best_estimator_.weights_.round(2)))

# %%
# Both models in one figure
# -------------------------
figure = plt.figure(figsize=(12, 7), layout="constrained")
top, bottom = figure.subfigures(2, 1)
left, right = bottom.subfigures(1, 2, width_ratios=[3, 2])
top.suptitle("Wet and dry spells in 2015, which the model was not fitted on")
StateDisplay.from_estimator(model, X[~is_past], y[~is_past], ax=top.subplots())
left.suptitle("How the spells change with the season")
TransitionDisplay.from_estimator(model, X, feature="day_of_year", ax=left.subplots())
right.suptitle("Kinds of day")
MixtureDisplay.from_estimator(
    mixture, measurements, features=["temp_max", "wind"], ax=right.subplots()
)
figure.savefig("demo.png", dpi=120)
print("\nSaved demo.png")
plt.show()
