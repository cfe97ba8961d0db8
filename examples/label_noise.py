"""Wrong labels pull harder under the exponential loss than under log loss, and do more harm."""

import matplotlib.pyplot as plt
import numpy as np

from stagewise import GradientBoostingClassifier, plot

random = np.random.default_rng(0)
X, X_test = random.normal(size=(2000, 5)), random.normal(size=(10_000, 5))
y, y_test = np.sign(X.sum(axis=1)), np.sign(X_test.sum(axis=1))
fractions, chance = [0, 0.025, 0.05, 0.1, 0.15], random.random(len(y))
pulls = {  # the size of a row's pseudo-residual, given its label times its score
    "exponential": lambda margin: np.exp(-margin),
    "log_loss": lambda margin: 1 / (1 + np.exp(margin)),
}

left, middle, right = plot.panels(3)
plot.margin_losses(ax=left)
errors, pull_of_flipped = {}, {}
for loss, pull in pulls.items():
    errors[loss], pull_of_flipped[loss] = [], []
    for fraction in fractions:
        flipped = chance < fraction
        noisy = np.where(flipped, -y, y)
        model = GradientBoostingClassifier(loss, n_estimators=300, learning_rate=0.3, max_depth=1)
        sizes = pull(noisy * model.fit(X, noisy).decision_function(X))
        errors[loss].append(1 - model.score(X_test, y_test))
        pull_of_flipped[loss].append(sizes[flipped].sum() / sizes.sum())
    middle.plot(fractions, pull_of_flipped[loss], "o-", label=loss)
    right.plot(fractions, errors[loss], "o-", label=loss)
    print(f"{loss:11}  test error", *(f"{error:.1%}" for error in errors[loss]))
middle.plot(fractions, fractions, "k--", linewidth=1, label="an even share")
middle.set(title="The flipped rows' share of the pull", xlabel="share of labels flipped")
right.set(title="Error on clean test rows", xlabel="share of labels flipped")
middle.legend(frameon=False, loc="center right", bbox_to_anchor=(1, 0.58))
right.legend(frameon=False)
plt.show()
