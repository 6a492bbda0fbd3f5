"""
An HMM on top of a network
==========================

Labels depend on where a point lies in the plane, by a rule that switches with a hidden
state: inside or outside a circle, or the colour of a checkerboard's square. Neither is
linear in the inputs, so a small encoder learns features, and
`~skhmmgmm.nn.ConditionalHMM` learns the states on top of it.
"""

# %%
# Simulated sequences
# -------------------
import matplotlib.pyplot as plt
import torch

from skhmmgmm.nn import ConditionalHMM

torch.manual_seed(0)


def simulate(n_sequences, n_steps=100):
    X = torch.rand(n_sequences, n_steps, 2) * 4 - 2
    switches = torch.rand(n_sequences, n_steps) < 0.04
    states = (switches.cumsum(1) + torch.randint(2, (n_sequences, 1))) % 2
    logits = torch.where(states == 0, 4 * (2.5 - X.square().sum(2)), 8 * X.prod(2))
    return X, torch.bernoulli(logits.sigmoid()).long()


(X, y), (X_test, y_test) = simulate(40), simulate(40)


# %%
# Training with Adam
# ------------------
# The module returns each sequence's log-likelihood, and its gradient reaches the encoder.
def train(encoder, n_features):
    hmm = ConditionalHMM(2, n_classes=2, n_features=n_features, transition_features=None)
    optimiser = torch.optim.Adam([*encoder.parameters(), *hmm.parameters()], lr=0.05)
    for _ in range(100):
        optimiser.zero_grad()
        loss = -hmm(encoder(X), y).sum() / y.numel()
        loss.backward()
        optimiser.step()
    is_right = hmm.predict(encoder(X_test), y_test) == y_test
    return hmm, is_right.float().mean()


encoder = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.SiLU())
hmm, accuracy = train(encoder, 16)
_, linear_accuracy = train(torch.nn.Identity(), 2)
print(f"One step ahead: {accuracy:.0%} right with the encoder, {linear_accuracy:.0%} without")

# %%
# Each state's rule
# -----------------
# As an estimator, the trained model has all the usual methods, on the encoder's features.
axis = torch.linspace(-2, 2, 80)
with torch.no_grad():
    features = encoder(torch.cartesian_prod(axis, axis).reshape(80, 80, 2))
proba = hmm.to_estimator().emission_proba(features)[..., 1]

figure, axes = plt.subplots(1, 2, figsize=(8, 3.5), layout="constrained")
for state, ax in enumerate(axes):
    image = ax.pcolormesh(axis, axis, proba[..., state].T, vmin=0, vmax=1, cmap="RdBu_r")
    ax.set(title=f"State {state}", xlabel="first input", ylabel="second input", aspect=1)
figure.colorbar(image, ax=axes, label="P(label 1)")
plt.show()
