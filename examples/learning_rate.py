"""Large steps overfit early. Small steps need more rounds and end lower. Stopping finds the low."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_friedman1

from stagewise import GradientBoostingRegressor, plot

X, y = make_friedman1(4000, noise=2.0, random_state=0)
X, y, X_test, y_test = X[:1000], y[:1000], X[1000:], y[1000:]
common = {"n_estimators": 1000, "max_leaf_nodes": 6, "min_samples_leaf": 5, "random_state": 0}

left, right = plot.panels(2, size=(5.0, 3.6))
errors = {}
for rate, subsample in (1.0, 1.0), (0.3, 1.0), (0.03, 1.0), (0.03, 0.3):
    model = GradientBoostingRegressor(learning_rate=rate, subsample=subsample, **common).fit(X, y)
    curve = np.array([np.mean((fit - y_test) ** 2) for fit in model.staged_predict(X_test)])
    errors[rate, subsample] = curve
    name = f"rate {rate}" + (f", subsample {subsample}" if subsample < 1 else "")
    left.semilogx(range(1, 1001), curve, label=name)
    print(f"{name:25} lowest error {curve.min():.2f} in round {curve.argmin() + 1}")
left.set(title="Squared error on test rows", xlabel="round", ylim=(4, 16))
left.legend(frameon=True, edgecolor="none", fontsize=9, loc="upper right")

stopped = GradientBoostingRegressor(
    learning_rate=0.3, early_stopping=True, validation_fraction=0.2, n_iter_no_change=100, **common
).fit(X, y)
plot.learning_curves(stopped, ax=right).set_title("Early stopping at rate 0.3")
print(f"Early stopping kept {stopped.n_estimators_} rounds.")
plt.show()
