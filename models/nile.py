"""When did the flow of the Nile change? A level before, a level after, and a changepoint between them."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import bayesgp as bg


def build() -> bg.GP:
    """On time in years. The change takes about a year, which is as sharp as yearly data can tell."""
    return bg.GP(bg.Changepoint(bg.Constant(name="before"), bg.Constant(name="after"), width=0.5))


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import common

    options = common.parser(__doc__, "nile").parse_args()
    table = bg.datasets.nile()
    fit = common.fit(build(), table["year"], table["volume"], options)
    low, middle, high = fit.posterior["location"].quantile([0.025, 0.5, 0.975]).values
    before, after = fit.predict([1871, 1970]).f_mean.values
    interval = "" if fit.is_point else f" (95%: {low:.1f} to {high:.1f})"
    print(f"The flow went from {before:.0f} to {after:.0f} × 10⁸ m³ a year in {middle:.1f}{interval}.")

    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    bg.plot.fit(fit, left)
    bg.plot.hyperparameters(fit, right, names="location")
    common.write(fit, figure, options.out)


if __name__ == "__main__":
    main()
