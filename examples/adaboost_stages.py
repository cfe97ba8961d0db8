"""AdaBoost adds stumps one by one. The error falls, and the weight gathers at the boundary."""

import matplotlib.pyplot as plt
import numpy as np

from stagewise import AdaBoostClassifier, plot

X = np.random.default_rng(1).uniform(-1, 1, (300, 2))
distance = np.hypot(*X.T) - 0.72  # from the true boundary, a circle
y = np.where(distance < 0, "inside", "outside")

model = AdaBoostClassifier(n_estimators=150).fit(X, y)
errors = 1 - np.array(list(model.staged_score(X, y)))
weights = np.array(list(model.staged_sample_weights(X, y)))
weight_near_boundary = weights[:, np.abs(distance) < 0.1].sum(axis=1)

*maps, curves = plot.panels(6, size=(3.6, 3.3))
for ax, number in zip(maps, [1, 3, 5, 30, 150], strict=True):
    plot.row_weights(model, X, y, number, ax=ax)
    ax.set(title=f"Round {number}: {errors[number - 1]:.1%} wrong", xlabel="", ylabel="")
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.get_legend().set_visible(number == 1)
rounds = np.arange(1, 151)
curves.plot(rounds, weight_near_boundary, color="#009e73", label="weight near the circle")
curves.plot(rounds, errors, color="black", label="training error")
curves.set(title="Round by round", xlabel="round", ylim=(0, 1))
curves.legend(frameon=False, loc="upper left")

print(f"Training error: {errors[0]:.1%} with one stump, {errors[-1]:.1%} with 150.")
print(f"Weight near the circle: {weight_near_boundary[0]:.0%} at first, ", end="")
print(f"{weight_near_boundary[-1]:.0%} at last.")
plt.show()
