"""AdaBoost's row weights are the pseudo-residuals of the exponential loss, without their sign."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons

from stagewise import AdaBoostClassifier, plot

X, labels = make_moons(300, noise=0.3, random_state=0)
y = 2 * labels - 1

model = AdaBoostClassifier(n_estimators=31).fit(X, y)
f = list(model.staged_decision_function(X))[29]  # the model after round 30

# The weights for round 31, by AdaBoost's own rule: raise those of the rows that a stump got wrong.
weights = np.ones(len(y))
for stump, alpha in zip(model.estimators_[:30], model.estimator_weights_, strict=False):
    weights *= np.exp(alpha * (stump.predict(X) != y))
weights /= weights.sum()

# Minus the slope of the loss at each row, measured by nudging the row's score.
nudge = 1e-6
residuals = (np.exp(-y * (f - nudge)) - np.exp(-y * (f + nudge))) / (2 * nudge)
sizes = np.abs(residuals) / np.abs(residuals).sum()

left, right = plot.panels(2, size=(5.0, 3.6))
plot.row_weights(model, X, y, 31, ax=left).set_title("The weights of round 31")
right.loglog(sizes, weights, "o", alpha=0.6)
right.set(title="The same numbers", xlabel="size of pseudo-residual, as a share", ylabel="weight")
print(f"The largest relative difference is {np.abs(weights / sizes - 1).max():.0e}.")
plt.show()
