"""
Choosing the number of states
=============================

Hold out whole sequences, and score each row given those before it. The data here have
three states.
"""

# %%
# A table of sequences
# --------------------
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, GroupKFold

from skhmmgmm import ConditionalHMMClassifier
from skhmmgmm.datasets import make_conditional_hmm
from skhmmgmm.metrics import log_likelihood_scorer

data = make_conditional_hmm(
    20, 200, n_components=3, n_classes=3, transition_strength=0, random_state=0
)
subject, step = np.indices(data.y.shape).reshape(2, -1)
X = pd.DataFrame(data.X.reshape(-1, 2), columns=["a", "b"]).assign(subject=subject, step=step)
y = data.y.ravel()

# %%
# The search
# ----------
# ``GroupKFold`` keeps each subject on one side of the split. Accuracy is scored too, to
# show why it is the wrong guide: ``predict(X)`` sees no past labels, so it cannot tell
# which state a row is in.
sizes = [1, 2, 3, 4, 5]
search = GridSearchCV(
    ConditionalHMMClassifier(
        sequence_col="subject", time_col="step", transition_features=None, random_state=0
    ),
    {"n_components": sizes},
    cv=GroupKFold(4),
    scoring={"log-likelihood": log_likelihood_scorer, "accuracy": "accuracy"},
    refit="log-likelihood",
).fit(X, y, groups=X["subject"])
print(search.best_params_)

# %%
# The log-likelihood rises to the true number of states and then levels off. Of sizes that
# score alike, prefer the smallest.
_, axes = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
for ax, name in zip(axes, ["log-likelihood", "accuracy"], strict=True):
    folds = np.array([search.cv_results_[f"split{fold}_test_{name}"] for fold in range(4)])
    ax.plot(sizes, folds.T, color="0.8")
    ax.plot(sizes, folds.mean(axis=0), "o-", color="0.2")
    ax.set(xlabel="number of states", ylabel=f"held-out {name}", xticks=sizes)
plt.show()
