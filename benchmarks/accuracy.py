"""Held-out accuracy with no tuning, beside scikit-learn and GPyTorch as their own examples set them up.

Tables are split at random: concrete in half, the others four to one. The two series are cut at several
dates, the first being the published one, and forecast. Figures are means over splits ± standard errors.
Targets for NUTS: a log density within a standard error of the best peer's, and above it on small data; a
coverage of 0.92 to 0.98; no divergences.
"""

import warnings

import numpy as np

from benchmarks import harness, peer_models

SPLITS = {"concrete": 5, "yacht": 10, "mcycle": 30, "meuse": 30, "airline": 5, "mauna_loa": 5}
PUBLISHED = {  # Lalchand and Rasmussen (2020), with a squared exponential and splits of their own.
    "concrete": "RMSE 6.12 and log density -3.19 by type-II ML; 5.47 and -3.06 by NUTS",
    "airline": "RMSE 21.08 and log density -4.62 by type-II ML; 16.47 and -4.31 by NUTS, at the first cut",
}


def sem(values):
    return np.std(values, axis=0, ddof=1) / np.sqrt(len(values))


def splits(case, count):
    rows = len(case.y)
    for k in range(count):
        if case.form == "matern52":
            order, cut = (
                np.random.default_rng(k).permutation(rows),
                rows // 2 if case.name == "concrete" else rows * 4 // 5,
            )
            yield order[:cut], order[cut:]
        else:
            cut, ahead = (100 - 10 * k, 44) if case.name == "airline" else (401 - 48 * k, 120)
            yield np.arange(cut), np.arange(cut, cut + ahead)


def standardized(X, X_new, form):
    """The series keep their unit, so that the period stays one year."""
    scale = X.std(axis=0) if form == "matern52" else 1.0
    return (X - X.mean(axis=0)) / scale, (X_new - X.mean(axis=0)) / scale


def scikit_learn(X, y, X_new, form):
    return peer_models.sklearn_model(X, form).fit(X, y).predict(X_new, return_std=True)


def gpytorch(X, y, X_new, form):
    """The exact-GP tutorial, with 200 steps of Adam where it has 50, and a length scale per column."""
    import gpytorch as gpt
    import torch
    from gpytorch.kernels import MaternKernel, PeriodicKernel, RBFKernel, RQKernel, ScaleKernel

    torch.set_default_dtype(torch.float64)
    if form == "matern52":
        kernel = ScaleKernel(MaternKernel(2.5, ard_num_dims=X.shape[1]))
    else:
        periodic = PeriodicKernel().initialize(period_length=1.0)
        periodic.raw_period_length.requires_grad = False
        kernel = ScaleKernel(RBFKernel().initialize(lengthscale=50.0))
        kernel += ScaleKernel(periodic * RBFKernel().initialize(lengthscale=100.0))
        if form == "mauna_loa":
            kernel += ScaleKernel(RQKernel()) + ScaleKernel(RBFKernel().initialize(lengthscale=0.1))

    class Model(gpt.models.ExactGP):
        def forward(self, x):
            return gpt.distributions.MultivariateNormal(self.level(x), self.kernel(x))

    points, values = torch.tensor(X), torch.tensor((y - y.mean()) / y.std())
    model = Model(points, values, gpt.likelihoods.GaussianLikelihood())
    model.level, model.kernel = gpt.means.ConstantMean(), kernel
    optimizer, objective = (
        torch.optim.Adam(model.parameters(), lr=0.1),
        gpt.mlls.ExactMarginalLogLikelihood(model.likelihood, model),
    )
    for _ in range(200):
        optimizer.zero_grad()
        (-objective(model(points), values)).backward()
        optimizer.step()
    with torch.no_grad():
        result = model.eval().likelihood(model(torch.tensor(X_new)))
        return y.mean() + y.std() * result.mean.numpy(), y.std() * result.stddev.numpy()


PEERS = {"scikit-learn": scikit_learn, "GPyTorch": gpytorch}


def peer_scores(name, X, y, form, parts):
    X, y, scores = np.array(X), np.array(y), []
    for train, test in parts:
        points, new = standardized(X[train], X[test], form)
        mean, sd = PEERS[name](points, y[train], new, form)
        z = (y[test] - mean) / sd
        scores.append(
            [
                np.sqrt(np.mean((z * sd) ** 2)),
                np.mean(-(z**2) / 2 - np.log(sd * np.sqrt(2 * np.pi))),
                np.mean(abs(z) < 1.96),
            ]
        )
    return scores


def own_scores(fit, X, y):
    prediction = fit.predict(X)
    covered = (prediction.y_lower.values < y) & (y < prediction.y_upper.values)
    return (
        np.sqrt(np.mean((prediction.f_mean.values - y) ** 2)),
        fit.log_density(X, y).mean(),
        covered.mean(),
    )


def main():
    from benchmarks import problems

    parser = harness.parser(__doc__)
    parser.add_argument("--cases", nargs="+", default=SPLITS, choices=SPLITS)
    parser.add_argument("--splits", type=int, help="by default, more on smaller data")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    pythons = harness.available(list(PEERS), options)
    for case in filter(None, (problems.whole(name, options.data) for name in options.cases)):
        X, y, parts = (
            case.X,
            case.y,
            [(a.tolist(), b.tolist()) for a, b in splits(case, options.splits or SPLITS[case.name])],
        )
        scores, divergences = {"type-II ML": [], "NUTS": []}, 0
        for train, test in parts:
            posterior = case.gp.sample(X[train], y[train], random_seed=1, progressbar=False)
            divergences += int(posterior._tree["sample_stats"]["diverging"].sum())
            scores["NUTS"].append(own_scores(posterior, X[test], y[test]))
            scores["type-II ML"].append(
                own_scores(case.gp.find_MAP(X[train], y[train], priors=False), X[test], y[test])
            )
        for name, python in pythons.items():
            scores[name] = harness.isolated(
                "benchmarks.accuracy:peer_scores",
                name,
                X.tolist(),
                y.tolist(),
                case.form,
                parts,
                python=python,
                threads=None,
            )
        print(f"{case.name}: RMSE, log predictive density, 95% coverage; {divergences} divergences")
        for name, table in scores.items():
            cells = zip(np.mean(table, axis=0), sem(table), strict=True)
            print(
                f"    {name:13}" + "".join(f"{mean:9.3f} ± {error:.3f}" for mean, error in cells), flush=True
            )
        if pythons:
            best = max(pythons, key=lambda name: np.mean(scores[name], axis=0)[1])
            gains = np.subtract(scores["NUTS"], scores[best])[:, 1]
            print(f"    NUTS less {best}, split by split: {gains.mean():.4f} ± {sem(gains):.4f}")
        if case.name in PUBLISHED:
            print(
                f"    published: {PUBLISHED[case.name]}. Ours by NUTS on the first split: {np.round(scores['NUTS'][0][:2], 2)}"
            )


if __name__ == "__main__":
    main()
