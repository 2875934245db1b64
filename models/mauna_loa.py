"""Forecast CO2 at Mauna Loa for ten held-out years, by type-II ML and by full Bayes."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bayesgp as bg

FIRST_HELD_OUT = 1992


def build() -> bg.GP:
    """The kernel of Rasmussen and Williams (2006, section 5.4.3), on time in years.

    The priors on the length scales say which term is which; the terms could otherwise trade places.
    """

    def about(years: float) -> bg.Prior:
        return bg.Prior("LogNormal", mu=np.log(years), sigma=0.7)

    trend = bg.ExpQuad(lengthscale=about(50), name="trend")
    season = bg.Periodic(period=1.0, name="season") * bg.ExpQuad(lengthscale=about(100), name="drift")
    medium = bg.RatQuad(lengthscale=about(1.5), name="medium")
    short = bg.ExpQuad(lengthscale=about(0.1), name="short")
    return bg.GP(trend + season + medium + short)


def score(fit: bg.Fit, test: pd.DataFrame) -> dict[str, float]:
    forecast, actual = fit.predict(test["year"]), test["co2"].to_numpy()
    return {
        "held-out RMSE (ppm)": float(np.sqrt(np.mean((forecast.f_mean.values - actual) ** 2))),
        "held-out log density": float(fit.log_density(test["year"], actual).mean()),
        "held-out 95% coverage": float(((forecast.y_lower < actual) & (actual < forecast.y_upper)).mean()),
    }


def draw_forecast(fits: dict[str, bg.Fit], train: pd.DataFrame, test: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 4.5))
    ax = figure.subplots()
    years = np.arange(FIRST_HELD_OUT, 2012, 1 / 24)
    (first, point), (second, posterior) = ((k, fit.predict(years, draws=1000)) for k, fit in fits.items())
    ax.fill_between(years, posterior.y_lower, posterior.y_upper, alpha=0.3, lw=0, label=f"{second}, 95%")
    ax.plot(years, point.y_lower, color="C1", lw=0.8, label=f"{first}, 95%")
    ax.plot(years, point.y_upper, color="C1", lw=0.8)
    ax.plot(train["year"], train["co2"], ".", color="0.5", ms=3, label="training data")
    ax.plot(test["year"], test["co2"], ".", color="k", ms=3, label="held out")
    ax.set(xlim=(1980, 2012), ylim=(330, None), xlabel="year", ylabel="CO₂ (ppm)", title="Mauna Loa")
    ax.legend(loc="upper left")
    return figure


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import common

    options = common.parser(__doc__, "mauna_loa", "nuts").parse_args()
    table = bg.datasets.mauna_loa()
    train, test = table[table["year"] < FIRST_HELD_OUT], table[table["year"] >= FIRST_HELD_OUT]
    gp = build()
    point = gp.find_MAP(train["year"], train["co2"], priors=False, starts=24, progressbar=True)
    print(point, end="\n\n", flush=True)
    posterior = common.fit(gp, train["year"], train["co2"], options)

    fits = {"type-II ML": point, f"{posterior.method}": posterior}
    sides = {label: {**fit.posterior.median(), **score(fit, test)} for label, fit in fits.items()}
    print(f"Estimates, posterior medians, and scores on {FIRST_HELD_OUT} to 2001")
    print(
        pd.DataFrame({k: {n: float(v) for n, v in side.items()} for k, side in sides.items()}).to_string(
            float_format="{:.4g}".format
        )
    )
    common.write(posterior, draw_forecast(fits, train, test), options.out, "forecast.png")


if __name__ == "__main__":
    main()
