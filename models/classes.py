"""Two classes in a plane, simulated: a map of the probability, and whether it is calibrated."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bayesgp as bg


def build() -> bg.GP:
    return bg.GP(bg.Matern52(), likelihood="bernoulli")


def simulate(rng: np.random.Generator) -> pd.DataFrame:
    east, north = rng.uniform(-3, 3, (2, 200))
    log_odds = 3 * (north - np.sin(1.5 * east))
    return pd.DataFrame({"east": east, "north": north, "wet": rng.logistic(size=200) < log_odds})


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import common

    options = common.parser(__doc__, "classes").parse_args()
    table = simulate(np.random.default_rng(0))
    fit = common.fit(build(), table[["east", "north"]], table["wet"], options)
    right = (fit.loo_predictive()["mean"].values > 0.5) == table["wet"]
    print(f"Left out in turn, {right.mean():.0%} of the rows are classed rightly.")

    figure = Figure(figsize=(13, 4), layout="constrained")
    axes = figure.subplots(1, 3)
    bg.plot.fit(fit, axes[:2])
    bg.plot.reliability(fit, axes[2])
    common.write(fit, figure, options.out)


if __name__ == "__main__":
    main()
