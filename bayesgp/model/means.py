"""The mean function of a GP."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.graph import Evaluator, evaluate
from bayesgp._utils.checks import is_function
from bayesgp._utils.errors import suggestion
from bayesgp.data import Data
from bayesgp.kernels.functions import per_row, try_on_data
from bayesgp.model.covariates import Covariates
from bayesgp.priors import defaults
from bayesgp.priors.hyperparameters import Registry, check_setting, is_learned

_LEARNED = ("constant", "linear")


@dataclass(frozen=True)
class BoundMean:
    """`at` maps points to something that broadcasts to rows × outputs.

    `rough` is a first guess at it on the data. A mean given row by row does not `extend` to new points.
    The effects of any `covariates` are not in `at`: a solver adds them.
    """

    at: Callable[[Variable], Variable]
    rough: np.ndarray
    extends: bool = True
    covariates: Covariates | None = None
    _evaluators: dict[int | None, Evaluator] = field(default_factory=dict)

    def check_extends(self) -> None:
        if not self.extends:
            raise ValueError(
                "The mean was given row by row, so it is unknown at new points. Give it as a function."
            )

    def evaluator(self, X: Variable, outputs: int, derivative: int | None) -> Evaluator:
        """Of the mean at new points `X`, or of its slope along the column at position `derivative`."""
        self.check_extends()
        if derivative not in self._evaluators:
            value = self.at(X)
            if derivative is not None:
                value = value + pt.zeros((X.shape[0], outputs))
                slopes = [
                    pytensor.grad(value[:, k].sum(), X, disconnected_inputs="ignore") for k in range(outputs)
                ]
                value = pt.stack([slope[:, derivative] for slope in slopes], axis=1)
            self._evaluators[derivative] = Evaluator([value])
        return self._evaluators[derivative]


def covariate_names(mean: Any) -> tuple[str, ...]:
    """Of a checked mean."""
    return mean if isinstance(mean, tuple) else ()


def check_mean(mean: Any) -> Any:
    is_list = isinstance(mean, list | tuple | pd.Index)
    if is_list and (not len(mean) or any(isinstance(name, str) for name in mean)):
        if not all(isinstance(name, str) for name in mean) or len(set(mean)) < len(mean):
            raise ValueError(f"A list of covariates names each column once, as text, unlike {mean!r}.")
        return tuple(mean) or "constant"
    if isinstance(mean, str) or mean is None:
        if mean not in _LEARNED:
            raise ValueError(
                f"mean must be 'constant', 'linear', a list of columns such as [{mean!r}], a number, a bg.Prior or a "
                f"function, not {mean!r}." + suggestion(str(mean), _LEARNED)
            )
        return mean
    return mean if is_function(mean) else check_setting(mean, "mean", "real")


def _as_column(value: Variable) -> Variable:
    return value[:, None] if value.ndim == 1 else value


def learns_level(mean: Any) -> bool:
    return isinstance(mean, str | tuple) or (not is_function(mean) and is_learned(mean))


def bind_mean(
    mean: Any, data: Data, registry: Registry, output_columns: Sequence[int], least_sd: float = 0.0
) -> BoundMean:
    """The data's y is a first guess at the function, and default priors take its sd to be at least `least_sd`.

    Under a default mean, each category of the `output_columns` has a level of its own.
    """
    if isinstance(mean, tuple):
        return _bind_covariates(mean, data, registry, output_columns, least_sd)
    if isinstance(mean, str):
        return _bind_default(mean == "linear", data, registry, output_columns, least_sd)
    if is_function(mean):
        values = try_on_data(mean, partial(per_row, mean), data.X, registry)
        return BoundMean(lambda points: _as_column(per_row(mean, points)), values.reshape(-1, 1))
    if isinstance(mean, Variable) and np.size(rough := evaluate(mean)) == data.rows > 1:
        return BoundMean(lambda _: _as_column(mean), rough.reshape(-1, 1), extends=False)
    default = defaults.level(data.y.mean(axis=0), _spread(data.y, least_sd))
    level = registry.add("mean", mean, default, {"output": data.outputs.names})
    return BoundMean(lambda _: level, mean if isinstance(mean, np.ndarray) else data.y.mean(axis=0))


def _spread(y: np.ndarray, least: float = 0.0) -> np.ndarray:
    sd = np.maximum(y.std(axis=0), least)
    return np.where(sd > 0, sd, 1.0)


def _rough_trend(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A least-squares trend in a y of mean zero. What it leaves of y scales the kernel's default priors.

    So the residuals are enlarged for the degrees of freedom that the trend uses up, and never vanish.
    """
    design = (X - X.mean(axis=0)) / _spread(X)
    weights, _, rank, _ = np.linalg.lstsq(design, y)
    if len(X) < rank + 5:
        return np.zeros_like(y)
    left = (y - design @ weights) * np.sqrt(len(X) / (len(X) - rank - 1))
    # Where y is an exact line, a hundredth of it stays as the residual.
    return np.where(left.std(axis=0) > 1e-12 * y.std(axis=0), y - left, 0.99 * y)


