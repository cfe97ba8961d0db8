"""A motor tariff: from a file of policy years to a constrained, validated, saved model.

    python examples/insurance.py [policies.csv] [frequency.model]

Without a file it makes one up. A real one needs the columns that `write_policies` writes.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GroupShuffleSplit

import stagewise

FACTORS = ["driver_age", "bonus_malus", "vehicle_power", "fuel", "postcode"]


def write_policies(path, n_customers=15_000):
    """Up to three years for each customer, with gaps and a few cancelled policies."""
    rng = np.random.default_rng(0)
    customers = pd.DataFrame(
        {
            "customer": [f"C{number:05}" for number in range(n_customers)],
            "driver_age": rng.integers(18, 85, n_customers),
            "bonus_malus": 50 + rng.geometric(0.05, n_customers),
            "vehicle_power": rng.gamma(9, 9, n_customers).round(),
            "fuel": rng.choice(["petrol", "diesel", "electric"], n_customers),
            "district": rng.integers(120, size=n_customers),
        }
    )
    years = customers.loc[customers.index.repeat(rng.integers(1, 4, n_customers))]
    district = years.pop("district")
    risk = np.exp(-(years.driver_age - 18) / 8) + years.bonus_malus / 60 + years.vehicle_power / 200
    risk += rng.normal(0, 0.2, 120)[district] + 0.1 * (years.fuel == "diesel")
    exposure = rng.uniform(-0.02, 1.6, len(years)).clip(0, 1).round(2)
    years.assign(
        postcode="P" + district.astype(str),
        vehicle_power=years.vehicle_power.mask(rng.random(len(years)) < 0.04),
        exposure=exposure,
        claims=rng.poisson(exposure * np.exp(risk - 3.7)),
    ).to_csv(path, index=False)


def build_tariff(policies_path, model_path):
    policies = pd.read_csv(policies_path, dtype={"postcode": str}).query("exposure > 0")
    # One customer's years resemble each other, so they stay on one side of every split.
    splitter = GroupShuffleSplit(1, test_size=0.25, random_state=0)
    train, test = (
        policies.iloc[rows] for rows in next(splitter.split(policies, groups=policies.customer))
    )

    model = stagewise.GradientBoostingRegressor(
        loss="poisson",
        monotonic_cst={"bonus_malus": 1, "vehicle_power": 1},
        interaction_cst=[["driver_age", "vehicle_power"], ["bonus_malus"], ["fuel"], ["postcode"]],
        random_state=0,
    )
    model.fit(train[FACTORS], train.claims, offset=np.log(train.exposure), groups=train.customer)
    model.save(model_path)

    tariff = stagewise.load(model_path)
    test = test.assign(expected=tariff.predict(test, offset=np.log(test.exposure)))
    flat = test.exposure * train.claims.sum() / train.exposure.sum()
    for name, expected in ("one flat rate", flat), ("the tariff", test.expected):
        print(f"Test deviance of {name}: {mean_poisson_deviance(test.claims, expected):.4f}")

    fifth = pd.qcut(test.expected / test.exposure, 5, labels=False, duplicates="drop") + 1
    print("\nClaims by fifth of predicted risk")
    print(test.groupby(fifth.rename("fifth"))[["exposure", "claims", "expected"]].sum().round())

    quotes = test.iloc[[0] * 5].assign(bonus_malus=[50, 65, 80, 100, 130], exposure=1.0)
    quotes["claims_a_year"] = tariff.predict(quotes, offset=np.log(quotes.exposure))
    print("\nOne driver, at each bonus-malus level")
    print(quotes[["bonus_malus", "claims_a_year"]].round(3).to_string(index=False))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        defaults = [Path(folder) / "policies.csv", Path(folder) / "frequency.model"]
        if len(sys.argv) == 1:
            write_policies(defaults[0])
        build_tariff(*sys.argv[1:], *defaults[len(sys.argv) - 1 :])
