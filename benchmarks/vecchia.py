"""Vecchia's approximation on Heaton's satellite data beside GPBoost, and its growth with the rows."""

import os
import resource
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

import bayesgp as bg
from benchmarks import harness
from benchmarks.harness import isolated, timed, verdict
from benchmarks.measure import growth, value_and_gradient
from models.spatial_field import ShearedMatern12, ShearedMatern32

PARTS = ("peer", "growth", "best")
PLACE = ["lon", "lat"]


def read(folder: Path, part: str) -> pd.DataFrame:
    return pd.read_csv(folder / f"heaton_satellite_{part}.csv")


def scores(actual: pd.Series, mean: np.ndarray, sd: np.ndarray) -> dict[str, float]:
    z = (actual.to_numpy() - mean) / sd
    crps = sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    return {"RMSE": np.sqrt(np.mean((z * sd) ** 2)), "CRPS": crps.mean(), "coverage": np.mean(abs(z) < 1.96)}


def score(fit: bg.Fit, test: pd.DataFrame) -> dict[str, float]:
    found = fit.predict(test[PLACE])
    return scores(test["temp"], found.f_mean.values, found.y_sd.values)


def ours(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    gp = bg.GP(bg.Matern12(isotropic=True), mean="linear", solver=bg.Vecchia(neighbors=20))
    fit, fitting = timed(lambda: gp.find_MAP(train[PLACE], train["temp"], priors=False, progressbar=False))
    found, predicting = timed(lambda: score(fit, test))
    return {"fit s": fitting, "predict s": predicting, "log likelihood": fit.log_marginal_likelihood} | found


def gpboost(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    from gpboost import GPModel

    def design(table: pd.DataFrame) -> np.ndarray:
        return np.column_stack([np.ones(len(table)), table[PLACE] - train[PLACE].mean()])

    def run() -> GPModel:
        options = {"cov_function": "exponential", "gp_approx": "vecchia", "num_neighbors": 20}
        model = GPModel(gp_coords=train[PLACE].to_numpy(), **options)
        model.fit(train["temp"].to_numpy(), design(train))
        return model

    model, fitting = timed(run)
    found, predicting = timed(
        lambda: model.predict(gp_coords_pred=test[PLACE].to_numpy(), X_pred=design(test), predict_var=True)
    )
    result = {
        "fit s": fitting,
        "predict s": predicting,
        "log likelihood": -model.get_current_neg_log_likelihood(),
    }
    return result | scores(test["temp"], found["mu"], np.sqrt(found["var"]))


def with_peak(side: str, folder: Path) -> dict[str, float]:
    result = globals()[side](read(folder, "train"), read(folder, "test"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return result | {"peak GB": peak / 1e9}


def beside_gpboost(folder: Path) -> None:
    """Each side runs in a new process, with all cores. Ours runs first with nothing compiled, then again."""
    sides, rows = {"bayesgp, first run": "ours", "bayesgp": "ours", "GPBoost": "gpboost"}, {}
    with tempfile.TemporaryDirectory() as cache:
        flags = os.environ.get("PYTENSOR_FLAGS", "")
        os.environ["PYTENSOR_FLAGS"] = f"{flags},base_compiledir={cache}"
        for name, side in sides.items():
            rows[name] = isolated("benchmarks.vecchia:with_peak", side, folder.resolve(), threads=None)
        os.environ["PYTENSOR_FLAGS"] = flags
    table = pd.DataFrame(rows).T
    print("Heaton's satellite data: Matern12, a linear mean, 20 neighbours")
    print(table.to_string(float_format="{:.3f}".format))
    for name in list(sides)[:2]:
        print(f"{name}: {verdict(rows['GPBoost']['fit s'] / rows[name]['fit s'], 3)}")
    print("Other targets: RMSE at most 1.62, coverage at least 0.93, within 2 GB", flush=True)


def evaluation(rows: int) -> Callable:
    X = np.random.default_rng(0).uniform(0, 1, (rows, 2))
    gp = bg.GP(bg.Matern12(isotropic=True), mean="linear", solver=bg.Vecchia(neighbors=20))
    values = {"lengthscale": 0.1, "variance": 1.0, "noise_variance": 0.1, "mean": 0.0, "slope": np.zeros(2)}
    return value_and_gradient(gp, X, np.sin(9 * X).sum(axis=1), values)


def mirrored_gaps(train: pd.DataFrame) -> list[np.ndarray]:
    """Training rows that fall into the gaps of the training grid, when that is mirrored in three ways."""
    cells = tuple(np.unique(train[name], return_inverse=True)[1] for name in PLACE)
    missing = np.ones([index.max() + 1 for index in cells], bool)
    missing[cells] = False
    return [np.flip(missing, axes)[cells] for axes in (0, 1, (0, 1))]


def held_out(fit: bg.Fit, train: pd.DataFrame) -> dict[str, float]:
    """Mean scores in the mirrored gaps, given the other training rows and the fit's hyperparameters."""
    parts = [
        score(fit.gp.condition(train[~gap][PLACE], train[~gap]["temp"], fit.posterior), train[gap][::5])
        for gap in mirrored_gaps(train)
    ]
    return pd.DataFrame(parts).mean().to_dict()


def best_model(folder: Path) -> None:
    """The lowest held-out RMSE chooses the model. Only then is the test set read."""

    def scale(degrees: float) -> bg.Prior:
        return bg.Prior("LogNormal", mu=np.log(degrees), sigma=1.0)

    local = ShearedMatern32(scale(0.02), name="local")
    kernels = {
        "Matern12": bg.Matern12(isotropic=True),
        "sheared Matern12": ShearedMatern12(),
        "two scales": local + ShearedMatern12(scale(0.5), name="regional"),
        "three scales": local
        + ShearedMatern32(scale(0.1), name="middle")
        + ShearedMatern32(scale(1), name="regional"),
    }
    train, rows, fits = read(folder, "train"), {}, {}
    for name, kernel in kernels.items():
        fit = bg.GP(kernel, "linear", solver=bg.Vecchia(30)).find_MAP(
            train[PLACE], train["temp"], starts=2, progressbar=False
        )
        fits[name], rows[name] = fit, {"log likelihood": fit.log_marginal_likelihood} | held_out(fit, train)
    table = pd.DataFrame(rows).T
    print(f"\nHeld out from the training data\n{table.to_string(float_format='{:.3f}'.format)}")
    fit = fits[table["RMSE"].idxmin()]
    found = score(fit, read(folder, "test"))
    print(f"\nChosen: {table['RMSE'].idxmin()}\n{fit}")
    print("Test set:", *(f"{name} {value:.3f}," for name, value in found.items()), "target: RMSE below 1.53")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    options = parser.parse_args()
    if options.data is None:
        print("Skipped GPBoost and the best model: they need --data DIR with Heaton's satellite data.")
    if options.data and "peer" in options.only:
        beside_gpboost(options.data)
    if "growth" in options.only:
        growth(evaluation, (10_000, 100_000, 1_000_000), "value and gradient on one core, linear in the rows")
    if options.data and "best" in options.only:
        best_model(options.data)


if __name__ == "__main__":
    main()
