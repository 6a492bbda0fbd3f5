"""
Choosing a mixture by BIC
=========================

:class:`~skhmmgmm.GaussianMixtureIC` tries numbers of components and covariance types, and
then acts as the best of them. The data are Fisher's irises, without their species.
"""

# %%
# The measurements are rounded to a millimetre, so a large mixture can put a component on a
# few equal values and be as likely as it likes. The adjusted BIC gives no credit for that.
# Crosses mark the fits in which a component collapsed.
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_iris

from skhmmgmm import GaussianMixtureIC
from skhmmgmm.plot import CriterionDisplay, MixtureDisplay

X = load_iris(as_frame=True).data
search = GaussianMixtureIC(random_state=0).fit(X)

results = pd.DataFrame(search.results_).set_index("rank").sort_index()
print(results[["param_n_components", "param_covariance_type", "bic", "adjusted_bic"]].head())
CriterionDisplay.from_estimator(search)

# %%
# The chosen mixture, in two of its four dimensions and in one.
_, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
MixtureDisplay.from_estimator(search, X, features=[0, 2], ax=left)
MixtureDisplay.from_estimator(search, X, features="petal length (cm)", ax=right)
plt.show()
