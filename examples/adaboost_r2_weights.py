"""AdaBoost.R2 draws most where its trees miss most, and each loss does so in its own way."""

import matplotlib.pyplot as plt
import numpy as np

from stagewise import AdaBoostRegressor, plot

x = np.linspace(-10, 10, 500)
X, y = x[:, None], 10 * (np.sin(x) + np.cos(4 * x)) + x / 5

scores, draws, correlations = {}, {}, {}
axes = plot.panels(6, size=(4.0, 2.7), sharex=True, sharey="row")
for loss, above, below in zip(["linear", "square", "exponential"], axes, axes[3:], strict=False):
    model = AdaBoostRegressor(n_estimators=30, max_depth=5, loss=loss, random_state=0).fit(X, y)
    counts = np.array(list(model.staged_resampling_counts(X, y)))
    misses = np.array([np.abs(tree.predict(X) - y) for tree in model.estimators_])
    scores[loss], draws[loss] = model.score(X, y), counts[-5:].mean(axis=0)
    # Are the rows that the earlier trees missed the ones that the last five rounds draw?
    correlations[loss] = np.corrcoef(misses[:-5].mean(axis=0), draws[loss])[0, 1]

    plot.row_weights(model, X, y, ax=above).set(title=f"{loss} loss", xlabel="")
    below.fill_between(x, draws[loss], step="mid", color="#d55e00", linewidth=0)
    below.set(xlabel="x", xticks=range(-10, 11, 5), ylabel="draws per round, last 5 rounds")
    above.label_outer()
    below.label_outer()
    print(f"{loss:11}  R² {scores[loss]:.2f}, draws against misses {correlations[loss]:.2f}")
plt.show()
