"""Type-II ML from eight starts beside GPy and scikit-learn, on standardised data with a zero mean.

Each is a new process with a warm disk cache. The peers run their starts in turn, with all BLAS threads.
"""

import numpy as np

from benchmarks import harness, peer_models

STARTS = 8


def bayesgp(X, y):
    import bayesgp as bg

    gp = bg.GP(bg.Matern52(), mean=0)
    return harness.timed(
        lambda: gp.find_MAP(X, y, priors=False, starts=STARTS, progressbar=False).log_marginal_likelihood
    )


def scikit_learn(X, y):
    model = peer_models.sklearn_model(X, "matern52", STARTS - 1)
    return harness.timed(lambda: model.fit(X, y).log_marginal_likelihood_value_)


def gpy(X, y):
    import GPy

    def fit():
        model = GPy.models.GPRegression(X, y[:, None], GPy.kern.Matern52(X.shape[1], ARD=True))
        model.optimize_restarts(STARTS, verbose=False)
        return float(model.log_likelihood())

    np.random.seed(0)  # noqa: NPY002  GPy draws its starts from the global generator.
    return harness.timed(fit)


CONTENDERS = {"bayesgp": bayesgp, "scikit-learn": scikit_learn, "GPy": gpy}


def measure(name, X, y):
    return CONTENDERS[name](np.array(X), np.array(y))


def main():
    from benchmarks import problems

    options = harness.parser(__doc__).parse_args()
    pythons = harness.available(list(CONTENDERS), options)
    for case in filter(None, [problems.synthetic(500, 4), problems.load("concrete", options.data)]):
        X, y = (((v - v.mean(axis=0)) / v.std(axis=0)).tolist() for v in (case.X, case.y))
        harness.isolated("benchmarks.optimization:measure", "bayesgp", X[:30], y[:30])
        results = {
            n: harness.isolated("benchmarks.optimization:measure", n, X, y, python=p, threads=None)
            for n, p in pythons.items()
        }
        print(
            f"{case.name}, n={len(y)}: "
            + "; ".join(f"{n} {value:.3f} in {t:.1f} s" for n, (value, t) in results.items())
        )
        (value, seconds), peers = results.pop("bayesgp"), results.values()
        print(
            f"    {harness.verdict(min(t for _, t in peers) / seconds, 2)}; optimum {value - max(v for v, _ in peers):+.3f} nats"
        )


if __name__ == "__main__":
    main()
