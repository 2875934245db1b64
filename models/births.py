"""Daily births, split into trend, season, weekday and holidays.

--csv takes a table with the columns date and births, such as that of the USA from 1969 to 1988. Without it,
two years are simulated.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayesgp as bg

FIXED_DAYS = {
    (1, 1): "New Year's Day", (1, 2): "2 January", (2, 14): "Valentine's Day", (2, 29): "leap day", (4, 1): "1 April",
    (7, 4): "Independence Day", (10, 31): "Halloween", (12, 24): "Christmas Eve", (12, 25): "Christmas Day",
    (12, 26): "26 December",
}  # fmt: skip
HARMONICS = 4  # Of the year.


def holidays(dates: pd.DatetimeIndex) -> pd.Categorical:
    names = np.array([FIXED_DAYS.get((date.month, date.day), "none") for date in dates], dtype=object)
    monday, thursday = dates.day_of_week == 0, dates.day_of_week == 3
    names[monday & (dates.month == 5) & (dates.day > 24)] = "Memorial Day"
    names[monday & (dates.month == 9) & (dates.day < 8)] = "Labor Day"
    names[thursday & (dates.month == 11) & (dates.day > 21) & (dates.day < 29)] = "Thanksgiving"
    return pd.Categorical(names, ["none", *sorted(set(names) - {"none"})])


def build() -> bg.GP:
    """A week is seven whole days, so its pattern has an exact state, and may drift. The year is a few harmonics."""
    year = sum(bg.Cosine(period=365.25 / k, sd=0.02, columns="date") for k in range(1, HARMONICS + 1))
    week = bg.Periodic(period=7, lengthscale=0.5, columns="date") * bg.Matern12(columns="date")
    # Without priors on their length scales, in days, the trend and the short-term departures can swap roles.
    kernel = (
        bg.Matern32(bg.Around(1500, factor=3), columns="date", name="trend")
        + bg.Matern12(bg.Around(2, factor=3), columns="date", name="days")
        + year.named("season")
        + week.named("weekday")
    )
    return bg.GP(kernel, mean=["holiday"], transform="log")


def simulate(rng: np.random.Generator) -> pd.Series:
    dates = pd.date_range("1987-01-01", "1988-12-31")
    level = (
        0.04 * np.sin(2 * np.pi * dates.day_of_year / 365.25)
        - 0.2 * (dates.day_of_week > 4)
        - 0.15 * (holidays(dates) != "none")
    )
    return pd.Series(10_000 * np.exp(rng.normal(level, 0.02)), dates, name="births")


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import common

    parser = common.parser(__doc__, "births")
    parser.add_argument("--csv", type=Path)
    options = parser.parse_args()
    if options.csv:
        births = pd.read_csv(options.csv, parse_dates=["date"], index_col="date")["births"]
    else:
        births = simulate(np.random.default_rng(0))
    X = pd.DataFrame({"date": births.index, "holiday": holidays(births.index)}, births.index)
    fit = common.fit(build(), X, births, options)
    print("Percent more births than on other days:")
    print((100 * np.expm1(fit.coefficients(draws=100)[["mean", "lower", "upper"]])).round(1))

    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 7), layout="constrained")
    for ax, (name, days) in zip(
        figure.subplots(3), {"trend": len(X) - 1, "season": 365, "weekday": 14}.items(), strict=True
    ):
        limits = X["date"].max() - pd.Timedelta(days=days), X["date"].max()
        bg.plot.components(fit, ax, names=[name], at={"holiday": "none"}, limits=limits, centered=True)
    common.write(fit, figure, options.out)


if __name__ == "__main__":
    main()
