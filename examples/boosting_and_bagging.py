"""Boosting removes the bias of small trees, and bagging the variance of large ones."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.ensemble import RandomForestRegressor

from stagewise import GradientBoostingRegressor, plot

random = np.random.default_rng(0)
X = np.linspace(0, 10, 150)[:, None]
truth = 2 * np.sin(X[:, 0])
samples = truth + random.normal(0, 0.7, (12, len(X)))  # twelve training sets


def boosted(y):
    model = GradientBoostingRegressor(
        n_estimators=200, learning_rate=0.2, max_depth=2, min_samples_leaf=1
    )
    return list(model.fit(X, y).staged_predict(X))


def bagged(y):
    forest = RandomForestRegressor(200, random_state=0).fit(X, y)
    totals = np.cumsum([tree.predict(X) for tree in forest], axis=0)
    return totals / np.arange(1, 201)[:, None]


bias, variance = {}, {}
for ax, method in zip(
    plot.panels(2, size=(5.0, 3.4), sharex=True, sharey=True), [boosted, bagged], strict=True
):
    name, fits = method.__name__, np.array([method(y) for y in samples])  # set, trees, row
    variance[name] = fits.var(axis=0, ddof=1).mean(axis=1)
    error = np.mean((fits - truth) ** 2, axis=(0, 2))
    bias[name] = error - variance[name]
    trees = np.arange(1, len(error) + 1)
    ax.semilogx(trees, bias[name], label="squared bias")
    ax.semilogx(trees, variance[name], label="variance")
    ax.semilogx(trees, error, "k--", label="their sum")
    ax.set(title=f"{name.capitalize()} trees", xlabel="trees", ylim=(-0.03, 1))
    print(f"{name:7}  error {error[0]:.2f} at first, {error.min():.2f} at best, ", end="")
    print(f"{error[-1]:.2f} at last")
ax.legend(frameon=False)
plt.show()
