"""The contenders of `benchmarks.inducing`. Each runs in a process of its own, and imports what it needs.

Each takes X, y, Z, new and theta (eight log length scales, two log variances and the mean). It returns a
function for the bound and its gradient, and one for the mean and variance of new observations.
"""

import timeit
from collections.abc import Callable

import numpy as np

Arrays = dict[str, np.ndarray]
Side = tuple[Callable, Callable]


def bayesgp(given: Arrays) -> Side:
    import bayesgp as bg
    from benchmarks.measure import value_and_gradient

    (*scales, variance, noise), mean = np.exp(given["theta"][:10]), given["theta"][10]
    data, solver = (given["X"], given["y"]), bg.Inducing(given["Z"])

    def predict() -> tuple:
        gp = bg.GP(bg.ExpQuad(scales, variance=variance), mean, noise, solver)
        found = gp.condition(*data).predict(given["new"])
        return found.f_mean.values, found.y_sd.values**2

    values = {"lengthscale": scales, "variance": variance, "noise_variance": noise, "mean": mean}
    return value_and_gradient(bg.GP(bg.ExpQuad(), solver=solver), *data, values), predict


def pymc(given: Arrays) -> Side:
    import pymc as pm

    with pm.Model() as model:
        theta = pm.Flat("theta", shape=11)
        kernel = pm.math.exp(theta[8]) * pm.gp.cov.ExpQuad(8, ls=pm.math.exp(theta[:8]))
        gp = pm.gp.MarginalApprox("VFE", mean_func=pm.gp.mean.Constant(theta[10]), cov_func=kernel)
        X, Z, y = (pm.Data(name, given[name]) for name in ("X", "Z", "y"))
        gp.marginal_likelihood("observed", X, Z, y, sigma=pm.math.exp(theta[9] / 2))
    function, point = model.compile_fn([model.logp(), model.dlogp()]), {"theta": given["theta"]}
    return (
        lambda: function(point),
        lambda: gp.predict(given["new"], point, diag=True, pred_noise=True, model=model),
    )


def ptgp(given: Arrays) -> Side:
    import ptgp as pg
    import pytensor
    import pytensor.tensor as pt

    theta = pt.tensor("theta", dtype="float64", shape=(11,))
    X, Z, y, new = (pytensor.shared(given[name], shape=given[name].shape) for name in ("X", "Z", "y", "new"))
    kernel = pt.exp(theta[8]) * pg.kernels.ExpQuad(8, ls=pt.exp(theta[:8]))
    gp = pg.gp.VFE(kernel, pg.mean.Constant(theta[10]), pt.exp(theta[9] / 2), pg.inducing.Points(Z))
    bound, (mean, variance) = pg.objectives.collapsed_elbo(gp, X, y).elbo, gp.predict_marginal(new, X, y)
    function = pytensor.function([theta], [bound, pt.grad(bound, theta)])
    return (
        lambda: function(given["theta"]),
        lambda: pytensor.function([theta], [mean, variance + pt.exp(theta[9])])(given["theta"]),
    )


def gpytorch(given: Arrays) -> Side:
    import gpytorch as gpt
    import torch

    torch.set_default_dtype(torch.float64)
    X, y, Z, new, theta = (torch.tensor(given[name]) for name in ("X", "y", "Z", "new", "theta"))

    class Sparse(gpt.models.ExactGP):
        def forward(self, points: torch.Tensor) -> gpt.distributions.MultivariateNormal:
            return gpt.distributions.MultivariateNormal(self.level(points), self.kernel(points))

    model = Sparse(X, y, gpt.likelihoods.GaussianLikelihood())
    kernel = gpt.kernels.ScaleKernel(gpt.kernels.RBFKernel(ard_num_dims=8))
    kernel.base_kernel.lengthscale, kernel.outputscale = theta[:8].exp(), theta[8].exp()
    model.kernel = gpt.kernels.InducingPointKernel(kernel, Z, model.likelihood)
    model.kernel.inducing_points.requires_grad_(False)
    model.level = gpt.means.ConstantMean()
    model.likelihood.noise, model.level.constant = theta[9].exp(), theta[10]
    objective = gpt.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

    def evaluate() -> tuple:
        bound = objective(model(X), y) * len(y)
        gradients = torch.autograd.grad(bound, [p for p in model.parameters() if p.requires_grad])
        return bound.item(), torch.cat([g.ravel() for g in gradients]).numpy()

    def predict() -> tuple:
        with torch.no_grad():
            found = model.likelihood(model.eval()(new))
            return found.mean.numpy(), found.variance.numpy()

    return evaluate, predict


def run(name: str, file: str, predicting: bool) -> dict:
    evaluate, predict = globals()[name.lower()](dict(np.load(file)))
    bound, gradient = evaluate()
    seconds = min(timeit.repeat(evaluate, number=1, repeat=2))
    result = {"ms": 1e3 * seconds, "bound": float(bound), "largest slope": float(np.abs(gradient).max())}
    return result | ({"prediction": np.array(predict()).tolist()} if predicting else {})
