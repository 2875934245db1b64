"""Local optimisation by L-BFGS from many starts, and telling the distinct optima apart."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from bayesgp._utils.parallel import thread_map
from bayesgp._utils.progress import Reporter
from bayesgp.inference.objective.objective import Objective

DEPTH = 15.0  # Nats below the best at which an optimum is not worth polishing or weighing.
MIN_GAIN = 0.1  # Nats by which an optimum must beat another for a search to go on from it.
_PATIENCE = 4  # A run of L-BFGS ends when so many steps together gain less than its tolerance.
_ROUGH_TOLERANCE = 1e-3  # In nats, before polishing.
_RESOLUTION = 2e-14  # Of a log density, relative to its size.
_SAME_MODE = 0.02  # Nats by which the path between two optima may sink, if they are to count as one.
_NEIGHBORS = 12  # An optimum is compared with so many others.
_PATH_FRACTIONS = np.array([0.5, 0.8, 0.1, 0.97])  # Where that path is tested.
# Where an evaluation takes this long, a run hands its estimate of the curvature on to the next run.
_COSTLY_SECONDS = 0.02
# The loss where the density is zero. A finite one makes the line search step back, and infinity would end it.
_INVALID_LOSS = 1e3
_MIN_CURVATURE = 0.4  # In units of the starts' spread: no direction counts as much flatter than the prior.


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a run of L-BFGS ended, in unconstrained coordinates, and the log density there."""

    point: np.ndarray
    value: float
    iterations: int
    converged: bool
    starts: int = 1  # How many starts ended here.
    axes: np.ndarray | None = None  # Columns: steps of about one sd, from L-BFGS's estimate of the curvature.
    # The numerical error of the value, which is large where the noise is at its floor.
    round_off: float = 0.0


