"""A case's posterior for given hyperparameters: in closed form, or by importance sampling of the function."""

import json

import numpy as np
import reference
from scipy import optimize, special, stats

from together.cases import FIRST, draw_inputs
from together.terms import TERMS, same

_SAMPLES = 20_000
_NODES, _WEIGHTS = special.roots_hermitenorm(40)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


def distribution(case, h, rows, f):
    """Of y, or of its transform, given the function's values on the rows."""
    exposure = rows["exposure"].to_numpy() if case.row_data == "exposure" else 1.0
    match case.likelihood:
        case "gaussian":
            return stats.norm(f, np.sqrt(noise(case, h, rows)))
        case "student_t":
            return stats.t(h["nu"], f, np.sqrt(h["noise_variance"]))
        case "poisson":
            return stats.poisson(exposure * np.exp(f))
        case "negative_binomial":
            return stats.nbinom(h["alpha"], h["alpha"] / (h["alpha"] + exposure * np.exp(f)))
        case "gamma":
            return stats.gamma(h["alpha"], scale=np.exp(f) / h["alpha"])
    return stats.binom(rows["trials"].to_numpy() if case.row_data == "trials" else 1, special.expit(f))


def noise(case, h, rows):
    if case.row_data != "yerr":
        return np.full(len(rows), h["noise_variance"])
    relative = case.transform and "y" in rows
    return h["noise_variance"] + (rows["yerr"] / (rows["y"] if relative else 1)).to_numpy() ** 2


def kernel(case, h, A, B, first, terms=None):
    total = np.zeros((len(A), len(B)))
    for name in terms or case.terms:
        own = {key.removeprefix(f"{name}_"): value for key, value in h.items() if key.startswith(f"{name}_")}
        total += own["variance"] * TERMS[name].formula(A, B, own, first)
    if "soils" in case.terms and not terms:
        total += h["category_variance"] * same(A, B, "soil")
    return total


def simulate(case):
    """The case's table, with a y from a model like its own."""
    table, rng = draw_inputs(case), np.random.default_rng([case.seed, 2])
    covariance = kernel(case, case.values, table, table, table.iloc[FIRST])
    f = 0.5 + rng.multivariate_normal(np.zeros(len(table)), covariance, method="eigh")
    if case.covariates:
        f += 0.02 * (table["age"].to_numpy() - 50) + 0.3 * (table["arm"] == "low").to_numpy()
    y = distribution(case, case.values, table, f).rvs(random_state=rng)
    if case.transform:
        y = np.exp(y)
    low, high = np.quantile(y, [0.15, 0.9]) if case.row_data == "censored" else (-np.inf, np.inf)
    return table.assign(y=np.clip(y, low, high), censored=1 * (y > high) - 1 * (y < low))


