"""A few wild targets drag squared error after them. Huber and absolute error hardly notice."""

import matplotlib.pyplot as plt
import numpy as np

from stagewise import GradientBoostingRegressor, plot

random = np.random.default_rng(0)
X = np.sort(random.uniform(0, 10, (500, 1)), axis=0)
truth = np.sin(X[:, 0])
clean = truth + random.normal(0, 0.2, len(X))
chance, wild = random.random(len(X)), random.normal(0, 8, len(X))
fractions = [0, 0.02, 0.04, 0.06, 0.08]

left, middle, right = plot.panels(3)
plot.residual_losses(ax=left)
gaps = {}
for loss in "squared_error", "absolute_error", "huber":
    gaps[loss] = []
    for fraction in fractions:
        y = clean + wild * (chance < fraction)
        model = GradientBoostingRegressor(
            loss, n_estimators=60, learning_rate=0.1, max_depth=2, min_samples_leaf=10
        )
        fit = model.fit(X, y).predict(X)
        gaps[loss].append(np.sqrt(np.mean((fit - truth) ** 2)))
    middle.plot(X, fit)
    right.plot(fractions, gaps[loss], "o-", label=loss)
    print(f"{loss:14}  gap", *(f"{gap:.2f}" for gap in gaps[loss]))
middle.scatter(X, y, s=5, color="grey", linewidths=0)
middle.set(title="The fits with 8% outliers", xlabel="x", ylim=(-4, 4))
right.set(title="Distance from the true curve", xlabel="share of outliers", ylim=(0, None))
right.legend(frameon=False)
plt.show()
