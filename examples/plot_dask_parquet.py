"""
Fitting a folder of Parquet files
=================================

A log is usually stored by date, so every machine's history is spread over all the files.
Passed as a Dask dataframe, it is fitted partition by partition and never loaded whole.
This folder is small, so that the example runs in seconds.
"""

# %%
# A month of logs
# ---------------
# 200 machines report their load and temperature every hour. A machine that is fouled runs
# hotter under load, but the log does not say when it is. There is a file for each week.
import tempfile
from pathlib import Path

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skhmmgmm import ConditionalHMMRegressor

hours = pd.date_range("2025-03-03", periods=4 * 168, freq="h")
log = pd.MultiIndex.from_product([hours, range(200)], names=["time", "machine"])
log = log.to_frame(index=False)
log["load"] = np.random.default_rng(0).random(len(log))

parameters = {"sequence_col": "machine", "time_col": "time", "transition_features": None}
truth = ConditionalHMMRegressor.from_parameters(
    log,
    transition_intercept=np.log([[0.99, 0.01], [0.03, 0.97]]),
    emission_intercept=[[40.0], [42.0]],
    emission_coef=[[[10.0]], [[18.0]]],
    emission_covariance=np.full((2, 1, 1), 9.0),
    **parameters,
)
log["temperature"], log["fouled"] = truth.sample(log, random_state=0)

folder = tempfile.TemporaryDirectory()
for week, rows in log.groupby(log["time"].dt.isocalendar().week):
    rows.to_parquet(Path(folder.name, f"week-{week}.parquet"))

# %%
# The fit
# -------
# With no scheduler set up, Dask's threads do the work. To use a cluster instead, call
# ``distributed.Client(address)`` first; nothing else changes. Each machine's rows are
# brought together once, and after that only parameters and sums travel.
frame = dd.read_parquet(folder.name)
X, y = frame[["machine", "time", "load"]], frame["temperature"]
model = ConditionalHMMRegressor(2, random_state=0, **parameters).fit(X, y)
print("Degrees per unit of load, in each state:", model.emission_coef_.ravel().round(1))

# %%
# Results for each row
# --------------------
# They are lazy, and partitioned like X, so they can become a column. That could be written
# with ``to_parquet``; here only one machine's rows are brought into memory.
frame["proba"] = model.state_proba(X, y, kind="smoothed")[:, 1]
one = frame.query("machine == 0").compute().set_index("time")
folder.cleanup()

_, (above, below) = plt.subplots(2, sharex=True, figsize=(9, 4), layout="constrained")
above.plot(one["temperature"], ".", color="0.4", markersize=3)
above.set(title="Machine 0, from four files", ylabel="temperature")
below.fill_between(one.index, one["fouled"], color="0.85", step="mid", label="truth")
below.plot(one["proba"], label="fitted model")
below.set(ylabel="P(fouled)", xticks=hours[::168])
below.legend(loc="center left", bbox_to_anchor=(1, 0.5))
plt.show()
