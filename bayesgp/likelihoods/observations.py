"""The distribution of an observation whose latent value is normal, by quadrature over the likelihood's density."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesgp._utils.blocks import slices
from bayesgp._utils.parallel import thread_map, usable_cores
from bayesgp.likelihoods.base import Likelihood
from bayesgp.likelihoods.bound import Predictive, mixed_moments
from bayesgp.likelihoods.cells import Cells
from bayesgp.likelihoods.formulas import Formulas
from bayesgp.likelihoods.quadrature import LOG_MASS

_BY_MEAN, _BY_SPREAD = 4, 5  # For a CDF, a posterior's draws are merged into this grid of groups.
_BLOCK_ENTRIES = 40_000  # Draws × points at a time.
_BLOCK_POINTS, _BAND_CELLS = 256, 16
_NEARLY_ALL, _NEGLIGIBLE = 1 - 1e-5, 1e-14  # Probabilities.


@dataclass(frozen=True, eq=False)
class Observations(Predictive):
    """`mean` and `variance` are the latent value's. See `Formulas` for `size` and `numbers`.

    `censored` concerns the y that is scored, and not the distribution, which is that of the true value.
    """

    formulas: Formulas
    mean: np.ndarray
    variance: np.ndarray
    size: np.ndarray
    censored: np.ndarray
    numbers: Sequence[np.ndarray]

    @property
    def arrays(self) -> Sequence[np.ndarray]:
        return self.mean, self.variance, self.size, self.censored, *self.numbers

    def like(self, arrays: Sequence[np.ndarray]) -> "Observations":
        mean, variance, size, censored, *numbers = arrays
        return Observations(self.formulas, mean, variance, size, censored, numbers)

    @property
    def squared_scale(self) -> np.ndarray:
        """Of observations that are the function plus noise, as `affine` needs them to be."""
        return self.variance + self.numbers[0]

    def affine(self, shift: np.ndarray | float, scale: np.ndarray | float) -> "Observations":
        """The distribution of shift + scale × y."""
        numbers = [scale**2 * self.numbers[0], *self.numbers[1:]]
        return replace(
            self, mean=shift + scale * self.mean, variance=scale**2 * self.variance, numbers=numbers
        )

    def _by_block(self, work: Callable[["Observations", slice], np.ndarray]) -> np.ndarray:
        """Some of the points at a time, on all cores. Each result has them along its last axis, and gains the output's."""
        size = min(_BLOCK_POINTS, 1 + _BLOCK_ENTRIES // len(self.mean))
        blocks = slices(self.mean.shape[1], size)
        parts = thread_map(lambda block: work(self.of_points(block), block), blocks, usable_cores())
        return np.concatenate(parts, axis=-1)[..., None]

    def _log_masses(self, y: np.ndarray, censored: np.ndarray, where: np.ndarray | slice) -> np.ndarray:
        """Of the entries at `where` in all the arrays, broadcast together."""
        arrays = np.broadcast_arrays(self.mean, self.variance, y, self.size, censored, *self.numbers)
        mean, variance, *table = (array[where] for array in arrays)
        logs = self.formulas.quadrature(censored).moments(np.array(table), mean, variance)[LOG_MASS]
        return np.where(np.isnan(logs), -np.inf, logs)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return self._by_block(
            lambda part, block: part._log_masses(y[block], part.censored, slice(None))[..., 0]
        )

    def moments(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if type(self.formulas.likelihood).variance is Likelihood.variance:
            mean, sd = self._from_cells(weights, lambda cells, masses, _: cells.moments(masses))
            return mean, sd
        mean, variance = self.formulas.link.moments(self.mean, self.variance)
        mean, variance = self.size * mean, self.size**2 * variance
        given_f = self.formulas.on_row(self.size, self.numbers).variance(mean, variance + mean**2)
        return mixed_moments(weights, mean, variance + np.maximum(given_f, 0.0))  # type: ignore[arg-type]

    def quantiles(self, weights: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        return self._from_cells(
            weights, lambda cells, masses, _: cells.quantiles(masses, np.c_[list(levels)])
        )

    def survival(self, weights: np.ndarray, level: float) -> np.ndarray:
        return 1 - self._from_cells(weights, lambda cells, masses, _: cells.cdf(masses, np.array(level))[1])

    def pit(self, weights: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        low, high = self._from_cells(weights, lambda cells, masses, block: cells.cdf(masses, y[block, 0]))
        low, high = np.where(self.censored[0] < 0, 0.0, low), np.where(self.censored[0] > 0, 1.0, high)
        return low + (high - low) * rng.random(low.shape)

    def random(self, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each value comes from the group that its draw is merged into."""
        levels = rng.random((draws.size, self.mean.shape[1]))
        weights = np.bincount(draws.ravel(), minlength=len(self.mean))[:, None, None] / draws.size

        def work(part: Observations, block: slice) -> np.ndarray:
            merged, shares, groups = part._merged(weights)
            cells, masses = merged._tabulated(shares)
            return cells.quantiles(masses, levels[:, block], groups[draws.ravel(), :, 0])

        return self._by_block(work).reshape(*draws.shape, -1, 1)

    def _from_cells(
        self, weights: np.ndarray, read: Callable[[Cells, np.ndarray, slice], np.ndarray]
    ) -> np.ndarray:
        """`read` gets the mixture's cells and their masses, for a block of the points."""

        def work(part: Observations, block: slice) -> np.ndarray:
            merged, shares, _ = part._merged(weights[:, block] if weights.shape[1] > 1 else weights)
            cells, masses = merged._tabulated(shares)
            return read(cells, np.sum(shares * masses, axis=0), block)

        return self._by_block(work)

    def _spread(self) -> np.ndarray:
        """Roughly the variance of an observation, on the link's scale."""
        link = self.formulas.link
        typical = np.clip(link.inverse(self.mean), link.lower + 1e-300, link.upper - 1e-15)
        return self.variance + self.formulas.width(self.size * typical, self.size, self.numbers) ** 2

    def _tabulated(self, weights: np.ndarray) -> tuple[Cells, np.ndarray]:
        """Cells that suit the mixture, and their masses under each of its parts: draws × points × cells."""
        centre, sd = mixed_moments(weights, self.mean, self._spread())
        size = np.broadcast_to(self.size[0], centre.shape)
        cells = Cells.around(
            self.formulas.link, self.formulas.likelihood.discrete, centre[:, 0], sd[:, 0], size[:, 0]
        )
        masses = np.zeros((len(self.mean), *cells.y.shape))
        unfinished = np.ones((*masses.shape[:2], 1), bool)
        # Small counts have all their mass in the first few cells, so each distribution stops once its tail is spent.
        for band in slices(masses.shape[-1], _BAND_CELLS):
            measure, found = cells.measure[:, band], masses[..., band]
            used = unfinished & (measure > 0)
            found[used] = np.exp(self._log_masses(cells.y[:, band], np.zeros(1), used))
            found *= measure
            nearly_all = masses.sum(axis=-1, keepdims=True) > _NEARLY_ALL
            unfinished &= ~(nearly_all & (found[..., -1:] < _NEGLIGIBLE))
            if not unfinished.any():
                break
        return cells, masses

    def _merged(self, weights: np.ndarray) -> tuple["Observations", np.ndarray, np.ndarray]:
        """Like draws as one, with their joint mean and variance. Also the groups' weights, and each draw's group."""
        count, wanted = len(self.mean), _BY_MEAN * _BY_SPREAD
        if count <= wanted:
            return self, weights, np.broadcast_to(np.arange(count)[:, None, None], self.mean.shape)
        mean_rank, spread_rank = (key.argsort(axis=0).argsort(axis=0) for key in (self.mean, self._spread()))
        band = mean_rank * _BY_MEAN // count
        # By band of the mean, and within it by spread.
        order = np.argsort(band * count + spread_rank, axis=0)
        starts = np.ceil(np.arange(wanted) * count / wanted).astype(int)
        groups = np.searchsorted(starts, order.argsort(axis=0), side="right") - 1

        def totals(array: np.ndarray) -> np.ndarray:
            weighted = np.broadcast_to((weights + 1e-100) * array, order.shape)
            return np.add.reduceat(np.take_along_axis(weighted, order, axis=0), starts)

        shares = totals(np.ones(1))
        mean = totals(self.mean) / shares
        from_group = self.mean - np.take_along_axis(mean, groups, axis=0)
        variance = totals(self.variance + from_group**2) / shares
        numbers = [totals(number) / shares for number in self.numbers]
        merged = Observations(self.formulas, mean, variance, self.size[:1], self.censored[:1], numbers)
        return merged, shares, groups
