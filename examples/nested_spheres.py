"""One stump is hardly better than a coin. Four hundred are good, and better with real leaves."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_hastie_10_2

from stagewise import AdaBoostClassifier, plot

X, y = make_hastie_10_2(12_000, random_state=0)  # ten normal columns; is the row far from 0?
X, y, X_test, y_test = X[:2000], y[:2000], X[2000:], y[2000:]

left, right = plot.panels(2, size=(5.0, 3.4))
errors = {}
for algorithm in "discrete", "real", "gentle":
    model = AdaBoostClassifier(n_estimators=400, algorithm=algorithm).fit(X, y)
    errors[algorithm] = [np.mean(labels != y_test) for labels in model.staged_predict(X_test)]
    left.plot(range(1, 401), errors[algorithm], label=algorithm)
    if algorithm == "discrete":
        plot.errors_and_says(model, ax=right).set_title("The discrete stumps, one by one")
    print(
        f"{algorithm:8}  {errors[algorithm][0]:.1%} at first, {errors[algorithm][-1]:.1%} at last"
    )
left.set(title="Test error", xlabel="round", ylim=(0, 0.5))
left.legend(frameon=False)
plt.show()
