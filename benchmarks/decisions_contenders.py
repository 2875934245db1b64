"""One run of each optimiser on the unit cube. Each is a generator, which yields a point and is sent its value."""

import time
import warnings

import numpy as np
from scipy.stats import qmc

from benchmarks.decisions_functions import HELD_OUT, TUNING

FIRST_RUNS, STEPS = 10, 25
NOISE = 0.1  # Times the function's sd over its box.


def botorch(X, y, seed):
    import torch
    from botorch.acquisition import LogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    X, y = torch.tensor(X), -torch.tensor(y)[:, None]
    bounds = torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(1, X.shape[1])
    while True:
        model = SingleTaskGP(X, y)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        acquisition = LogExpectedImprovement(model, model.posterior(X).mean.max().detach())
        point, _ = optimize_acqf(acquisition, bounds, q=1, num_restarts=10, raw_samples=512)
        value = yield point[0].numpy()
        X, y = torch.cat([X, point]), torch.cat([y, torch.tensor([[-value]], dtype=torch.float64)])


def optuna(X, y, seed):
    import optuna
    import torch

    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {f"x{k}": optuna.distributions.FloatDistribution(0, 1) for k in range(X.shape[1])}
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed, n_startup_trials=len(X)))
    for row, value in zip(X, y, strict=True):
        given = dict(zip(space, row, strict=True))
        study.add_trial(optuna.trial.create_trial(params=given, distributions=space, value=value))
    while True:
        trial = study.ask(space)
        study.tell(trial, (yield np.array([trial.params[name] for name in space])))


def _rounds(fit, seed, **options):
    rng, inputs = np.random.default_rng(seed), dict.fromkeys(fit.data.inputs.names, (0, 1))
    while True:
        row = fit.suggest(inputs, goal="minimize", random_seed=rng).to_numpy()
        fit = fit.update(row, [(yield row[0])], random_seed=rng, **options)


def manual(X, y, seed):
    """The loop of docs/decisions.md, with the prior of Hvarfner et al. (2024), which is BoTorch's default too."""
    import bayesgp as bg

    prior = bg.Prior("LogNormal", mu=np.sqrt(2) + np.log(X.shape[1]) / 2, sigma=np.sqrt(3))
    return _rounds(bg.GP(bg.Matern52(prior)).find_MAP(X, y, random_seed=seed), seed, starts=1)


def default_priors(X, y, seed):
    import bayesgp as bg

    return _rounds(bg.GP(bg.Matern52()).find_MAP(X, y, random_seed=seed), seed, starts=2)


def run(contender, name, noisy, seed, steps=STEPS):
    """The regret of the best point that was run, and the mean CPU seconds of a step after the first."""
    function, rng = (TUNING | HELD_OUT)[name], np.random.default_rng(seed)
    columns = len(function.bounds)
    sd = noisy * NOISE * np.std([function(x) for x in np.random.default_rng(0).random((1000, columns))])
    X = qmc.LatinHypercube(columns, rng=rng).random(FIRST_RUNS)
    truths = [function(x) for x in X]
    optimiser = globals()[contender](X, truths + sd * rng.standard_normal(len(X)), seed)
    truths.append(function(next(optimiser)))
    start = time.process_time()
    for _ in range(steps - 1):
        truths.append(function(optimiser.send(truths[-1] + sd * rng.standard_normal())))
    return min(truths) - function.minimum, (time.process_time() - start) / (steps - 1)


def runs(contender, cases):
    """`cases` has the arguments of `run`. A short run goes first, so that no timing includes compiling."""
    warnings.simplefilter("ignore")
    results = []
    for case in cases:
        run(contender, *case, steps=2)
        results.append(run(contender, *case))
    return results
