"""A metal in the soil of a flood plain, simulated: what raises it, and is one field's mean above a limit?"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesgp as bg


def build() -> bg.GP:
    return bg.GP(
        bg.Matern32(columns=["east", "north"], isotropic=True), mean=["distance", "soil"], transform="log"
    )


def plain(east: np.ndarray, north: np.ndarray) -> pd.DataFrame:
    """The covariates, which are known everywhere: the distance to the river in km, and the soil."""
    distance = np.abs(north - 1000 - 400 * np.sin(east / 600)) / 1000
    table = pd.DataFrame(
        {
            "east": east,
            "north": north,
            "distance": distance,
            "soil": np.where(east + north < 2600, "clay", "sand"),
        }
    )
    return table[table["distance"] < 0.7]


def simulate(rng: np.random.Generator) -> pd.DataFrame:
    table = plain(rng.uniform(0, 3000, 220), rng.uniform(0, 2000, 220))
    field = 0.3 * np.sin(table["east"] / 250) * np.cos(table["north"] / 300)
    level = 6.5 - 2 * table["distance"] - 0.4 * (table["soil"] == "sand") + field
    return table.assign(zinc=np.exp(rng.normal(level, 0.15)))


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import common

    options = common.parser(__doc__, "kriging").parse_args()
    table = simulate(np.random.default_rng(0))
    fit = common.fit(build(), table.drop(columns="zinc"), table["zinc"], options)
    print(fit.coefficients(), end="\n\n")

    grid = plain(*(axis.ravel() for axis in np.mgrid[0:3000:40.0, 0:2000:40.0]))
    field = grid["east"].between(400, 800) & grid["north"].between(900, 1300)
    print(fit.average(grid, {"the field": field}), end="\n\n")
    print(fit.cross_validate(groups=5))
    common.write(fit, bg.plot.fit(fit, grid=grid)[0].figure, options.out)


if __name__ == "__main__":
    main()
