"""A seed's model, method and table."""

import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

import bayesgp as bg
from together.terms import BY_GROUP, SHARED, TERMS

# The rows of the table: those of the first fit, those of the update, and those that no fit sees.
FIRST, ADDED, NEW = np.arange(20), np.arange(20, 24), np.arange(24, 29)
LIKELIHOODS = {
    "gaussian": {"noise_variance": 0.15},
    "student_t": {"noise_variance": 0.25, "nu": 8.0},
    "poisson": {},
    "negative_binomial": {"alpha": 6.0},
    "gamma": {"alpha": 5.0},
    "bernoulli": {},
    "binomial": {},
}
_ROW_DATA = {
    "gaussian": [None, None, None, "yerr", "censored"],
    "student_t": [None, "censored"],
    "poisson": [None, "exposure"],
    "negative_binomial": [None, "exposure"],
    "gamma": [None, "censored"],
    "bernoulli": [None],
    "binomial": ["trials"],
}
_MEANS = [0.5, "constant", "linear", ["age"], ["arm"], ["arm", "age"], ["age", "t", "arm"]]
# With so many neighbours and points, the approximations are exact.
SOLVERS = {
    "auto": "auto",
    "state_space": bg.StateSpace(),
    "kronecker": bg.Kronecker(),
    "grouped": bg.Grouped(),
    "vecchia": bg.Vecchia(neighbors=30),
    "inducing": bg.Inducing(points=30),
}
_TERMS_THAT_SUIT = {"state_space": ["rough", "smooth", "walk", "trend"], "kronecker": ["surface"]}


@dataclass(frozen=True)
class Case:
    """`values` has every hyperparameter by its name in the posterior, and `free` names those that the GP leaves open."""

    seed: int
    method: str
    likelihood: str
    transform: str | None
    row_data: str | None
    mean: object
    terms: list[str]
    solver: str
    dated: bool
    values: dict
    free: list[str]

    def __str__(self):
        parts = [
            self.method,
            self.likelihood,
            self.transform,
            self.row_data,
            self.mean,
            *self.terms,
            self.solver,
        ]
        return " ".join(str(part) for part in [*parts, "dated" if self.dated else None] if part)

    @property
    def covariates(self):
        return self.mean if isinstance(self.mean, list) else []

    @property
    def columns(self):
        read = [column for name in self.terms for column in TERMS[name].columns]
        return sorted({*read, *self.covariates})

    @property
    def is_gaussian(self):
        return self.likelihood == "gaussian" and self.row_data != "censored"

    def gp(self):
        fixed = {name: value for name, value in self.values.items() if name not in self.free}
        kernels = [
            TERMS[name].build(name=name, **{key: fixed.get(f"{name}_{key}") for key in TERMS[name].settings})
            for name in self.terms
        ]
        family = getattr(bg.likelihoods, self.likelihood.title().replace("_", ""))
        settings = {key: fixed.get(key) for key in LIKELIHOODS[self.likelihood]}
        return bg.GP(
            reduce(operator.add, kernels),
            self.mean,
            settings.pop("noise_variance", None),
            SOLVERS[self.solver],
            likelihood=family(**settings),
            transform=self.transform,
        )

    def inputs(self, rows):
        """As the user holds them."""
        X = rows[self.columns]
        if self.dated and "t" in X:
            return X.assign(t=pd.Timestamp("2021-03-01") + pd.to_timedelta(X["t"], unit="D"))
        return X

    def extras(self, rows):
        return {self.row_data: rows[self.row_data]} if self.row_data else {}


