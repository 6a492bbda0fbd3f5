"""
Regimes in a continuous series
==============================

The monthly change in US non-farm jobs, 2006 to 2015, as a Markov-switching autoregression.
The figures are the Bureau of Labor Statistics', as the ``vega_datasets`` package ships them.
"""

# %%
# A regression in each state
# --------------------------
# Each state has its own intercept, weight on the last month's change, and variance.
# Calendar months differ in length, which is near enough to even steps.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from vega_datasets import local_data

from skhmmgmm import ConditionalHMMRegressor
from skhmmgmm.plot import StateDisplay

jobs = local_data.us_employment()
y = jobs["nonfarm_change"].rename("change (thousands)")
X = pd.DataFrame({"month": pd.to_datetime(jobs["month"]), "last_change": y.shift()})
X, y = X[1:], y[1:]

model = ConditionalHMMRegressor(2, time_col="month", transition_features=None, random_state=0)
model.fit(X, y)

states = {
    "intercept": model.emission_intercept_.ravel(),
    "last_change": model.emission_coef_.ravel(),
    "noise sd": np.sqrt(model.emission_covariance_.ravel()),
    "mean stay (months)": 1 / (1 - model.transition_proba(X[:1])[0].diagonal()),
}
print(pd.DataFrame(states).rename_axis("state").round(2))

# %%
# The regimes, and one month ahead
# --------------------------------
# The band is each month's 90% interval given the months before it. The parameters were
# fitted to all the months, so this shows the fit and is no test of forecasting.
lower, upper = model.predict_interval(X, y, coverage=0.9).T
print(f"The 90% intervals hold {y.between(lower, upper).mean():.0%} of the months")

display = StateDisplay.from_estimator(model, X, y)
display.axes_[0].fill_between(X["month"], lower, upper, color="0.85", zorder=0)
plt.show()
