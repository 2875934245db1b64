"""A model as a few plain choices, from which follow its `GP` and its description in words."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesgp.automatic.series import Season, Series, Shift, series_terms
from bayesgp.data import Data
from bayesgp.data.calendar import usual_gap
from bayesgp.gp import GP
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.categories import Group
from bayesgp.kernels.stationary import Matern12, Matern32, Matern52
from bayesgp.likelihoods.families import check_likelihood
from bayesgp.likelihoods.noise import VaryingNoise
from bayesgp.likelihoods.rows import rough_function
from bayesgp.results.checks.structure import CALENDAR

_MANY_LABELS = 12  # A column with more gives each a level, and not a function.
_SMOOTHNESS = {Matern52: "smooth", Matern32: "fairly rough", Matern12: "rough"}
_LIKELIHOODS = {
    "bernoulli": "{y} has two classes, so the function is the probability of the second.",
    "binomial": "{y} counts successes out of trials, so the function is their probability.",
    "negative_binomial": "{y} holds counts, so the function is their rate, about which they may vary more than Poisson counts do.",
    "student_t": "Some rows are outliers, so the noise has heavy tails, and they hardly sway the fit.",
}


@dataclass(frozen=True)
class Recipe:
    """With a `time`, that column gets the kernel for a series, one for each label of `by`. The others get the `smooth` one.

    `held` has the keywords of `GP` that the user set, which stand whatever else is chosen.
    """

    held: Mapping[str, Any] = field(default_factory=dict, compare=False)
    likelihood: str = "gaussian"
    transform: str | None = None
    time: str | None = None
    by: str | None = None
    seasons: tuple[Season, ...] = ()
    local_time: bool = False
    shifts: tuple[Shift, ...] = ()
    smooth: Any = Matern52
    linear: tuple[str, ...] = ()
    logged: tuple[str, ...] = ()
    sphere: tuple[str, ...] = ()
    noise_columns: tuple[str, ...] = ()
    replicates: bool = False

    def columns(self, data: Data) -> tuple[list[str], list[str]]:
        """Those that the smooth kernel reads, and those of groups. Constant ones and the user's covariates are left out."""
        mean = self.held.get("mean")
        skipped = (self.time, self.by, *(mean if isinstance(mean, list | tuple) else ()))
        used = [
            c
            for c, span in zip(data.inputs.columns, np.ptp(data.X, axis=0), strict=True)
            if span and c.name not in skipped
        ]
        groups = [c.name for c in used if len(c.categories) > _MANY_LABELS]
        return [c.name for c in used if c.name not in groups], groups

    def _smooth_term(self, data: Data, names: list[str]) -> Kernel:
        plain = [name for name in names if name not in self.sphere]
        factors = [self.smooth(columns=list(self.sphere), metric="sphere")] if self.sphere else []
        if plain:
            factors.append(self.smooth(columns=None if plain == data.inputs.names else plain))
        kernel = functools.reduce(operator.mul, factors)
        return kernel.warp("log", columns=list(self.logged)) if self.logged else kernel

    def _series_terms(self, data: Data, settings: dict[str, Any]) -> list[Kernel]:
        """It also sets the prior of the noise."""
        assert self.time is not None
        likelihood = check_likelihood(settings["likelihood"])
        z, _ = rough_function(likelihood, replace(data, y=np.log(data.y)) if settings["transform"] else data)
        labels = data.X[:, data.inputs.position(self.by)] if self.by else np.zeros(data.rows)
        position = data.inputs.position(self.time)
        x, time = data.X[:, position], data.inputs.columns[position]
        rows = Series(time, x, z[:, 0], self.by, labels, likelihood.has_noise, self.local_time)
        terms, noise = series_terms(rows, self.seasons, self.shifts)
        if likelihood.has_noise and not {"noise_sd", "noise_variance"} & settings.keys():
            settings["noise_sd"] = noise
        return terms + ([Group(self.by, name="offset")] if self.by else [])

    def gp(self, data: Data) -> GP:
        settings: dict[str, Any] = {
            "likelihood": self.likelihood,
            "transform": self.transform,
            "mean": list(self.linear),
        }
        if self.noise_columns:
            settings["noise_sd"] = VaryingNoise(columns=self.noise_columns)
        settings |= self.held
        (names, groups), terms = self.columns(data), self._series_terms(data, settings) if self.time else []
        if names:
            terms.append(self._smooth_term(data, names))
        terms += [Group(name) for name in groups]
        if self.replicates:  # A length scale far below any gap makes a level for each distinct input.
            along = [
                name
                for name in (self.time, *names)
                if name and not data.inputs.columns[data.inputs.position(name)].categories
            ]
            lengths = [
                float(f"{usual_gap(data.X[:, data.inputs.position(name)]) / 1e4:.1g}") for name in along
            ]
            terms.append(Matern12(lengths, columns=along, name="replicates"))
        if not terms:
            if data.rows == 1:
                raise ValueError("There is only one row, which is too little to choose a model from.")
            raise ValueError(
                f"Every input is constant or a covariate, which leaves a GP nothing to read: {data.inputs.names}."
            )
        return GP(functools.reduce(operator.add, terms), **settings)

    def _on_series(self, data: Data) -> list[str]:
        assert self.time is not None
        column = data.inputs.columns[data.inputs.position(self.time)]
        each = f" for each {self.by}" if self.by else ""
        found = [
            f"Along {self.time} it is a series{each}: a level that wanders, a trend whose slope may change, and short-term memory."
        ]
        unit = "" if column.kind == "number" else " days"
        for season in self.seasons:
            every = CALENDAR.get(season.period) if column.kind == "date" and season.exact else None
            about = "" if season.exact else "about "
            found.append(
                f"A season may repeat every {every or f'{about}{season.period:.6g}{unit}'}, and change slowly."
            )
        if self.likelihood == "student_t":
            found.append(
                "A forecast leaves outliers out. If they are holidays or other known events, mark them in a column."
            )
        if self.seasons and self.local_time:
            found.append("Seasons follow the local clock, through its changes for summer time.")
        for shift in self.shifts:
            where = column.decode(np.array([shift.location]))[0]
            found.append(
                f"The level shifts at {np.datetime_as_string(where, 'D') if column.kind == 'date' else where}."
            )
        return found

    def describe(self, data: Data) -> list[str]:
        y, (names, groups) = data.outputs.names[0], self.columns(data)
        if y in data.inputs.names:  # A pandas Series computed from a column keeps that one's name.
            y = "The output"
        labelled = [name for name in names if data.inputs.columns[data.inputs.position(name)].categories]
        found = [_LIKELIHOODS[self.likelihood].format(y=y)] if self.likelihood in _LIKELIHOODS else []
        if self.transform:
            found.append(
                f"{y} is positive and varies in proportion to its size, so its logarithm is modelled."
            )
        found += self._on_series(data) if self.time else []
        constant = [
            name for name, span in zip(data.inputs.names, np.ptp(data.X, axis=0), strict=True) if not span
        ]
        sentences = {
            f"{y} is a {_SMOOTHNESS[self.smooth]} function of {{}}.": [n for n in names if n not in labelled],
            "It may differ between the labels of {}.": labelled,
            "It may have a linear trend along {}, which carries on beyond the rows.": self.linear,
            "Distances along {} are measured in logarithms, as the values span decades.": self.logged,
            "{} are a place on the globe.": self.sphere,
            "Each label of {} has a level of its own, and a new label gets the population's.": groups,
            "The noise varies with {}.": self.noise_columns,
            "The constant column(s) {} are left out.": constant,
        }
        found += [
            sentence.replace("{}", ", ".join(columns)) for sentence, columns in sentences.items() if columns
        ]
        if self.replicates:
            found.append(
                "Replicates at equal inputs share an error, so together they count about as one row."
            )
        return found
