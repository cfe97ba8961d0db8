"""Open up a fitted model: what matters, how, and why it made one prediction."""

import matplotlib.pyplot as plt
import numpy as np

from stagewise import GradientBoostingRegressor, plot

random = np.random.default_rng(0)
n_flats, premiums = 1500, {"centre": 300, "harbour": 150, "hills": 0, "suburbs": -150}
flats = {
    "area": random.uniform(25, 140, n_flats).round(),
    "age": random.integers(0, 100, n_flats),
    "district": random.choice(list(premiums), n_flats),
    "door number": random.integers(1, 200, n_flats),
}
rent = 120 * np.sqrt(flats["area"]) + (flats["age"] - 55) ** 2 / 8 + random.normal(0, 60, n_flats)
rent += [premiums[district] for district in flats["district"]]

stumps = GradientBoostingRegressor(n_estimators=400, learning_rate=0.2, max_depth=1)
stumps.fit(flats, rent)
model = GradientBoostingRegressor(n_estimators=100, learning_rate=0.1, max_depth=2).fit(flats, rent)
flat = {"area": 48, "age": 3, "district": "centre", "door number": 12}

axes = plot.panels(6, per_row=2, size=(6.4, 3.0))
plot.shape_functions(stumps, flats, ["area", "age", "district"], ax=axes[:3])
plot.importances(model, ax=axes[3])
plot.contributions(model, flat, ax=axes[4])
plot.tree(model, 0, ax=axes[5])
print(f"The predicted rent is {model.predict(flat)[0]:.0f}.")
plt.show()
