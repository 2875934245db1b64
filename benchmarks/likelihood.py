"""The dense value and gradient through the compiled PyMC model, beside the peers, each on one core.

Simple: Matern52. Composite: ExpQuad + Matern32 × Matern52. Each has a length scale per column.
"""

import os
import resource

import numpy as np

from benchmarks import harness

SIZES = {
    "simple": [(100, 1), (400, 8), (1000, 8), (3000, 8)],
    "composite": [(100, 1), (400, 4), (1000, 4), (3000, 4)],
}
LENGTH, NOISE = 2.0, 0.1  # The variances are 1.


def combine(composite, expquad, matern32, matern52):
    return expquad() + matern32() * matern52() if composite else matern52()


def compiled(model, offset):
    """The model's own function, at the middle of its priors. `offset` is the log prior there."""
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    start = model.initial_point()
    point = np.concatenate([np.ravel(start[v.name]) for v in model.continuous_value_vars])
    return lambda: function(point)[0] - offset * len(point)


def with_pymc(build):
    """Each contender gets its hyperparameters from log-normal priors, and is timed at their medians."""
    import pymc as pm

    with pm.Model() as model:

        def variable(middle, size=None):
            return pm.LogNormal(
                f"v{len(model.free_RVs)}",
                np.log(middle),
                1.0,
                shape=size,
                initval=np.full(size or (), middle),
            )

        build(pm, variable)
    return compiled(model, -np.log(2 * np.pi) / 2)


def bayesgp(X, y, composite):
    import bayesgp as bg

    def build(pm, variable):
        d = X.shape[1]
        kernel = combine(
            composite,
            lambda: bg.ExpQuad(variable(LENGTH, d), variance=variable(1.0)),
            lambda: bg.Matern32(variable(LENGTH, d)),
            lambda: bg.Matern52(variable(LENGTH, d), variance=variable(1.0)),
        )
        bg.GP(kernel, mean=0, noise_variance=variable(NOISE), solver=bg.Dense()).build(X, y)

    return with_pymc(build)


def pytensor_kernel(module, d, variable, composite):
    return combine(
        composite,
        lambda: variable(1.0) * module.ExpQuad(d, ls=variable(LENGTH, d)),
        lambda: module.Matern32(d, ls=variable(LENGTH, d)),
        lambda: variable(1.0) * module.Matern52(d, ls=variable(LENGTH, d)),
    )


def pymc(X, y, composite):
    def build(pm, variable):
        gp = pm.gp.Marginal(cov_func=pytensor_kernel(pm.gp.cov, X.shape[1], variable, composite))
        gp.marginal_likelihood("y", X, y, sigma=variable(NOISE) ** 0.5, jitter=0.0)

    return with_pymc(build)


def ptgp(X, y, composite):
    import ptgp as pg
    import pytensor.tensor as pt

    def build(pm, variable):
        gp = pg.gp.Unapproximated(
            pytensor_kernel(pg.kernels, X.shape[1], variable, composite), sigma=variable(NOISE) ** 0.5
        )
        pm.Potential("y", pg.objectives.marginal_log_likelihood(gp, pt.as_tensor(X), pt.as_tensor(y)).mll)

    return with_pymc(build)


def scikit_learn(X, y, composite):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    lengths = np.full(X.shape[1], LENGTH)
    kernel = combine(
        composite,
        lambda: 1.0 * kernels.RBF(lengths),
        lambda: kernels.Matern(lengths, nu=1.5),
        lambda: 1.0 * kernels.Matern(lengths, nu=2.5),
    )
    gp = GaussianProcessRegressor(kernel + kernels.WhiteKernel(NOISE), alpha=0, optimizer=None).fit(X, y)
    return lambda: gp.log_marginal_likelihood(gp.kernel_.theta, eval_gradient=True, clone_kernel=False)[0]


def tinygp(X, y, composite):
    import jax
    import tinygp as tg

    jax.config.update("jax_enable_x64", True)

    def log_likelihood(lengths, variances, X, y):
        def scaled(kind, k):
            return tg.transforms.Linear(1 / lengths[k], kind(distance=tg.kernels.L2Distance()))

        kernel = combine(
            composite,
            lambda: variances[0] * scaled(tg.kernels.ExpSquared, 0),
            lambda: scaled(tg.kernels.Matern32, 1),
            lambda: variances[1] * scaled(tg.kernels.Matern52, 2),
        )
        return tg.GaussianProcess(kernel, X, diag=variances[2]).log_probability(y)

    function = jax.jit(jax.value_and_grad(log_likelihood, (0, 1)))
    arguments = jax.device_put((np.full((3, X.shape[1]), LENGTH), np.array([1.0, 1.0, NOISE]), X, y))
    return lambda: jax.block_until_ready(function(*arguments))[0]


