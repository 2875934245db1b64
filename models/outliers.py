"""A sensor with glitches, simulated: Student t noise beside Gaussian noise."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bayesgp as bg


def build() -> bg.GP:
    return bg.GP(bg.Matern52(), likelihood="student_t")


def simulate(rng: np.random.Generator) -> pd.DataFrame:
    hour = np.sort(rng.uniform(0, 24, 100))
    glitch = (rng.random(100) < 0.06) * rng.normal(0, 5, 100)
    return pd.DataFrame({"hour": hour, "level": np.sin(hour / 2) + rng.normal(0, 0.1, 100) + glitch})


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import common

    options = common.parser(__doc__, "outliers").parse_args()
    table = simulate(np.random.default_rng(0))
    X, y = table[["hour"]], table["level"]
    fit = common.fit(build(), X, y, options)
    fits = {"Student t": fit, "Gaussian": common.fit(bg.GP(bg.Matern52()), X, y, options)}
    print(bg.compare(fits, evidence=False)[["elpd_loo", "elpd_diff", "diff_se"]])

    figure = Figure(figsize=(11, 4), layout="constrained")
    bg.plot.bands(fits, figure.subplots(1, 2))
    common.write(fit, figure, options.out)


if __name__ == "__main__":
    main()
