"""Where the search for a model starts, and what it tries next."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.automatic.recipe import Recipe
from bayesgp.automatic.series import Season, lacks_detail, likeliest_shift
from bayesgp.data import Data, clock
from bayesgp.data.calendar import DAYS_IN_MONTH, regular_step, usual_gap
from bayesgp.kernels.metrics import geographic_columns
from bayesgp.kernels.stationary import Matern12, Matern32, Matern52
from bayesgp.likelihoods.families import check_likelihood
from bayesgp.results.checks import noise, structure
from bayesgp.results.checks.finding import Finding
from bayesgp.results.checks.residuals import Residuals

_FEWEST_TIMES = 3
_MOST_SEASONS, _MOST_SHIFTS = 3, 2
_WIDE_DEGREES = 15  # Over such a range, a map's distortion matters.
# In nats of log evidence: how much better a model must be than the one that it would replace.
_SLIGHT, _CLEAR = 1.0, 4.0


@dataclass(frozen=True)
class Proposal:
    """Changes to a recipe, and the gain in log evidence that would justify them."""

    changes: dict[str, Any]
    hurdle: float = _SLIGHT


def has_two_classes(y: Any) -> bool:
    """Labels or booleans, or 0 and 1. Two other numbers are numbers."""
    if np.ndim(y) > 1 and np.shape(y)[1] > 1:
        return False
    values = pd.Series(np.ravel(np.asarray(y, dtype=object))).infer_objects().dropna()
    return values.nunique() == 2 and (
        not pd.api.types.is_numeric_dtype(values) or bool(values.isin([0, 1]).all())
    )


def _could_be_counts(data: Data) -> bool:
    y = data.y
    whole = (
        y.shape[1] == 1
        and y.min() >= 0
        and not np.any(y % 1)
        and not {"yerr", "censored"} & data.row_data.keys()
    )
    return bool(whole and (y.min() == 0 or (np.median(y) < 30 and data.rows >= 12)))


def _time_and_series(data: Data, recipe: Recipe) -> tuple[str | None, str | None]:
    """The only column of dates or else the only quantity, and a column that tells apart series with the same times."""
    names, groups = recipe.columns(data)
    columns = [data.inputs.columns[data.inputs.position(name)] for name in names + groups]
    quantities = [c.name for c in columns if c.kind == "date"] or [
        c.name for c in columns if not c.categories
    ]
    if len(quantities) != 1 or data.y.shape[1] > 1:
        return None, None
    x = data.X[:, data.inputs.position(quantities[0])]
    if len(np.unique(x)) < _FEWEST_TIMES:
        return None, None
    for column in (c for c in columns if c.categories and len(np.unique(x)) < 0.7 * len(x)):
        if (
            not pd.DataFrame({"x": x, "label": data.X[:, data.inputs.position(column.name)]})
            .duplicated()
            .any()
        ):
            return quantities[0], column.name
    return quantities[0], None


def _refuse_compact_months(name: str, x: np.ndarray) -> None:
    months = np.unique(x)
    if (
        len(months) >= 6
        and not np.any(months % 1)
        and 180_000 < months[0] < months[-1] < 220_000
        and np.isin(months % 100, range(1, 13)).all()
    ):
        raise ValueError(
            f"{name!r} seems to hold months such as {months[0]:.0f}, which as numbers have a gap at each new year. Read them "
            "with pd.to_datetime(..., format='%Y%m')."
        )


def first_recipe(data: Data, classes: bool, held: Mapping[str, Any]) -> Recipe:
    """What the kinds of the columns settle before any fit."""
    recipe, likelihood = Recipe(held), "gaussian"
    if (
        data.rows > 1
        and data.y.any()
        and not np.ptp(data.y)
        and not (classes or data.row_data or "likelihood" in held)
    ):
        raise ValueError(
            f"y is {data.y[0, 0]:g} in every row, so there is no model to choose: its forecast is that value."
        )
    if classes or "trials" in data.row_data:
        likelihood = "bernoulli" if classes else "binomial"
    elif "exposure" in data.row_data or (
        _could_be_counts(data)
        and np.mean(data.y == 0) > 0.1
        and not held.keys() & {"noise_sd", "noise_variance"}
    ):
        likelihood = "negative_binomial"
    recipe = replace(recipe, likelihood="gaussian" if "likelihood" in held else likelihood)
    globe = geographic_columns(data.inputs, data.X)
    if (
        globe
        and np.ptp(data.X[:, globe], axis=0).max() > _WIDE_DEGREES
        and np.ptp(data.X[:, globe], axis=0).all()
    ):
        recipe = replace(recipe, sphere=tuple(data.inputs.subset(globe).names))
    time, by = _time_and_series(data, recipe)
    if time is None:
        return recipe
    column, x = data.inputs.columns[data.inputs.position(time)], data.X[:, data.inputs.position(time)]
    if column.kind == "number":
        _refuse_compact_months(time, x)
    if column.kind != "date" and not regular_step(x):
        return recipe
    # Months and quarters nearly always have a season, too weak though it may be to detect.
    yearly = column.kind == "date" and usual_gap(x) > 27 and 365.25 in structure.expected_periods(column, x)
    seasons, local_time = (Season(365.25),) if yearly else (), structure.follows_clock(column, x)
    recipe = replace(recipe, time=time, by=by, seasons=seasons, local_time=local_time)
    # In a forecast, a covariate often leaves its past range, where a smooth function alone would turn back.
    others = data.inputs.subset(list(map(data.inputs.position, recipe.columns(data)[0])))
    covariates = tuple(others.subset(others.quantities).names)
    return recipe if "mean" in held or 5 * len(covariates) > data.rows else replace(recipe, linear=covariates)


def _on_target(recipe: Recipe, data: Data, r: Residuals) -> list[Proposal]:
    held, found = recipe.held.keys(), []
    own_noise = not held & {"noise_sd", "noise_variance"}
    in_units = held & {"transform", "noise_sd", "noise_variance"} or not isinstance(
        recipe.held.get("mean", ""), str | list | tuple
    )
    if not check_likelihood(recipe.held.get("likelihood", recipe.likelihood)).has_noise:
        return []
    if not in_units and recipe.transform is None and data.y.min() > 0 and data.y.max() > 1.15 * data.y.min():
        found.append(Proposal({"transform": "log"}, 2 * _SLIGHT))
    if (
        "likelihood" not in held
        and recipe.likelihood == "gaussian"
        and _could_be_counts(data)
        and not in_units
    ):
        # A density at whole numbers is close to their probability, so the two evidences compare.
        found.append(
            Proposal({"likelihood": "negative_binomial", "transform": None, "noise_columns": ()}, -_CLEAR)
        )
    if own_noise and not recipe.noise_columns and (varying := noise.varying_noise(r)):
        found.append(Proposal({"noise_columns": tuple(varying.details["columns"])}, _CLEAR))
    if not recipe.replicates and noise.replicates(r):
        found.append(Proposal({"replicates": True}, -_SLIGHT))
    return found


def _as_season(lost: Finding) -> Season:
    return Season(lost.details["period"], lost.details["exact"], lost.details["sharp"])


def _on_seasons(recipe: Recipe, data: Data, r: Residuals) -> list[Proposal]:
    assert recipe.time is not None
    found, position = [], data.inputs.position(recipe.time)
    for season in recipe.seasons:
        if lacks_detail(r, position, season):
            seasons = tuple(replace(s, sharp=True) if s is season else s for s in recipe.seasons)
            found.append(Proposal({"seasons": seasons}, _CLEAR))
    column, x = data.inputs.columns[position], data.X[:, position]
    periods = [season.period for season in recipe.seasons]
    missing = [period for period in structure.expected_periods(column, x) if period not in periods]
    # A daily season that drifts quickly can mimic weekends, and leave no sign of the week in the residuals.
    for week in (period for period in missing if period / 7 in periods):
        found.append(Proposal({"seasons": (*recipe.seasons, Season(week, sharp=True))}, _CLEAR))
    if len(recipe.seasons) < _MOST_SEASONS and (lost := structure.lost_season(r)):
        new = _as_season(lost)
        if all(abs(new.period / other.period - 1) > 0.05 for other in recipe.seasons):
            is_common = new.exact and new.period != DAYS_IN_MONTH
            found.append(Proposal({"seasons": (*recipe.seasons, new)}, 0.0 if is_common else _CLEAR))
    if column.kind == "date" and 365.25 in missing:  # The level and the trend can mimic a few years.
        found.append(Proposal({"seasons": (*recipe.seasons, Season(365.25))}, 0.0))
    if recipe.seasons and recipe.local_time and clock.clocks_change(column.timezone, x.min(), x.max()):
        found.append(Proposal({"local_time": False}))  # The sun and the tides ignore summer time.
    return found


def _on_series(recipe: Recipe, data: Data, r: Residuals) -> list[Proposal]:
    assert recipe.time is not None
    found, position = [], data.inputs.position(recipe.time)
    if len(recipe.shifts) < _MOST_SHIFTS and not recipe.by and (shift := likeliest_shift(r, position)):
        # Its place was searched for.
        found.append(Proposal({"shifts": (*recipe.shifts, shift)}, np.log(data.rows)))
    if not (recipe.seasons or recipe.shifts) and (
        data.inputs.columns[position].kind != "date" or recipe.columns(data)[0]
    ):
        # Evenly spaced numbers may be no series at all.
        found.append(Proposal({"time": None, "by": None}, _CLEAR))
    return found


def _on_smooth(recipe: Recipe, data: Data, r: Residuals) -> list[Proposal]:
    names, found = recipe.columns(data)[0], []
    quantities = [k for k in map(data.inputs.position, names) if not data.inputs.columns[k].categories]
    if not quantities:
        return []
    plain = [k for k in quantities if data.inputs.names[k] not in recipe.sphere]
    if not recipe.logged and (wide := structure.spanning_decades(data.inputs.columns, data.X, plain)):
        found.append(Proposal({"logged": tuple(data.inputs.subset(wide).names)}))
    if rougher := {Matern52: Matern32, Matern32: Matern12}.get(recipe.smooth):
        found.append(Proposal({"smooth": rougher}))
    if recipe.time is None:
        if "mean" not in recipe.held and not recipe.linear and (trend := structure.lost_trend(r)):
            found.append(Proposal({"linear": tuple(trend.details["columns"])}, -_CLEAR))
        time, by = _time_and_series(data, recipe)
        if time and not recipe.logged and (season := structure.lost_season(r)):
            seasons = (_as_season(season),)
            found.append(Proposal({"time": time, "by": by, "seasons": seasons, "linear": ()}))
    return found


def proposals(recipe: Recipe, r: Residuals) -> Iterator[Proposal]:
    """The remedies for what the checks find in a fit of this recipe, and the alternatives that are always worth a trial.

    Seasons come first, since a missing one distorts everything else.
    """
    data = r.problem.data
    if recipe.time:
        yield from _on_seasons(recipe, data, r)
    yield from _on_target(recipe, data, r)
    yield from _on_smooth(recipe, data, r)
    if recipe.time:
        yield from _on_series(recipe, data, r)