def gpy(X, y, composite):
    import GPy

    kinds = GPy.kern.RBF, GPy.kern.Matern32, GPy.kern.Matern52
    makers = [lambda k=k: k(X.shape[1], lengthscale=np.full(X.shape[1], LENGTH), ARD=True) for k in kinds]
    model = GPy.models.GPRegression(X, y[:, None], combine(composite, *makers), noise_var=NOISE)
    points = [model.optimizer_array.copy() + step for step in (0.0, 1e-12)]  # Alternating defeats its cache.
    return lambda: -model._objective_grads(points.reverse() or points[0])[0]


def gpytorch(X, y, composite):
    import gpytorch as gpt
    import torch

    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)

    def base(kind, **options):
        return kind(ard_num_dims=X.shape[1], **options).initialize(lengthscale=LENGTH)

    def scaled(kernel):
        return gpt.kernels.ScaleKernel(kernel).initialize(outputscale=1.0)

    kernel = combine(
        composite,
        lambda: scaled(base(gpt.kernels.RBFKernel)),
        lambda: base(gpt.kernels.MaternKernel, nu=1.5),
        lambda: scaled(base(gpt.kernels.MaternKernel, nu=2.5)),
    )
    likelihood, points, values = (
        gpt.likelihoods.GaussianLikelihood().initialize(noise=NOISE),
        torch.tensor(X),
        torch.tensor(y),
    )

    def run():
        with gpt.settings.fast_computations(
            False, False, False
        ):  # Its default is approximate above 800 rows.
            value = likelihood(gpt.distributions.MultivariateNormal(0 * values, kernel(points))).log_prob(
                values
            )
        value.backward()
        return value.item()

    return run


CONTENDERS = {
    "bayesgp": bayesgp,
    "PyMC": pymc,
    "ptgp": ptgp,
    "scikit-learn": scikit_learn,
    "tinygp": tinygp,
    "GPy": gpy,
    "GPyTorch": gpytorch,
}


def simulate(rows, columns):
    X = np.random.RandomState(0).uniform(0, 5, (rows, columns))
    return X, np.sin(X).sum(axis=1) + 0.2 * np.random.RandomState(1).normal(size=rows)


def measure(name):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    results = []
    for form, sizes in SIZES.items():
        for size in sizes:
            function = CONTENDERS[name](*simulate(*size), form == "composite")
            results.append([float(function()), harness.best_time(function)])
    return results


def memory(rows, columns):
    """The growth of peak memory over one evaluation, in rows × rows arrays, and its time."""
    function = bayesgp(*simulate(rows, columns), True)
    bayesgp(*simulate(50, columns), True)()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = harness.timed(function)[1]
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / (8 * rows**2), seconds


def limit():
    """rows³ operations at the rate of a large matrix product."""
    A = np.random.default_rng(0).random((1500, 1500))
    rate = 2 * 1500**3 / harness.best_time(lambda: A @ A)
    return [rows**3 / rate for sizes in SIZES.values() for rows, _ in sizes]


def main():
    options = harness.parser(__doc__).parse_args()
    pythons = harness.available(list(CONTENDERS), options)
    results = {
        name: harness.isolated("benchmarks.likelihood:measure", name, python=p) for name, p in pythons.items()
    }
    limits = harness.isolated("benchmarks.likelihood:limit")
    for k, (form, (rows, columns)) in enumerate(
        (form, size) for form, sizes in SIZES.items() for size in sizes
    ):
        values, times = ({name: result[k][part] for name, result in results.items()} for part in (0, 1))
        np.testing.assert_allclose(list(values.values()), values["bayesgp"], rtol=1e-5, err_msg=str(values))
        print(
            f"{form}, n={rows}, d={columns}, ms: "
            + ", ".join(f"{name} {1e3 * t:.3g}" for name, t in times.items())
        )
        ours, stock = times.pop("bayesgp"), times.pop("PyMC")
        best = min(times, key=times.get)
        others = harness.verdict(times[best] / ours, 2) if rows >= 400 else f"{times[best] / ours:.1f}×"
        print(
            f"    PyMC {harness.verdict(stock / ours, 4 if rows >= 400 else 2)}; {best} {others}; limit {1e3 * limits[k]:.3g} ms"
        )
    for size in [(3000, 20), (10_000, 4)]:
        arrays, seconds = harness.isolated("benchmarks.likelihood:memory", *size)
        print(
            f"composite, n={size[0]}, d={size[1]}: peak of {arrays:.2f} n × n arrays (target 4 at most), {seconds:.1f} s"
        )


if __name__ == "__main__":
    main()
