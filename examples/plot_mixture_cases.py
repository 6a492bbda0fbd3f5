"""
Five mixtures in the plane
==========================

Three full-covariance components, on data that go from easy to impossible. Each point
blends the components' colours by its posterior, so a mixed colour means doubt. Each
ellipse holds 95% of a component.
"""

# %%
# Three clusters that touch
# -------------------------
# 100 points around each of (0, 0), (0, 1) and (1, 0), with a standard deviation of 0.3.
import warnings

import matplotlib.pyplot as plt
import numpy as np

from skhmmgmm import GaussianMixtureEM
from skhmmgmm.exceptions import DegenerateWarning
from skhmmgmm.plot import MixtureDisplay

CENTRES = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0]])
NOISE = np.random.default_rng(0).normal(size=(300, 2))


def clusters(deviation, distance=1):
    return distance * CENTRES.repeat(100, axis=0) + deviation * NOISE


def show(model, X, title, ax=None):
    ax = MixtureDisplay.from_estimator(model, X, ax=ax).ax_
    ax.set(title=f"{title}\nlog-likelihood {model.score(X) * len(X):.1f}", aspect="equal")


X = clusters(0.3)
default = GaussianMixtureEM(3, random_state=0).fit(X)
show(default, X, "sd 0.3")

# %%
# The same data from single starts
# --------------------------------
# EM climbs to the nearest optimum, which need not be the best. Here are the three worst
# optima that 100 single random starts end in, beside the default, which compares several.
singles = [
    GaussianMixtureEM(3, n_init=1, init_params="random", random_state=seed).fit(X)
    for seed in range(100)
]
optima = {round(model.score(X) * len(X), 1): model for model in singles}
n_worse = sum(model.score(X) < default.score(X) - 1e-3 for model in singles)
print(f"{n_worse} of {len(singles)} single starts end below the default")

_, axes = plt.subplots(2, 2, figsize=(8, 8.5), sharex=True, sharey=True, layout="compressed")
show(default, X, "default", axes[0, 0])
for score, ax in zip(sorted(optima), axes.flat[1:], strict=False):
    show(optima[score], X, f"one start, seed {optima[score].random_state}", ax)

# %%
# Clusters that overlap
# ---------------------
# With a standard deviation of 0.4, 300 points no longer pin the clusters down: the
# likeliest mixture need not resemble the true one.
X = clusters(0.4)
show(GaussianMixtureEM(3, random_state=0).fit(X), X, "sd 0.4")

# %%
# Clusters far apart
# ------------------
# The same noise around centres that are 3 apart leaves no doubt about any point.
X = clusters(0.4, distance=3)
show(GaussianMixtureEM(3, random_state=0).fit(X), X, "centres 3 apart, sd 0.4")

# %%
# Just three points
# -----------------
# Each component takes one point and would shrink onto it without end. It is held at a
# floor instead; the fit warns, and ``degenerate_`` marks it.
with warnings.catch_warnings(action="ignore", category=DegenerateWarning):
    model = GaussianMixtureEM(3, random_state=0).fit(CENTRES)
print("labels:", model.predict(CENTRES), " degenerate_:", model.degenerate_)
show(model, CENTRES, "three points")
plt.show()