def draw_case(seed):
    """Most draws combine features that go together, and some are left to chance."""
    rng = np.random.default_rng(seed)

    def pick(options):
        return list(options)[rng.integers(len(options))]

    solver, careless = pick(["auto", "grouped", *SOLVERS]), rng.random() < 0.1
    plain = rng.random() < 0.5 or (solver == "kronecker" and not careless)
    likelihood = "gaussian" if plain else pick(LIKELIHOODS)
    transformable = careless or "noise_variance" in LIKELIHOODS[likelihood]
    transform = pick([None, "log", "boxcox"]) if transformable else None
    row_data = None if solver == "kronecker" else pick(_ROW_DATA[likelihood])
    suitable = SHARED if careless else _TERMS_THAT_SUIT.get(solver, SHARED)
    terms = list(dict.fromkeys(pick(suitable) for _ in range(pick([1, 1, 2]))))
    if solver == "grouped" or (suitable is SHARED and rng.random() < 0.5):
        terms += dict.fromkeys(pick(BY_GROUP) for _ in range(pick([1, 2])))
    method, mean = pick(["point", "point", "point", "draws", "draws", "MAP", "ML", "sample"]), pick(_MEANS)

    values = {f"{name}_{key}": value for name in terms for key, value in TERMS[name].settings.items()}
    values |= LIKELIHOODS[likelihood]
    # Without priors, so few rows would let most hyperparameters run off to where no reference is accurate.
    open_to_choice = [name for name in values if method != "ML" or name == f"{terms[0]}_variance"]
    free = [name for name in open_to_choice if rng.random() < 0.5 or name == f"{terms[0]}_variance"]
    learned = {f"{name}_{k}": value for name in terms for k, value in (TERMS[name].learned or {}).items()}
    if "soils" in terms:
        learned["category_variance"] = 0.2
    if "line_variance" in free and not isinstance(mean, float):
        learned |= {"line_pivot": 1.5, "line_intercept_ratio": 0.8}
    if transform == "boxcox":
        learned["power"] = pick([-0.3, 0.4])
    if mean in ("constant", "linear"):
        learned["mean"] = 0.4
    case = Case(
        seed, method, likelihood, transform, row_data, mean, terms, solver, pick([True, False]), values, free
    )
    if mean == "linear":
        numbers = [column for column in case.columns if column not in ("id", "site", "soil")]
        learned["slope"] = 0.01 * np.squeeze(np.arange(1, len(numbers) + 1))
    values.update(learned)
    free.extend(learned)
    return case


def draw_inputs(case):
    """The first rows are a shuffled grid. The later ones bring earlier times, later times and new groups."""
    rng, count = np.random.default_rng([case.seed, 1]), NEW[-1] + 1
    order = rng.permutation(len(FIRST))
    t = np.r_[np.array([1, 2, 3.5, 6, 9])[order % 5], 0.5, 6, 10, 4.25, 0.25, 2, 5.5, 11, 12]
    if case.solver == "state_space":  # It refuses rows before the origin that a walk was given.
        t[ADDED[0]] = 1.5
    if case.solver != "kronecker" and rng.random() < 0.5:
        t += rng.integers(0, 8, count) / 16
    return pd.DataFrame(
        {
            "t": t,
            "dose": np.r_[np.array([0.3, 1, 2, 4])[order // 5], rng.uniform(0.2, 5, count - len(FIRST))],
            "lon": rng.uniform(160, 200, count),
            "lat": rng.uniform(30, 65, count),
            "age": rng.normal(50, 10, count),
            "arm": np.r_[
                rng.permutation(np.resize(["low", "none", "high"], 20)), ["none", "low", "high"] * 3
            ],
            "soil": np.r_[
                rng.permutation(np.resize(["sand", "clay", "peat"], 20)), ["peat", "clay", "sand"] * 3
            ],
            "id": np.r_[rng.permutation(np.resize([3, 5, 8, 13, 21, 34], 20)), 5, 4, 4, 21, 8, 4, 99, 99, 3],
            "site": np.r_[rng.permutation(np.resize(list("bcd"), 20)), list("abcdbazdc")],
            "yerr": rng.uniform(0.05, 0.3, count),
            "exposure": rng.uniform(0.5, 4, count),
            "trials": rng.integers(1, 9, count),
        }
    )
