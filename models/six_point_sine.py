"""Six exact values of a sine: how little so few points say about the hyperparameters."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import bayesgp as bg


def build() -> bg.GP:
    return bg.GP(bg.ExpQuad(), mean=0.0)


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import common

    options = common.parser(__doc__, "six_point_sine").parse_args()
    table = bg.datasets.six_point_sine()
    fit = common.fit(build(), table["x"], table["y"], options)

    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    x = np.linspace(0, 10, 200)
    left.plot(x, np.sin(x), "--", color="C1", label="sin x")
    bg.plot.fit(fit, left, limits=(0, 10))
    bg.plot.surface(fit, "lengthscale", "variance", right)
    common.write(fit, figure, options.out)


if __name__ == "__main__":
    main()