def _bind_covariates(
    names: Sequence[str], data: Data, registry: Registry, output_columns: Sequence[int], least_sd: float
) -> BoundMean:
    positions = list(dict.fromkeys([*map(data.inputs.position, names), *output_columns]))
    spread, centre = float(_spread(data.y, least_sd)[0]), data.y.mean(axis=0)
    level_sd, effect_sd = defaults.covariate_sds(spread, noisy=least_sd > 0)
    covariates = Covariates(positions, data, registry, level_sd, effect_sd)
    level = registry.array("mean_level", registry.anchor("mean_level", centre), static=[0])
    rough = centre + _rough_trend(covariates.design(data.X), data.y - centre)
    return BoundMean(lambda _: level, rough, covariates=covariates)


def _bind_default(
    linear: bool, data: Data, registry: Registry, output_columns: Sequence[int], least_sd: float
) -> BoundMean:
    """A level, and slopes if `linear`, for each category of the first output column. Further ones add offsets."""
    X, y, columns = data.X, data.y, data.inputs.columns
    outputs = {"output": data.outputs.names}
    coords: dict = outputs
    codes, spread = np.zeros(len(X), int), _spread(y, least_sd)[None]
    if output_columns:
        coords = {"mean_category": columns[output_columns[0]].categories} | outputs
        codes = X[:, output_columns[0]].astype(int)
        count = len(coords["mean_category"])
        spread = np.sqrt([defaults.category_variances(codes, output[:, None], count) for output in y.T]).T
        spread = np.maximum(spread, least_sd)
    centres = _group_means(y, codes, len(spread))
    rough = centres[codes]
    level = registry.add("mean", None, defaults.level(centres, spread), coords)

    slope = centre = None
    used = data.inputs.quantities
    if linear:
        # The level is the mean at the centre of the inputs, which makes it independent of the slopes.
        names = {"slope_column": [columns[k].name for k in used]}
        slope = registry.add("slope", None, defaults.slope(X[:, used], spread), names | coords)
        centre = registry.array("centre", registry.anchor("centre", X[:, used].mean(axis=0)), static=[0])
        for code in range(len(centres)):
            rows = codes == code
            rough[rows] += _rough_trend(X[rows][:, used], (y - rough)[rows])

    offsets = {}
    for k in output_columns[1:]:
        later = {f"mean_offset{k}_category": columns[k].categories[1:]} | outputs
        offsets[k] = registry.add(
            f"mean_offset{k}", None, defaults.level(np.zeros(()), _spread(y, least_sd)), later
        )
        own = X[:, k].astype(int)
        rough = rough + _group_means(y - rough, own, len(columns[k].categories))[own]

    def at(points: Variable) -> Variable:
        value = level
        if slope is not None:
            value = level.ravel() + pt.dot(points[:, used] - centre, slope.reshape((len(used), -1)))
        if output_columns:  # Each row picks its own category's values.
            member = pt.eq(points[:, output_columns[0], None], np.arange(float(len(centres))))
            value = pt.sum(member[:, :, None] * value.reshape((-1, *centres.shape)), axis=1)
        for k, offset in offsets.items():
            member = pt.eq(points[:, k, None], np.arange(1.0, len(columns[k].categories))).astype("float64")
            value = value + pt.dot(member, offset.reshape((-1, y.shape[1])))
        return value

    return BoundMean(at, rough)


def _group_means(y: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    """A category without rows takes the mean of all."""
    table = pd.DataFrame(y)
    return table.groupby(codes).mean().reindex(range(count)).fillna(table.mean()).to_numpy()
