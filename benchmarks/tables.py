"""Covariates and groups: agreement with generalised least squares on meuse, and speed on a trial beside GPBoost."""

import warnings

import numpy as np
import pandas as pd

import bayesgp as bg
from benchmarks import harness
from models import trial


def meuse(folder):
    table = pd.read_csv(folder / "meuse.csv").astype({"ffreq": "category"})
    gp = bg.GP(bg.Matern12(columns=["x", "y"], isotropic=True), ["dist", "ffreq"], transform="log")
    fit = gp.find_MAP(table[["x", "y", "dist", "ffreq"]], table["zinc"], priors=False)
    p, points = fit.summary()["estimate"], table[["x", "y"]].to_numpy()
    S = p["variance"] * np.exp(-np.linalg.norm(points[:, None] - points, axis=2) / p["lengthscale"])
    inverse = np.linalg.inv(S + p["noise_variance"] * np.eye(len(S)))
    H = np.column_stack([np.ones(len(S)), table["dist"], table["ffreq"] == 2, table["ffreq"] == 3])
    covariance = np.linalg.inv(H.T @ inverse @ H)
    beta, sd = (covariance @ H.T @ inverse @ np.log(table["zinc"]))[1:], np.sqrt(covariance.diagonal())[1:]
    found = fit.coefficients()
    print(
        f"meuse: coefficients within {np.max(np.abs(found['mean'] - beta) / sd):.3f} sd of generalised least squares, and "
        f"their sds within {np.max(np.abs(found['sd'] / sd - 1)):.1%}"
    )


def beside_gpboost(subjects):
    """A level and a Matern 3/2 function for each subject, and linear effects. Both maximise the likelihood."""
    import gpboost

    table = trial.simulate(np.random.default_rng(0), subjects).assign(
        visit=lambda t: t["week"].astype("category")
    )
    design = pd.get_dummies(table[["visit", "age", "weeks_on_drug"]], dtype=float, drop_first=True)
    design = np.column_stack(
        [np.ones(len(table)), design.drop(columns="weeks_on_drug"), table["weeks_on_drug"]]
    )
    X, effects = table.drop(columns="score"), ["visit", "age", "weeks_on_drug"]
    kernels = {"levels": bg.Group("id"), "functions": bg.Group("id") + bg.Matern32(columns="week", by="id")}
    for name, kernel in kernels.items():

        def peer(name=name):
            options = {
                "gp_coords": table[["week"]].to_numpy(),
                "cov_function": "matern",
                "cluster_ids": table["id"].to_numpy(),
            }
            model = gpboost.GPModel(
                group_data=table["id"].to_numpy(), **(options if name == "functions" else {})
            )
            return np.ravel(model.fit(table["score"].to_numpy(), design).get_coef())[-1]

        def ours(kernel=kernel):
            return (
                bg.GP(kernel, effects)
                .find_MAP(X, table["score"], priors=False, starts=1, progressbar=False)
                .coefficients()["mean"]
                .iloc[-1]
            )

        ours()
        (effect, seconds), (peers_effect, peers_seconds) = harness.timed(ours), harness.timed(peer)
        print(
            f"{subjects:,} subjects, {name}: {seconds:.2f} s against {peers_seconds:.2f} s, "
            f"{harness.verdict(peers_seconds / seconds, 2)}; the effect is {effect:.4f} and {peers_effect:.4f}",
            flush=True,
        )


def main():
    options = harness.parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    if options.data:
        meuse(options.data)
    table = trial.simulate(np.random.default_rng(0), 1000)
    fit, seconds = harness.timed(
        lambda: trial.build().sample(
            table.drop(columns="score"), table["score"], random_seed=1, progressbar=False
        )
    )
    print(
        f"A posterior for 1,000 subjects: {seconds:.0f} s (target 30), converged: {fit.converged}", flush=True
    )
    for subjects in (1000, 10_000):
        beside_gpboost(subjects)


if __name__ == "__main__":
    main()
