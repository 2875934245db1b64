"""The solar cycle as a quasi-periodic function: its period, and how long it keeps its phase."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import bayesgp as bg


def build() -> bg.GP:
    """For the square root of the sunspot number, which evens out the noise, on time in years.

    The prior on the period says which cycle is meant; its multiples would fit nearly as well.
    """
    period = bg.Prior("LogNormal", mu=np.log(11), sigma=0.15)
    cycle = bg.Periodic(period=period, name="cycle") * bg.Matern32(name="coherence")
    slow = bg.ExpQuad(lengthscale=bg.Prior("LogNormal", mu=np.log(30), sigma=0.5), name="slow")
    return bg.GP(cycle + slow)


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import common

    options = common.parser(__doc__, "sunspots").parse_args()
    table = bg.datasets.sunspots()
    fit = common.fit(build(), table["year"], np.sqrt(table["sunspots"]).rename("√sunspots"), options)
    period, coherence = (
        float(fit.posterior[name].median()) for name in ("cycle_period", "coherence_lengthscale")
    )
    print(f"The cycle takes {period:.2f} years, and keeps its shape for about {coherence:.0f} years.")

    figure = Figure(figsize=(10, 6), layout="constrained")
    top, bottom = figure.subplots(2, 1)
    bg.plot.fit(fit, top, limits=(1700, 2040))
    bg.plot.kernel(fit, np.linspace(0, 60, 300), bottom)
    common.write(fit, figure, options.out)


if __name__ == "__main__":
    main()
