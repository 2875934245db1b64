"""The benchmark models in the peers' own terms, under the priors that bayesgp gives them."""

import numpy as np


def priors_of(case):
    """name -> (mu, sigma, whether it is log-normal), as plain lists."""
    result = {}
    for h in case.gp._problem(case.X, case.y, None).learned:
        mu, sigma = (h.default.mu, h.default.sigma) if h.setting is None else h.setting.params.values()
        result[h.name] = (np.asarray(mu).tolist(), np.asarray(sigma).tolist(), h.default.positive)
    return result


def kernel_of(form, p, expquad, matern52, periodic, ratquad):
    if form == "matern52":
        return p["variance"] * matern52(p["lengthscale"])
    kernel = p["trend_variance"] * expquad(p["trend_lengthscale"])
    kernel += p["season_variance"] * periodic(p["season_lengthscale"]) * expquad(p["drift_lengthscale"])
    if form == "mauna_loa":
        kernel += p["medium_variance"] * ratquad(p["medium_lengthscale"], p["medium_alpha"])
        kernel += p["short_variance"] * expquad(p["short_lengthscale"])
    return kernel


def pymc_model(X, y, form, priors):
    """The model and its `pm.gp.Marginal`. X must be centred, since PyMC expands the squared distance."""
    import pymc as pm

    cov, d = pm.gp.cov, X.shape[1]
    with pm.Model() as model:
        p = {
            k: (pm.LogNormal if log else pm.Normal)(k, np.array(mu), np.array(sd))
            for k, (mu, sd, log) in priors.items()
        }
        kernel = kernel_of(
            form,
            p,
            lambda length: cov.ExpQuad(d, ls=length),
            lambda length: cov.Matern52(d, ls=length),
            lambda length: cov.Periodic(d, period=1.0, ls=length / 2),
            lambda length, alpha: cov.RatQuad(d, alpha, ls=length),
        )
        gp = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(p["mean"]), cov_func=kernel)
        gp.marginal_likelihood("y", X, y, sigma=p["noise_variance"] ** 0.5)
    return model, gp


def numpyro_model(X, y, form, priors):
    import numpyro
    import numpyro.distributions as dist
    from tinygp import GaussianProcess, kernels, transforms

    def model():
        p = {
            k: numpyro.sample(k, (dist.LogNormal if log else dist.Normal)(np.array(mu), np.array(sd)))
            for k, (mu, sd, log) in priors.items()
        }
        kernel = kernel_of(
            form,
            p,
            kernels.ExpSquared,
            lambda length: transforms.Linear(1 / length, kernels.Matern52(distance=kernels.L2Distance())),
            lambda length: kernels.ExpSineSquared(1.0, gamma=2 / length**2),
            lambda length, alpha: kernels.RationalQuadratic(length, kernels.L2Distance(), alpha=alpha),
        )
        numpyro.sample(
            "y", GaussianProcess(kernel, X, diag=p["noise_variance"], mean=p["mean"]).numpyro_dist(), obs=y
        )

    return model


def sklearn_model(X, form, restarts=0):
    """On standardised y, with the starting values and the bounds of scikit-learn's own examples."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    lengths = {"trend": 50.0, "season": 1.0, "drift": 100.0, "medium": 1.0, "short": 0.1}
    p = {f"{name}_lengthscale": value for name, value in lengths.items()} | {
        "lengthscale": np.ones(X.shape[1])
    }
    p |= {"variance": 1.0, "trend_variance": 16.0, "season_variance": 0.03, "medium_variance": 2e-3}
    p |= {"short_variance": 1e-4, "medium_alpha": 1.0}
    kernel = kernel_of(
        form,
        p,
        kernels.RBF,
        lambda length: kernels.Matern(length, nu=2.5),
        lambda length: kernels.ExpSineSquared(length, 1.0, periodicity_bounds="fixed"),
        kernels.RationalQuadratic,
    )
    kernel += kernels.WhiteKernel(1.0 if form == "matern52" else 1e-3)
    return GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=restarts, random_state=0)
