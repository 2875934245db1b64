"""Exact posteriors at the limits: 5,000 rows, and 50 columns beside BoTorch's fully Bayesian model."""

import os
import time

import numpy as np

from benchmarks import harness


def wide_table(rows=200, columns=50):
    """Six of the columns matter."""
    rng = np.random.default_rng(1)
    X = rng.uniform(size=(rows, columns))
    f = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + X[:, 3:6] @ [10, 5, 2]
    return X, f + rng.normal(size=rows)


def ours(wide):
    import bayesgp as bg
    from benchmarks import problems, sampling

    case = problems.Case("wide", *wide_table()) if wide else problems.synthetic(5000, 4)
    gp = bg.GP(bg.Matern52())
    gp.find_MAP(case.X[:50], case.y[:50], starts=1)  # Compiles.
    fit, seconds = harness.timed(lambda: gp.sample(case.X, case.y, random_seed=1, progressbar=False))
    return sampling.smallest_ess(fit.posterior), seconds, f"{fit.method}, converged {fit.converged}"


def botorch_chain(model_name, core, draws):
    """One chain on one core, with BoTorch's own settings, but without thinning."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[core]])
    import torch
    from botorch.fit import fit_fully_bayesian_model_nuts
    from botorch.models import fully_bayesian
    from botorch.models.transforms import Standardize

    X, y = map(torch.tensor, wide_table())
    start = time.perf_counter()
    model = getattr(fully_bayesian, model_name)(X, y[:, None], outcome_transform=Standardize(1))
    fit_fully_bayesian_model_nuts(model, num_samples=draws, thinning=1, seed=core)
    seconds = time.perf_counter() - start
    kernel = getattr(model.covar_module, "base_kernel", model.covar_module)
    found = {
        "length": kernel.lengthscale,
        "noise": model.likelihood.noise,
        "mean": model.mean_module.constant,
    }
    return {name: values.tolist() for name, values in found.items()}, seconds


def main():
    from benchmarks.sampling import in_parallel

    parser = harness.parser(__doc__)
    parser.add_argument("--cases", nargs="+", default=["wide", "long"], choices=["wide", "long"])
    parser.add_argument("--peer-draws", type=int, default=1000, help="for each of BoTorch's chains")
    options = parser.parse_args()
    if "wide" in options.cases:
        ess, seconds, remark = harness.isolated("benchmarks.large_posteriors:ours", True)
        print(f"200 rows, 50 columns: ESS {ess:.0f} in {seconds:.0f} s; {remark}", flush=True)
        models = ("FullyBayesianSingleTaskGP", "SaasFullyBayesianSingleTaskGP")
        for name in models if harness.available(["BoTorch"], options) else ():

            def chain(core, name=name):
                target = "benchmarks.large_posteriors:botorch_chain"
                return harness.isolated(target, name, core, options.peer_draws, python=options.old_python)

            peer_ess, peer_seconds, _ = in_parallel(chain)
            ratio = (ess / seconds) / (peer_ess / peer_seconds)
            print(
                f"    {name}: ESS {peer_ess:.0f} in {peer_seconds:.0f} s; {harness.verdict(ratio, 5)}",
                flush=True,
            )
    if "long" in options.cases:
        ess, seconds, remark = harness.isolated("benchmarks.large_posteriors:ours", False)
        print(f"5,000 rows, 4 columns: ESS {ess:.0f} in {seconds / 60:.1f} minutes (target 15); {remark}")


if __name__ == "__main__":
    main()
