"""Prediction over the same draws beside `gp.conditional`, and `fit.update` beside a fresh fit."""

import numpy as np
import pymc as pm

from benchmarks import harness, peer_models, problems

DRAWS, POINTS = 250, 300  # For each of four chains; new points.


def main():
    harness.parser(__doc__).parse_args()
    everything = problems.synthetic(404 + POINTS, 4)
    case, new = problems.Case("synthetic", everything.X[:400], everything.y[:400]), everything.X[404:]
    fit = case.gp.sample(case.X, case.y, random_seed=1, progressbar=False)
    posterior = fit.posterior.isel(draw=slice(DRAWS))

    def ours(posterior):
        return case.gp.condition(case.X, case.y, posterior).predict(new).f_mean.values

    def theirs(posterior):
        model, gp = peer_models.pymc_model(case.X, case.y, case.form, peer_models.priors_of(case))
        with model:
            gp.conditional("f", new)
            draws = pm.sample_posterior_predictive(
                posterior, var_names=["f"], progressbar=False, random_seed=1
            )
        return draws["posterior_predictive"]["f"].mean(("chain", "draw")).values

    for function in (ours, theirs):  # Fills the disk cache.
        function(posterior.isel(draw=slice(2)))
    (a, fast), (b, slow) = harness.timed(lambda: ours(posterior)), harness.timed(lambda: theirs(posterior))
    np.testing.assert_allclose(a, b, atol=0.06)
    print(
        f"{4 * DRAWS} draws at {POINTS} points: bayesgp {fast:.2f} s, PyMC {slow:.2f} s: {harness.verdict(slow / fast, 5)}"
    )

    X, y = everything.X[:404], everything.y[:404]
    updated, fast = harness.timed(lambda: fit.update(X[400:], y[400:], random_seed=1))
    slow = harness.timed(lambda: case.gp.sample(X, y, random_seed=1, progressbar=False))[1]
    print(
        f"1% more rows: update {fast:.2f} s, fresh fit {slow:.2f} s: {harness.verdict(slow / fast, 5)}. {updated.notes[0]}"
    )


if __name__ == "__main__":
    main()
