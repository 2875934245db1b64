"""A regression on many columns that ranks them by relevance: on Friedman's function, or on your own table."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bayesgp as bg


def build() -> bg.GP:
    """One length scale for each column, so that the function can be flat along those that do not matter."""
    return bg.GP(bg.Matern52())


def friedman(rows: int = 150, seed: int = 0) -> pd.DataFrame:
    """Friedman's first test function. Of ten columns, only x1 to x5 matter."""
    rng = np.random.default_rng(seed)
    x = rng.random((10, rows))
    y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    return pd.DataFrame({f"x{k + 1}": x[k] for k in range(10)} | {"y": y + rng.standard_normal(rows)})


def rank(fit: bg.Fit, X: pd.DataFrame) -> pd.DataFrame:
    """Columns by `effect`: the root mean square slope over the rows, times the column's sd, in units of y.

    A length scale alone measures curvature as much as relevance: a strong linear effect has a long one.
    """
    rows = X.sample(min(len(X), 200), random_state=0)
    slopes = [fit.predict(rows, derivative=k, draws=100).f_mean.values for k in range(X.shape[1])]
    spread = fit.data.X.std(axis=0)
    table = {
        "effect": np.sqrt(np.mean(np.square(slopes), axis=1)) * spread,
        "lengthscale / sd": fit.posterior["lengthscale"].median(("chain", "draw")).values / spread,
    }
    return pd.DataFrame(table, index=fit.data.inputs.names).sort_values("effect", ascending=False)


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import common

    parser = common.parser(__doc__, "relevance")
    parser.add_argument("--csv", type=Path, help="a table of numbers whose last column is y")
    options = parser.parse_args()
    table = friedman() if options.csv is None else pd.read_csv(options.csv)
    X = table.iloc[:, :-1]
    fit = common.fit(build(), X, table.iloc[:, -1], options)
    ranking = rank(fit, X)
    print(ranking.to_string(float_format="{:.3g}".format))

    figure = Figure(figsize=(12, 1 + 0.7 * len(ranking)), layout="constrained")
    bg.plot.fit(fit, figure.subplots(), columns=list(ranking.index))
    common.write(fit, figure, options.out)


if __name__ == "__main__":
    main()
