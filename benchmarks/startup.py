"""A whole script on 100 rows in a new process, imports included, with a cold and a warm disk cache."""

import os
import tempfile

import numpy as np

from benchmarks import harness, peer_models


def ours(X, y, _):
    import bayesgp as bg

    bg.GP(bg.Matern52()).sample(np.array(X), np.array(y), random_seed=1, progressbar=False)


def stock(X, y, priors):
    import pymc as pm

    pm.sample(
        model=peer_models.pymc_model(np.array(X), np.array(y), "matern52", priors)[0],
        random_seed=1,
        progressbar=False,
    )


def main():
    from benchmarks.problems import synthetic

    harness.parser(__doc__).parse_args()
    case, times = synthetic(100, 1), {}
    data = case.X.tolist(), case.y.tolist(), peer_models.priors_of(case)
    for name in ("ours", "stock"):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache}"
            runs = [
                harness.timed(lambda n=name: harness.isolated(f"benchmarks.startup:{n}", *data))[1]
                for _ in range(3)
            ]
        times[name] = runs[0], min(runs[1:])
    for k, (state, target) in enumerate([("cold", 1), ("warm", 2)]):
        a, b = times["ours"][k], times["stock"][k]
        print(f"{state}: bayesgp {a:.1f} s, stock PyMC {b:.1f} s: {harness.verdict(b / a, target)}")


if __name__ == "__main__":
    main()
