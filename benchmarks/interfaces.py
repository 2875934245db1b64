"""Seconds for every way in, in one process and in this order, with a cold and then a warm disk cache.

The peer is scikit-learn with the same kernel and its default of one start, where bayesgp has eight.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness

DEEP = "(Matern52() + RatQuad() * Periodic(period=3.0)) * ExpQuad(isotropic=True) + Linear() * Matern32() + Matern12()"
SHAPES = {  # rows, columns, kernel, and whether to sample
    "small": (80, 1, "Matern32()", True),
    "deep": (150, 2, DEEP, True),
    "wide": (400, 40, "Matern52()", False),
    "large": (2000, 3, "ExpQuad()", False),
    "long": (200_000, 1, "Matern32()", False),
}
SMOOTHNESS = {"small": 1.5, "wide": 2.5, "large": np.inf}  # Of the shapes that the peer can take.


def simulate(shape):
    (rows, columns, *_), rng = SHAPES[shape], np.random.default_rng(11)
    X = pd.DataFrame(rng.uniform(0, max(6, rows / 300), (rows + 1000, columns))).add_prefix("x")
    y = np.cos(X.iloc[:, :3]).prod(axis=1).rename("y") + 0.1 * rng.standard_t(8, len(X))
    return X[:rows], y[:rows], X[rows:], y[rows:]


def measure(shape):
    warnings.simplefilter("ignore")
    (rows, _, expression, samples), (X, y, new, later), times = SHAPES[shape], simulate(shape), {}

    def step(name, function):
        result, times[name] = harness.timed(function)
        return result

    import bayesgp as bg

    step("import", lambda: bg.GP)
    from matplotlib.figure import Figure

    from bayesgp.cli.expressions import parse
    from bayesgp.sklearn import GPRegressor

    def picture(function):
        function(fit, (figure := Figure()).subplots())
        figure.savefig(folder / "picture.png")

    def model_gradient():
        model = gp.build(X, y)
        return model.compile_dlogp()(model.initial_point())

    gp = bg.GP(parse(expression, "--kernel"))
    fit = step("find_MAP", lambda: gp.find_MAP(X, y, progressbar=False))
    if samples:
        fit = step("sample", lambda: gp.sample(X, y, random_seed=1, progressbar=False))
        step("evidence", fit.evidence)
    step("predict 1,000 points", lambda: fit.predict(new))
    step("draw 10 functions", lambda: fit.draw(new, 10))
    step("loo", fit.loo)
    step("update", lambda: fit.update(new[:1], later[:1], random_seed=1))
    step("PyMC model gradient", model_gradient)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        step("save", lambda: fit.save(folder / "fit.nc"))
        step("load", lambda: bg.load(folder / "fit.nc"))
        step("plot.fit", lambda: picture(bg.plot.fit))
        step("plot.calibration", lambda: picture(bg.plot.calibration))
        slider = next(iter(step("explorer", lambda: bg.explore(gp, X, y)).sliders.values()))
        step("explorer redraw", lambda: setattr(slider, "value", slider.value * 1.5))
        if rows < 1000:
            step("scikit-learn fit", lambda: GPRegressor(gp.kernel).fit(X, y).predict(new))
            table = pd.concat([X.assign(y=y + k, group=k) for k in range(4)])
            step(
                "fit_many, 4 groups",
                lambda: bg.fit_many(gp, table, x=list(X), y="y", by="group", method="map", progressbar=False),
            )
        X.assign(y=y).to_csv(folder / "data.csv", index=False)
        command = [
            "fit",
            folder / "data.csv",
            *(f"--x={c}" for c in X),
            "--y=y",
            "--method=map",
            "--kernel",
            expression,
        ]
        step(
            "bayesgp fit",
            lambda: subprocess.run(
                [sys.executable, "-m", "bayesgp", *command, "--out", folder / "run"],
                check=True,
                capture_output=True,
            ),
        )
    return times


def peer(shape):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    warnings.simplefilter("ignore")
    X, y, new, _ = simulate(shape)
    kernel = (
        1.0 * kernels.Matern(np.full(X.shape[1], np.sqrt(X.shape[1])), nu=SMOOTHNESS[shape])
        + kernels.WhiteKernel()
    )
    model, seconds = harness.timed(lambda: GaussianProcessRegressor(kernel, normalize_y=True).fit(X, y))
    return {
        "find_MAP": seconds,
        "predict 1,000 points": harness.timed(lambda: model.predict(new, return_std=True))[1],
    }


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, choices=SHAPES)
    parser.add_argument("--warm", action="store_true", help="one run, with the disk cache as it is")
    options, columns = parser.parse_args(), {}
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as cache:
            if not options.warm:
                os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache}"
            for state in ("cold", "warm")[options.warm :]:
                columns[shape, state] = harness.isolated("benchmarks.interfaces:measure", shape, threads=None)
        if shape in SMOOTHNESS:
            columns[shape, "peer"] = harness.isolated("benchmarks.interfaces:peer", shape, threads=None)
    print(pd.DataFrame(columns).to_string(float_format="{:.2f}".format, na_rep=""))


if __name__ == "__main__":
    main()