@dataclass(frozen=True, eq=False)
class Search:
    """Local optimisation of one objective. `scale` is each coordinate's unit: the spread of the starts."""

    objective: Objective
    scale: np.ndarray
    maxiter: int = 1000
    period_coordinates: Sequence[int] = ()  # Their peaks can be far narrower than `scale`.

    def _scale_at(self, point: np.ndarray) -> np.ndarray:
        """`scale`, with that of each period narrowed to its curvature here, so that a step stays on its peak."""
        scale = self.scale.copy()
        for k in self.period_coordinates:
            step = np.zeros(len(scale))
            step[k] = 1e-6 * scale[k]
            ahead = self.objective.value_and_gradient(point + step)[1][k]
            behind = self.objective.value_and_gradient(point - step)[1][k]
            curvature = abs(ahead - behind) * scale[k] / 2e-6  # In units of the scale.
            scale[k] /= np.sqrt(1 + curvature)
        return scale

    def maximize(self, start: Optimum, tolerance: float, stop: threading.Event) -> Optimum:
        """L-BFGS in scaled coordinates, on the gain since the start, so that units play no part."""
        iterations_left = self.maxiter - start.iterations
        if iterations_left <= 0:
            return start
        if start.axes is None:
            axes = np.diag(self._scale_at(start.point))
            gradient_tolerance = np.sqrt(tolerance) / 30
        else:  # Gradients are then in sds, and finer tolerances than these would end in round-off.
            axes = start.axes
            gradient_tolerance = 1e-3
            tolerance = max(tolerance, 1e-5)
        best_point, best_value, best_gradient = start.point, start.value, np.zeros(len(axes))
        losses, objective = [0.0], self.objective.following(tolerance)

        def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal best_point, best_value, best_gradient
            point = start.point + axes @ step
            predicted_gain = best_gradient @ (point - best_point)
            if 0 < predicted_gain < _RESOLUTION * abs(best_value):
                # Round-off would hide this gain from the line search. A zero gradient ends the run.
                return start.value - best_value - predicted_gain, np.zeros(len(step))
            value, gradient = objective.value_and_gradient(point)
            if value >= best_value:
                best_point, best_value, best_gradient = point, value, gradient
            return (start.value - value if value > -np.inf else _INVALID_LOSS), -gradient @ axes

        def check(intermediate_result: OptimizeResult) -> None:
            losses.append(intermediate_result.fun)
            stalled = len(losses) > _PATIENCE and losses[-1 - _PATIENCE] - losses[-1] < tolerance
            if stalled or stop.is_set():
                raise StopIteration

        options = {
            "maxiter": iterations_left,
            "maxcor": 30,
            "ftol": 0.0,
            "gtol": gradient_tolerance,
            "maxls": 12,
        }
        result = minimize(
            loss, np.zeros(len(self.scale)), jac=True, method="L-BFGS-B", callback=check, options=options
        )
        costly = self.objective.problem.cost[0] >= _COSTLY_SECONDS
        return Optimum(
            best_point,
            best_value,
            iterations=start.iterations + result.nit,
            converged=result.nit < iterations_left,
            starts=start.starts,
            axes=self._principal_axes(axes, result.hess_inv.todense()) if costly else None,
            round_off=self._round_off(objective, best_point, best_value),
        )

    def _round_off(self, objective: Objective, point: np.ndarray, value: float) -> float:
        """How much the value changes, up to one nat, over steps too small to change it in exact arithmetic."""
        nearby = [objective.value(point + sign * 1e-11 * self.scale) for sign in (-1, 1)]
        return min(float(np.ptp([value, *nearby])), 1.0)

    def _principal_axes(self, axes: np.ndarray, inverse_hessian: np.ndarray) -> np.ndarray:
        """`Optimum.axes`, from the inverse Hessian of a run in the coordinates `axes`."""
        unit = axes / self.scale[:, None]
        variances, directions = np.linalg.eigh(unit @ inverse_hessian @ unit.T)
        widths = np.sqrt(np.clip(variances, 1e-14, 1 / _MIN_CURVATURE))
        return self.scale[:, None] * directions * widths

    def joined(self, a: Optimum, b: Optimum, depth: float) -> bool:
        """Whether the straight path between two optima sinks less than so many nats below the lower one."""
        lowest = min(a.value, b.value) - depth - 3 * max(a.round_off, b.round_off)
        path = a.point + _PATH_FRACTIONS[:, None] * (b.point - a.point)
        return all(self.objective.value(point) > lowest for point in path)

    def _same_mode(self, higher: Optimum, lower: Optimum) -> bool:
        distance = np.abs((higher.point - lower.point) / self.scale).max()
        gap = higher.value - lower.value
        if distance < 0.01 and gap < 0.01 and not self.period_coordinates:
            return True
        return gap < DEPTH and self.joined(higher, lower, _SAME_MODE)

    def nearest(self, others: Sequence[Optimum], optimum: Optimum) -> np.ndarray:
        """The positions of the few others that could share a mode with it, nearest first."""
        points = np.reshape([other.point for other in others], (-1, len(self.scale)))
        distances = np.abs((points - optimum.point) / self.scale).sum(axis=1)
        return np.argsort(distances, kind="stable")[:_NEIGHBORS]

    def merged(self, known: list[Optimum], found: Sequence[Optimum]) -> list[Optimum]:
        """Best first, with those of one mode counted once. The `known` ones are distinct already."""
        kept = list(known)
        for new in sorted(found, key=lambda optimum: -optimum.value):
            for k in self.nearest(kept, new):
                higher, lower = (kept[k], new) if kept[k].value >= new.value else (new, kept[k])
                if self._same_mode(higher, lower):
                    kept[k] = replace(higher, starts=higher.starts + lower.starts)
                    break
            else:
                kept.append(new)
        return sorted(kept, key=lambda optimum: -optimum.value)

    def maximize_all(self, starts: Sequence[np.ndarray | Optimum], reporter: Reporter) -> list[Optimum]:
        """Rough maxima from these points, or from the optima of a similar objective."""
        stop = threading.Event()

        def rough(start: np.ndarray | Optimum) -> Optimum:
            if not isinstance(start, Optimum):
                start = Optimum(start, 0.0, iterations=0, converged=False)
            value = self.objective.following(_ROUGH_TOLERANCE).value(start.point)
            start = replace(start, value=value, iterations=0)
            optimum = self.maximize(start, _ROUGH_TOLERANCE, stop)
            reporter.advance()
            return optimum

        return thread_map(rough, starts, self.objective.cores, stop)

    def polished(self, optima: list[Optimum]) -> list[Optimum]:
        """The optima, with those within reach of the best optimised again to a fine tolerance."""
        tolerance = 1e-5 if self.objective.kind == "posterior" else 1e-8
        stop = threading.Event()
        good = within_reach(optima, DEPTH)
        polish = partial(self.maximize, tolerance=tolerance, stop=stop)
        refined = thread_map(polish, good, self.objective.cores, stop)
        return self.merged([], refined) + optima[len(good) :]

    def _inverse_curvature(self, axes: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """A root of the inverse curvature, made positive definite, from the gradient's change along each row of `axes`."""
        hessian = -np.linalg.solve(axes, changes) * np.outer(self.scale, self.scale)
        curvature, directions = np.linalg.eigh((hessian + hessian.T) / 2)
        return (directions / np.sqrt(np.maximum(np.abs(curvature), _MIN_CURVATURE))).T * self.scale

    def _gradients(self, points: np.ndarray) -> np.ndarray:
        pairs = self.objective.map(self.objective.value_and_gradient, points)
        return np.array([gradient for _, gradient in pairs])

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

    def is_stationary(self, optimum: Optimum) -> bool:
        """Whether a Newton step would gain next to nothing. A line search can also stall on a slope."""
        gradient = self.objective.value_and_gradient(optimum.point)[1]
        scaled = gradient * self.scale if optimum.axes is None else gradient @ optimum.axes
        if np.abs(scaled).max() < 0.02:
            return True
        newton_gain = gradient @ self.covariance(optimum.point) @ gradient / 2
        return bool(newton_gain < 0.05)


def within_reach(optima: list[Optimum], depth: float) -> list[Optimum]:
    """The optima that are less than so many nats below the best."""
    return [optimum for optimum in optima if optima[0].value - optimum.value < depth]
