"""
Missing values and imputation
=============================

A mixture integrates missing values out, so it is fitted to incomplete rows as they are.
It can then fill the gaps from the rest of each row.
"""

# %%
# Fit with a quarter of the cells missing
# ---------------------------------------
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer

from skhmmgmm import GaussianMixtureEM, GaussianMixtureImputer
from skhmmgmm.plot import MixtureDisplay

complete = load_iris(as_frame=True).data
is_missing = np.random.default_rng(0).random(complete.shape) < 0.25
X = complete.mask(is_missing)
print(f"{is_missing.any(axis=1).sum()} of {len(X)} rows have a gap")

mixture = GaussianMixtureEM(3, covariance_type="tied", random_state=0).fit(X)

# %%
# Fill the gaps
# -------------
# The conditional mean has the least error. A draw has more, but keeps the data's spread,
# which an analysis of the filled data needs; repeat it for multiple imputation.
fitted = FrozenEstimator(mixture)
imputers = {
    "column means": SimpleImputer(),
    "nearest neighbours": KNNImputer(),
    "mixture, mean": GaussianMixtureImputer(fitted),
    "mixture, draw": GaussianMixtureImputer(fitted, sample_posterior=True, random_state=0),
}
features = ["petal length (cm)", "petal width (cm)"]
was_filled = X[features].isna().any(axis=1)

_, axes = plt.subplots(2, 2, figsize=(9, 7), sharex=True, sharey=True, layout="constrained")
for (name, imputer), ax in zip(imputers.items(), axes.flat, strict=True):
    filled = imputer.set_output(transform="pandas").fit_transform(X)
    error = np.sqrt(np.mean((filled - complete).to_numpy()[is_missing] ** 2))
    print(f"{name:20} root mean square error {error:.2f} cm")
    MixtureDisplay.from_estimator(mixture, X, features=features, ax=ax)
    ax.plot(*filled[features][was_filled].to_numpy().T, "k+", label="filled in")
    ax.set_title(f"{name}: error {error:.2f} cm")
    ax.label_outer()
axes[0, 0].legend()
plt.show()
