"""Split a long, irregular series into a slow trend and an oscillation, exactly and in linear time."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bayesgp as bg


def build() -> bg.GP:
    """Both terms have a state-space form, so the automatic solver is exact on any number of rows."""
    return bg.GP(bg.Matern32(name="trend") + bg.SHO(name="cycle"))


def simulate(rows: int, seed: int) -> pd.DataFrame:
    """About ten rows a day: a trend with length scale 100, an oscillation of period 7, and noise of sd 0.3."""
    rng = np.random.default_rng(seed)
    time = np.sort(rng.uniform(0, rows / 10, rows))
    truth = build().kernel.replace(
        trend_lengthscale=100.0, trend_variance=1.0, cycle_period=7.0, cycle_quality=10.0, cycle_variance=0.25
    )
    # Given only one row far away, the function has its prior distribution.
    prior = bg.GP(truth, mean=0.0, noise_sd=1.0, solver=bg.StateSpace()).condition([-1e6], [0.0])
    signal = prior.draw(time, random_seed=rng)[0]
    return pd.DataFrame({"time": time, "value": signal + 0.3 * rng.standard_normal(rows)})


def draw_components(fit: bg.Fit, shown: pd.DataFrame) -> Figure:
    """`shown` holds the times and the values of the stretch to draw."""
    figure, (time, value) = Figure(figsize=(9, 6)), shown.to_numpy().T
    grid, axes = np.linspace(time.min(), time.max(), 1500), figure.subplots(3, sharex=True)
    axes[0].plot(time, value, ".", color="0.6", ms=2)
    for ax, component in zip(axes, (None, "trend", "cycle"), strict=True):
        found = fit.predict(grid, component=component, draws=100)
        ax.fill_between(grid, found.f_lower, found.f_upper, alpha=0.3, lw=0)
        ax.plot(grid, found.f_mean, lw=1)
        ax.set_ylabel(component or "function, 95%")
    axes[-1].set_xlabel("time")
    return figure


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import common

    parser = common.parser(__doc__, "long_series")
    parser.add_argument("--rows", type=int, default=20_000, help="how many to simulate; default: 20,000")
    parser.add_argument("--data", type=Path, help="a CSV file of time, value and, optionally, its error")
    options = parser.parse_args()
    table = pd.read_csv(options.data) if options.data else simulate(options.rows, options.seed)
    yerr = table.iloc[:, 2] if table.shape[1] > 2 else None
    fit = common.fit(build(), table.iloc[:, 0], table.iloc[:, 1], options, yerr=yerr)
    first = pd.DataFrame(np.hstack([fit.data.X, fit.data.y])).nsmallest(1500, 0)
    common.write(fit, draw_components(fit, first), options.out)


if __name__ == "__main__":
    main()
