"""Linear effects of chosen columns. Their coefficients have normal priors, and are integrated out."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy.linalg import block_diag

from bayesgp._compiler.graph import Values
from bayesgp.data import Data
from bayesgp.priors.hyperparameters import Registry
from bayesgp.solvers.base import Target
from bayesgp.solvers.low_rank import Features

_MOST_COEFFICIENTS = 1000
_RIDGE = 1e-4  # Added to the correlations, so that collinear columns have a prior too.
_QUANTITY = -1  # In place of a category's code.


def _whitening(quantities: np.ndarray) -> np.ndarray:
    """W such that the columns of `quantities` @ W are uncorrelated, with variance 1: Zellner's g-prior.

    A column with two values counts as if they were equally common, since a rare event has no larger effect for that.
    """
    centred = quantities - quantities.mean(axis=0)
    two_valued = np.array([len(np.unique(column)) == 2 for column in quantities.T], dtype=bool)
    sds = np.where(two_valued, np.ptp(quantities, axis=0) / 2, centred.std(axis=0))
    sds = np.where(np.ptp(quantities, axis=0) > 0, sds, np.abs(quantities[0]) + 1.0)
    correlation = (centred / sds).T @ (centred / sds) / len(centred)
    np.fill_diagonal(correlation, 1 + _RIDGE)
    return np.linalg.inv(np.linalg.cholesky(correlation)).T / sds[:, None]


class Covariates(Features):
    """The design has a column for each quantity, and an indicator for each category after a column's first.

    The features are a constant, and the centred design times `loadings`, a root of the coefficients' prior covariance.
    `level_sd` is the prior sd of the mean at the centre, and `effect_sd` that of any one effect.
    """

    of_mean = True

    def __init__(
        self, positions: Sequence[int], data: Data, registry: Registry, level_sd: float, effect_sd: float
    ) -> None:
        self._X = data.X
        self.names: list[str] = []
        columns: list[int] = []
        codes: list[int] = []
        for k in positions:
            column = data.inputs.columns[k]
            if column.kind == "category":
                own = {
                    code: f"{column.name}[{label}]" for code, label in enumerate(column.categories) if code
                }
            else:
                own = {_QUANTITY: column.name}
            self.names += own.values()
            columns += [k] * len(own)
            codes += own.keys()
        if len(codes) > _MOST_COEFFICIENTS:
            raise ValueError(
                f"The mean has {len(codes):,} coefficients, and the most is {_MOST_COEFFICIENTS:,}. For a column with many "
                "labels, add bg.Group(column) to the kernel."
            )
        self.columns, self._codes = np.array(columns, dtype=np.int64), np.array(codes, dtype=np.float64)
        design = self.design(data.X)
        self.centre = registry.anchor("covariate_centre", design.mean(axis=0))
        loadings = block_diag(level_sd, effect_sd * self._unit_loadings(design))
        self.loadings = registry.anchor("covariate_loadings", loadings)
        # An axis of open length lets the compiled model work the features out beforehand, from the rows alone.
        layout = np.vstack([self.columns, self._codes, self.centre])
        self._layout = registry.array("covariate_layout", layout, static=[0])
        self._loadings = registry.array("covariate_loadings", self.loadings, static=[0])

    def _unit_loadings(self, design: np.ndarray) -> np.ndarray:
        loadings, quantities = np.zeros((design.shape[1],) * 2), self._codes == _QUANTITY
        loadings[np.ix_(quantities, quantities)] = _whitening(design[:, quantities])
        for k in np.unique(self.columns[~quantities]):
            # Differences from the first of independent levels, so that no result depends on which is first.
            own = self.columns == k
            loadings[np.ix_(own, own)] = np.linalg.cholesky((np.eye(own.sum()) + 1) / 2)
        return loadings

    def __len__(self) -> int:
        return len(self.loadings)

    def design(self, X: np.ndarray) -> np.ndarray:
        return np.where(self._codes == _QUANTITY, X[:, self.columns], X[:, self.columns] == self._codes)

    @property
    def observed(self) -> np.ndarray:
        """Whether each coefficient is of a quantity, or of a category that some row has."""
        return (self._codes == _QUANTITY) | self.design(self._X).any(axis=0)

    def collinear(self) -> list[str]:
        """The coefficients that the rows cannot tell from the others, or from the level."""
        design = self.design(self._X)[:, self.observed]
        sds = np.where(np.ptp(design, axis=0) > 0, design.std(axis=0), np.inf)
        scaled = (design - design.mean(axis=0)) / sds
        variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        involved = np.sum(axes[:, variances < 1e-2 * _RIDGE] ** 2, axis=1) > 1e-3
        return np.array(self.names)[self.observed][involved].tolist()

    def symbolic(self, X: Variable) -> tuple[Variable, None]:
        values, codes = X[:, self._layout[0].astype("int64")], self._layout[1]
        design = pt.switch(pt.eq(codes, _QUANTITY), values, pt.eq(values, codes))
        return (self._loadings[0] + (design - self._layout[2]) @ self._loadings[1:]).T, None

    def of(self, X: np.ndarray) -> np.ndarray:
        return self.loadings[0] + (self.design(X) - self.centre) @ self.loadings[1:]

    def on_rows(self, values: Values) -> tuple[np.ndarray, float]:
        return self.of(self._X), 0.0

    def at(self, target: Target, values: Values, X: np.ndarray) -> np.ndarray:
        if not target.with_mean:
            return np.zeros((len(X), len(self)))
        if target.derivative is None:
            return self.of(X)
        return np.tile(self.loadings[1:][self.columns == target.derivative].sum(axis=0), (len(X), 1))