class Truth:
    """The function given the rows `seen`. Centres and origins are those of the rows `first`.

    The prior of any coefficients is a choice and not a result, so it is read from the fit's `anchors`.
    """

    def __init__(self, case, h, seen, first, anchors):
        self.case, self.h, self.seen, self.first, self.anchors = case, h, seen, first, json.loads(anchors)
        prior = self._prior(seen, seen)
        if case.is_gaussian:
            z, log_slope = self._transformed(seen["y"].to_numpy())
            self._precision = np.linalg.inv(S := prior + np.diag(noise(case, h, seen)))
            self._solved = self._precision @ (z - self._mean(seen))
            self.evidence = reference.log_likelihood(S, z - self._mean(seen)) + log_slope.sum()
        else:
            self._sample(prior)

    def _features(self, rows):
        if not self.case.covariates:
            return np.zeros((len(rows), 0))
        parts = [
            [rows["arm"] == "low", rows["arm"] == "none"] if name == "arm" else [rows[name]]
            for name in self.case.covariates
        ]
        return np.column_stack(sum(parts, [])).astype(float)

    def _effects(self, rows):
        """The mean's linear effects are this matrix times standard normal numbers."""
        if not self.case.covariates:
            return self._features(rows)
        centred = self._features(rows) - self._features(self.first).mean(axis=0)
        return np.column_stack([np.ones(len(rows)), centred]) @ np.array(self.anchors["covariate_loadings"])

    def _prior(self, A, B):
        return kernel(self.case, self.h, A, B, self.first) + self._effects(A) @ self._effects(B).T

    def _mean(self, rows):
        if self.case.covariates:
            return np.full(len(rows), self.anchors["mean_level"][0])
        if self.case.mean != "linear":
            return np.full(len(rows), self.h.get("mean", self.case.mean))
        numbers = [column for column in self.case.columns if column not in ("id", "site", "soil")]
        return self.h["mean"] + (rows[numbers] - self.first[numbers].mean()).to_numpy() @ np.ravel(
            self.h["slope"]
        )

    def _transformed(self, y):
        """y on the function's scale, and the logarithm of that transform's slope."""
        if self.case.transform is None:
            return y, np.zeros(np.shape(y))
        if self.case.transform == "log":
            return np.log(y), -np.log(y)
        power, known = self.h["power"], self.first["y"].to_numpy()
        g = stats.gmean(known)
        curved = np.maximum(y, known.min()) if power > 0 else np.minimum(y, known.max())
        slope = (curved / g) ** power
        return special.boxcox(curved / g, power) + np.log(g) + slope * np.log(y / curved), np.log(slope / y)

    def _inverse_link(self, f):
        if self.case.likelihood in ("bernoulli", "binomial"):
            return special.expit(f)
        if self.case.transform == "boxcox":
            log_y = np.linspace(-60, 60, 240_001)
            return np.exp(np.interp(f, self._transformed(np.exp(log_y))[0], log_y))
        return np.exp(f) if self.case.transform or "noise_variance" not in self.h else f

    def _log_likelihood(self, rows, f):
        """Of each row, along the last axis."""
        z, log_slope = self._transformed(rows["y"].to_numpy())
        given = distribution(self.case, self.h, rows, f)
        if hasattr(given.dist, "logpmf"):
            return given.logpmf(z)
        result, side = given.logpdf(z) + log_slope, rows["censored"].to_numpy()
        for k in np.flatnonzero(side):
            one = distribution(self.case, self.h, rows.iloc[[k]], f[..., [k]])
            result[..., [k]] = one.logsf(z[k]) if side[k] > 0 else one.logcdf(z[k])
        return result

    def _sample(self, prior):
        """The function is mean + root @ u, for a standard normal u. The proposal for u is a Student t at its mode."""
        variances, axes = np.linalg.eigh(prior)
        kept = variances > 1e-11 * variances.max()
        root, mean, step = axes[:, kept] * np.sqrt(variances[kept]), self._mean(self.seen), 1e-4

        def local(u):
            f = mean + root @ u + np.array([[-step], [0], [step]])
            before, at, after = self._log_likelihood(self.seen, f)
            curvature = np.maximum((2 * at - before - after) / step**2, 0.0)
            gradient = u - root.T @ (after - before) / (2 * step)
            return u @ u / 2 - at.sum(), gradient, np.eye(len(u)) + root.T * curvature @ root

        mode = optimize.minimize(
            lambda u: local(u)[:2],
            np.zeros(kept.sum()),
            jac=True,
            hess=lambda u: local(u)[2],
            method="trust-exact",
        ).x
        centre, spread = mode, np.linalg.inv(local(mode)[2])
        for count in (
            _SAMPLES // 4,
            _SAMPLES,
        ):  # The first round moves the proposal from the mode to the mean.
            proposal = stats.multivariate_t(centre, spread, df=20, seed=0)
            u = proposal.rvs(count).reshape(count, -1)
            log_weights = self._log_likelihood(self.seen, mean + u @ root.T).sum(axis=1) - proposal.logpdf(u)
            log_weights += stats.norm.logpdf(u).sum(axis=1)
            weights = special.softmax(log_weights)
            centre, spread = weights @ u, np.atleast_2d(np.cov(u.T, aweights=weights))
        assert 1 / np.sum(weights**2) > 1000, "The reference has too few effective samples."
        whitener = axes[:, kept] / np.sqrt(variances[kept])
        self.evidence = special.logsumexp(log_weights) - np.log(_SAMPLES)
        self._solved = whitener @ centre
        self._precision = whitener @ (np.eye(len(centre)) - spread) @ whitener.T

    def latent(self, rows):
        """The mean and the covariance."""
        cross = self._prior(rows, self.seen)
        covariance = self._prior(rows, rows) - cross @ self._precision @ cross.T
        return self._mean(rows) + cross @ self._solved, covariance

    def component(self, rows, name):
        """The mean of one term."""
        return kernel(self.case, self.h, rows, self.seen, self.first, [name]) @ self._solved

    def coefficients(self):
        """The mean and the covariance."""
        cross = np.array(self.anchors["covariate_loadings"])[1:]
        prior, cross = cross @ cross.T, cross @ self._effects(self.seen).T
        return cross @ self._solved, prior - cross @ self._precision @ cross.T

    def function(self, rows):
        """The mean after the inverse link. Like expectation propagation, it takes the function to be Gaussian."""
        mean, covariance = self.latent(rows)
        return _WEIGHTS @ self._inverse_link(mean + np.sqrt(np.diag(covariance)) * _NODES[:, None])

    def log_density(self, rows):
        """Of each row alone."""
        mean, covariance = self.latent(rows)
        sd = np.sqrt(np.diag(covariance))
        if self.case.is_gaussian:
            z, log_slope = self._transformed(rows["y"].to_numpy())
            return stats.norm.logpdf(z, mean, np.sqrt(sd**2 + noise(self.case, self.h, rows))) + log_slope
        nodes = np.linspace(-9, 9, 1801)[:, None]
        terms = self._log_likelihood(rows, mean + sd * nodes) + stats.norm.logpdf(nodes)
        return special.logsumexp(terms, axis=0) + np.log(0.01)
