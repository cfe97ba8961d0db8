"""Trees of depth d can add up to a function of d columns at once, and no more than that."""

import matplotlib.pyplot as plt
import numpy as np

from stagewise import GradientBoostingRegressor, plot

X = np.random.default_rng(0).uniform(-1, 1, (4000, 3))
signs = np.where(X > 0, 1.0, -1.0)
a, b, c = signs.T
targets = {
    "a + b + c": a + b + c,
    "a + 2ab": a + 2 * a * b,
    "a + ab + 2abc": a + a * b + 2 * a * b * c,
}

scores = {}
for ax, (name, y) in zip(plot.panels(3, sharey=True), targets.items(), strict=True):
    for depth in 1, 2, 3:
        model = GradientBoostingRegressor(n_estimators=60, learning_rate=0.2, max_depth=depth)
        model.fit(X[:2000], y[:2000])
        unexplained = [np.var(y[2000:] - fit) / y.var() for fit in model.staged_predict(X[2000:])]
        scores[name, depth] = 1 - unexplained[-1]
        ax.plot(range(1, 61), unexplained, label=f"depth {depth}", linewidth=4.5 - depth)
    ax.set(title=f"y = {name}", xlabel="round", ylabel="share of test variance left")
    ax.label_outer()
    print(f"{name:13}  R² by depth", *(f"{scores[name, depth]:.2f}" for depth in (1, 2, 3)))
plt.gcf().axes[0].legend(frameon=False)
plt.show()
