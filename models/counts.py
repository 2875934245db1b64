"""Weekly cases in a growing population, simulated: is the rate above an alarm level of 2 in 10,000?"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bayesgp as bg


def build() -> bg.GP:
    return bg.GP(bg.Matern52(), likelihood="negative_binomial")


def simulate(rng: np.random.Generator) -> pd.DataFrame:
    week = np.arange(120.0)
    people = 20_000 + 200 * week
    rate = 1e-4 * np.exp(np.sin(week / 14))
    return pd.DataFrame(
        {"week": week, "people": people, "cases": rng.poisson(people * rate * rng.gamma(8, 1 / 8, 120))}
    )


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import common

    options = common.parser(__doc__, "counts").parse_args()
    table = simulate(np.random.default_rng(0))
    fit = common.fit(build(), table[["week"]], table["cases"], options, exposure=table["people"])
    print(fit.predict([100, 119], threshold=2e-4)[["f_mean", "f_above"]].to_dataframe())

    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    bg.plot.fit(fit, left)
    bg.plot.calibration(fit, right)
    common.write(fit, figure, options.out)


if __name__ == "__main__":
    main()
