"""The noise on the observations: one variance, one given row by row, or one that varies with the inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.graph import evaluate
from bayesgp._utils.checks import as_columns, is_function
from bayesgp.data import Data
from bayesgp.kernels.functions import per_row, try_on_data
from bayesgp.priors import defaults
from bayesgp.priors.hyperparameters import Registry, check_setting
from bayesgp.priors.scales import bulk


@dataclass(frozen=True)
class VaryingNoise:
    """Noise whose size is a smooth, learned function of the inputs.

    Each column of quantities adds Gaussian bumps to the logarithm of the noise variance. They are spread
    evenly over its range and normalised to sum to one, so the noise levels off beyond the data. Their heights
    are `noise_weights` in the posterior. A column of categories adds `noise_ratio`: each further category's
    variance over that of the first.

    Parameters
    ----------
    knots : int
        The number of bumps along each column, at least 2.
    columns : str, int or list, optional
        The columns along which the noise varies. By default, all but those that hold groups.

    Examples
    --------
    >>> gp = bg.GP(bg.Matern52(), noise_sd=bg.VaryingNoise(columns="depth"))
    """

    knots: int = 6
    columns: Sequence[str | int] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.knots, int) or self.knots < 2:
            raise ValueError(f"knots must be a whole number of 2 or more, not {self.knots!r}.")
        if self.columns is not None:
            object.__setattr__(self, "columns", as_columns(self.columns))

    def bind(
        self, data: Data, registry: Registry, total: float, rounding: float
    ) -> Callable[[Variable], Variable]:
        columns = data.inputs.columns
        chosen = range(len(columns)) if self.columns is None else map(data.inputs.position, self.columns)
        used = list(dict.fromkeys(chosen))
        if self.columns is None:
            used = [k for k in used if columns[k].role != "group"]
        labels = [k for k in used if columns[k].kind == "category" and len(columns[k].categories) > 1]
        quantities = [k for k in used if columns[k].kind != "category"]
        if labels:  # The level is then that of the first category.
            total = min(total, defaults.category_variances(data.X[:, labels[0]], data.y)[0])
        level = registry.add_variance("noise_", None, None, defaults.noise_variance(total, rounding), "noise")
        parts = [_by_category(data, k, registry, alone=len(labels) == 1) for k in labels]
        parts += [self._smooth(data, quantities, registry)] if quantities else []
        return lambda points: level * pt.exp(sum((part(points) for part in parts), pt.zeros(())))

    def _smooth(self, data: Data, used: list[int], registry: Registry) -> Callable[[Variable], Variable]:
        ranges = registry.anchor("noise_range", np.transpose([bulk(column) for column in data.X.T]))
        low, high = ranges[:, used]
        span = np.where(high > low, high - low, 1.0)
        start = registry.array("noise_start", low, static=[0])
        step = registry.array("noise_step", span / (self.knots - 1), static=[0])
        coords = {"noise_column": [data.inputs.names[k] for k in used], "noise_knot": range(self.knots)}
        weights = registry.add("noise_weights", None, defaults.noise_weights(len(used)), coords)

        def log_factor(points: Variable) -> Variable:
            place = pt.clip((points[:, used] - start) / step, -1.0, float(self.knots))
            bumps = pt.exp(-1.5 * pt.sqr(place[:, :, None] - np.arange(float(self.knots))))
            return pt.sum(pt.sum(bumps * weights, axis=2) / pt.sum(bumps, axis=2), axis=1)

        return log_factor


def _by_category(
    data: Data, position: int, registry: Registry, alone: bool
) -> Callable[[Variable], Variable]:
    """The logarithm of each category's noise variance, over that of the first."""
    column = data.inputs.columns[position]
    variances = defaults.category_variances(data.X[:, position], data.y, len(column.categories))
    name = "noise_ratio" if alone else f"noise_ratio{position}"
    default = defaults.ratio(variances[1:] / variances[0])
    ratio = registry.add(name, None, default, {f"{name}_category": column.categories[1:]})
    codes = np.arange(1.0, len(variances))

    def log_ratio(points: Variable) -> Variable:
        logs, code = pt.log(ratio) + pt.zeros(len(codes)), points[:, position]
        known = pt.sum(pt.eq(code[:, None], codes) * logs, axis=1)
        if column.role != "group":
            return known
        of_new_group = pt.log(
            (1 + pt.sum(pt.exp(logs))) / len(variances)
        )  # The mean variance of the known ones.
        return pt.switch(code > len(codes), of_new_group, known)

    return log_ratio


@dataclass(frozen=True)
class BoundNoise:
    """`at` maps points to a variance, a scalar or one a row. One given row by row does not `extend`."""

    at: Callable[[Variable], Variable]
    extends: bool = True
    zero: bool = False


def check_noise(noise: Any, what: str) -> Any:
    special = isinstance(noise, VaryingNoise) or is_function(noise)
    return noise if special else check_setting(noise, what, "non-negative")


def bind_noise(
    variance: Any, sd: Any, data: Data, registry: Registry, total: float, rounding: float
) -> BoundNoise:
    """`total` is the variance of y about a rough mean, and `rounding` what its rounding adds."""
    given, name, power = (variance, "noise_variance", 1) if sd is None else (sd, "noise_sd", 2)
    if isinstance(given, VaryingNoise):
        return BoundNoise(given.bind(data, registry, total, rounding))
    if is_function(given):
        values = try_on_data(given, partial(per_row, given), data.X, registry)
        if np.any(values < 0):
            raise ValueError(f"The function for {name} is negative in row {np.argmax(values < 0)}.")
        return BoundNoise(lambda points: per_row(given, points) ** power)
    numbers = evaluate(given) if isinstance(given, Variable) else given
    if isinstance(numbers, np.ndarray) and numbers.size > 1:
        if numbers.shape not in ((data.rows,), (data.rows, 1)):
            raise ValueError(
                f"{name} has shape {numbers.shape}; it takes one value, or one for each of {data.rows} rows."
            )
        rows = given if isinstance(given, Variable) else registry.array(name, given)
        return BoundNoise(lambda _: rows.ravel() ** power, extends=False)
    symbol = registry.add_variance("noise_", variance, sd, defaults.noise_variance(total, rounding), "noise")
    return BoundNoise(lambda _: symbol, zero=isinstance(given, np.ndarray) and not given.any())
