"""Local optimisation by L-BFGS from many starts, and telling the distinct optima apart."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from bayesgp._utils.parallel import thread_map
from bayesgp._utils.progress import Reporter
from bayesgp.inference.objective.objective import Objective

_ROUGH = 1e-3  # A run ends when its last few steps together gain fewer nats than this.
_PATIENCE = 4
_SAME_HILL = 0.02  # Nats by which the path between two optima on one hill may sink.
_COSTLY = 0.02  # Seconds for an evaluation, from which a run hands what it has learned on to the next.
DEPTH = 15.0  # Nats below the best at which an optimum is not worth polishing or weighing.
_MIN_CURVATURE = 0.4  # In units of the starts' spread: no direction counts as much flatter than the prior.


@dataclass(frozen=True, eq=False)
class Optimum:
    point: np.ndarray
    value: float
    iterations: int
    converged: bool
    starts: int = 1  # How many starts ended here.
    axes: np.ndarray | None = None  # Columns: steps of about one sd, from L-BFGS's estimate of the curvature.
    round_off: float = 0.0  # How much the value jitters here. It shows where the noise is at its floor.


@dataclass(frozen=True, eq=False)
class Search:
    objective: Objective
    scale: np.ndarray
    maxiter: int = 1000
    sharp: Sequence[int] = ()  # The coordinates of periods, whose peaks can be far narrower than `scale`.

    def _scale_at(self, point: np.ndarray) -> np.ndarray:
        """With the sharp coordinates narrowed to their curvature, so that a step stays on its peak."""
        scale = self.scale.copy()
        for k in self.sharp:
            step = 1e-6 * scale * (np.arange(len(scale)) == k)
            ahead, behind = (self.objective.value_and_gradient(point + s)[1][k] for s in (step, -step))
            scale[k] /= np.sqrt(1 + abs(ahead - behind) * scale[k] / 2e-6)
        return scale

    def maximize(self, start: Optimum, tolerance: float, stop: threading.Event) -> Optimum:
        """L-BFGS in scaled coordinates, on the gain since the start, so that units play no part."""
        history = [0.0]
        best, highest = start.point, start.value
        if start.axes is None:
            axes, slope = np.diag(self._scale_at(start.point)), np.sqrt(tolerance) / 30
        else:  # Slopes are then in sds, and steps finer than these end in round-off.
            axes, slope, tolerance = start.axes, 1e-3, max(tolerance, 1e-5)

        def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal best, highest
            point = start.point + axes @ step
            value, gradient = self.objective.value_and_gradient(point)
            if value > highest:
                best, highest = point, value
            # A finite wall makes the line search step back, where an infinite one would end it.
            return (start.value - value if value > -np.inf else 1e3), -gradient @ axes

        def check(intermediate_result: OptimizeResult) -> None:
            history.append(intermediate_result.fun)
            if stop.is_set() or (
                len(history) > _PATIENCE and history[-1 - _PATIENCE] - history[-1] < tolerance
            ):
                raise StopIteration

        if (left := self.maxiter - start.iterations) <= 0:
            return start
        options = {"maxiter": left, "maxcor": 30, "ftol": 0.0, "gtol": slope, "maxls": 12}
        result = minimize(
            loss, np.zeros(len(self.scale)), jac=True, method="L-BFGS-B", callback=check, options=options
        )
        found = Optimum(best, highest, start.iterations + result.nit, result.nit < left, start.starts)
        nearby = [self.objective.value(best + sign * 1e-11 * self.scale) for sign in (-1, 1)]
        found = replace(found, round_off=min(float(np.ptp([highest, *nearby])), 1.0))
        if self.objective.problem.cost[0] < _COSTLY:
            return found
        unit = axes / self.scale[:, None]
        variances, directions = np.linalg.eigh(unit @ result.hess_inv.todense() @ unit.T)
        widths = np.sqrt(np.clip(variances, 1e-14, 1 / _MIN_CURVATURE))
        return replace(found, axes=self.scale[:, None] * directions * widths)

    def joined(self, a: Optimum, b: Optimum, depth: float) -> bool:
        """Whether the straight path between two optima sinks less than so many nats below the lower one."""
        lowest = min(a.value, b.value) - depth - 3 * max(a.round_off, b.round_off)
        path = a.point + np.array([[0.5], [0.8], [0.1], [0.97]]) * (b.point - a.point)
        return all(self.objective.value(point) > lowest for point in path)

    def _one_hill(self, higher: Optimum, lower: Optimum) -> bool:
        distance, gap = np.abs((higher.point - lower.point) / self.scale).max(), higher.value - lower.value
        if distance < 0.01 and gap < 0.01 and not self.sharp:
            return True
        return gap < DEPTH and self.joined(higher, lower, _SAME_HILL)

    def merged(self, known: list[Optimum], found: Sequence[Optimum]) -> list[Optimum]:
        """Best first, with those on one hill counted once. The `known` ones are distinct already."""
        kept = list(known)
        for new in sorted(found, key=lambda optimum: -optimum.value):
            distances = [np.abs((old.point - new.point) / self.scale).sum() for old in kept]
            for k in np.argsort(distances, kind="stable"):
                higher, lower = (kept[k], new) if kept[k].value >= new.value else (new, kept[k])
                if self._one_hill(higher, lower):
                    kept[k] = replace(higher, starts=higher.starts + lower.starts)
                    break
            else:
                kept.append(new)
        return sorted(kept, key=lambda optimum: -optimum.value)

    def maximize_all(self, starts: Sequence[np.ndarray | Optimum], reporter: Reporter) -> list[Optimum]:
        """Rough maxima from these points, or from optima of a like objective."""
        stop = threading.Event()

        def rough(start: np.ndarray | Optimum) -> Optimum:
            start = start if isinstance(start, Optimum) else Optimum(start, 0.0, 0, False)
            start = replace(start, value=self.objective.value(start.point), iterations=0)
            optimum = self.maximize(start, _ROUGH, stop)
            reporter.advance()
            return optimum

        return thread_map(rough, starts, self.objective.cores, stop)

    def polished(self, optima: list[Optimum]) -> list[Optimum]:
        """With those within reach of the best taken to their tops."""
        tolerance = 1e-5 if self.objective.kind == "posterior" else 1e-8
        stop, good = threading.Event(), within_reach(optima, DEPTH)
        tops = thread_map(
            lambda optimum: self.maximize(optimum, tolerance, stop), good, self.objective.cores, stop
        )
        return self.merged([], tops) + optima[len(good) :]

    def _inverse_curvature(self, axes: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """A root of the inverse curvature, made positive definite, from the gradient's changes along these rows."""
        hessian = -np.linalg.solve(axes, changes) * np.outer(self.scale, self.scale)
        curvature, directions = np.linalg.eigh((hessian + hessian.T) / 2)
        return (directions / np.sqrt(np.maximum(np.abs(curvature), _MIN_CURVATURE))).T * self.scale

    def _gradients(self, points: np.ndarray) -> np.ndarray:
        return np.array(
            [gradient for _, gradient in self.objective.map(self.objective.value_and_gradient, points)]
        )

    def covariance(self, point: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
        """Laplace's approximation, from differences of the gradient along the axes of a covariance `like` it.

        Without one, a first pass of tiny steps finds those axes.
        """
        (here,) = self._gradients(point[None])
        if like is None:
            axes = 1e-4 * np.diag(self._scale_at(point))
            axes = 0.1 * self._inverse_curvature(axes, self._gradients(point + axes) - here)
            changes = (self._gradients(point + axes) - self._gradients(point - axes)) / 2
        else:
            axes = 0.05 * np.linalg.cholesky(like).T
            changes = self._gradients(point + axes) - here
        root = self._inverse_curvature(axes, changes)
        return root.T @ root

    def at_summit(self, optimum: Optimum) -> bool:
        """Whether a Newton step would gain next to nothing. A line search can also stall on a slope."""
        gradient = self.objective.value_and_gradient(optimum.point)[1]
        if np.abs(gradient * self.scale if optimum.axes is None else gradient @ optimum.axes).max() < 0.02:
            return True
        return bool(gradient @ self.covariance(optimum.point) @ gradient / 2 < 0.05)


def within_reach(optima: list[Optimum], depth: float) -> list[Optimum]:
    """The optima that are less than so many nats below the best."""
    return [optimum for optimum in optima if optima[0].value - optimum.value < depth]
