"""Small trees fitted to residuals turn a rough staircase into the true curve."""

import matplotlib.pyplot as plt
import numpy as np

from stagewise import GradientBoostingRegressor, plot

random = np.random.default_rng(0)
X = np.sort(random.uniform(0, 10, (250, 1)), axis=0)
truth = np.sin(X[:, 0]) + X[:, 0] / 5
y = truth + random.normal(0, 0.25, len(X))

model = GradientBoostingRegressor(
    n_estimators=20, learning_rate=0.4, max_depth=2, min_samples_leaf=8
).fit(X, y)
gaps = [np.sqrt(np.mean((fit - truth) ** 2)) for fit in model.staged_predict(X)]

axes = plot.panels(8, per_row=4, size=(3.0, 2.7), sharex=True, sharey="row")
for above, below, number in zip(axes[:4], axes[4:], [1, 2, 5, 20], strict=True):
    plot.residuals(model, X, y, number, ax=above).label_outer()
    plot.staged_fit(model, X, y, number, ax=below).label_outer()
    below.plot(X, truth, "k--", linewidth=1)
    print(f"After round {number:2} the fit is {gaps[number - 1]:.2f} from the true curve.")
plt.show()
