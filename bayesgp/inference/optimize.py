"""Climb from many starts, and tell the distinct optima apart."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from bayesgp.inference.objective import Objective
from bayesgp.parallel import thread_map
from bayesgp.progress import Reporter

_ROUGH, _FINE = 1e-3, 1e-8  # A climb ends when its last few steps together gain fewer nats than this.
_PATIENCE = 4
_COSTLY = 0.02  # Seconds for an evaluation, from which a climb hands what it has learned on to the next.
DEPTH = 15.0  # Nats below the best at which an optimum is not worth polishing or weighing.
_MIN_CURVATURE = 0.4  # In units of the starts' spread: no direction counts as much flatter than the prior.


@dataclass(frozen=True, eq=False)
class Optimum:
    point: np.ndarray
    value: float
    iterations: int
    converged: bool
    starts: int = 1  # How many starts ended here.
    axes: np.ndarray | None = None  # Columns: steps of about one sd, as the climb came to know the hill.


@dataclass(frozen=True, eq=False)
class Search:
    objective: Objective
    scale: np.ndarray
    maxiter: int = 1000

    def climb(self, start: Optimum, tolerance: float, stop: threading.Event) -> Optimum:
        """L-BFGS in scaled coordinates, on the gain since the start, so that units play no part."""
        history = [0.0]
        best, highest = start.point, start.value
        axes, slope = np.diag(self.scale), np.sqrt(tolerance) / 30
        if start.axes is not None:  # Slopes are then in sds, and steps finer than these end in round-off.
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
        if (problem := self.objective.problem).solver.cost(problem.task)[0] < _COSTLY:
            return found
        unit = axes / self.scale[:, None]
        variances, directions = np.linalg.eigh(unit @ result.hess_inv.todense() @ unit.T)
        widths = np.sqrt(np.clip(variances, 1e-14, 1 / _MIN_CURVATURE))
        return replace(found, axes=self.scale[:, None] * directions * widths)

    def dip(self, a: Optimum, b: Optimum) -> float:
        """How far the straight path between two optima sinks below the lower one."""
        path = a.point + np.array([[0.1], [0.5], [0.8], [0.97]]) * (b.point - a.point)
        return min(a.value, b.value) - min(map(self.objective.value, path))

    def distinct(self, optima: list[Optimum], tolerance: float) -> list[Optimum]:
        """Best first, with those on one hill counted once."""
        kept: list[Optimum] = []
        for new in sorted(optima, key=lambda optimum: -optimum.value):
            for k, old in enumerate(kept):
                near = (
                    np.abs((old.point - new.point) / self.scale).max() < 0.01 and old.value - new.value < 0.01
                )
                if near or (old.value - new.value < DEPTH and self.dip(old, new) < tolerance):
                    kept[k] = replace(old, starts=old.starts + new.starts)
                    break
            else:
                kept.append(new)
        return kept

    def run(
        self, starts: Sequence[np.ndarray | Optimum], reporter: Reporter, tolerance: float = _FINE
    ) -> list[Optimum]:
        """The distinct optima that these points, or optima of a like objective, lead to, best first."""
        stop, cores = threading.Event(), self.objective.cores

        def rough(start: np.ndarray | Optimum) -> Optimum:
            start = start if isinstance(start, Optimum) else Optimum(start, 0.0, 0, False)
            start = replace(start, value=self.objective.value(start.point), iterations=0)
            optimum = self.climb(start, _ROUGH, stop)
            reporter.advance()
            return optimum

        optima = self.distinct(thread_map(rough, starts, cores, stop), 0.02)
        good = [optimum for optimum in optima if optima[0].value - optimum.value < DEPTH]
        polished = thread_map(lambda optimum: self.climb(optimum, tolerance, stop), good, cores, stop)
        return self.distinct(polished, 0.02) + optima[len(good) :]

    def covariance(self, point: np.ndarray) -> np.ndarray:
        """The inverse curvature, made positive definite, from differences of the gradient.

        The second pass steps along the axes that the first found, by a fraction of their widths.
        """
        axes = 1e-4 * np.diag(self.scale)
        for _ in range(2):
            results = self.objective.map(self.objective.value_and_gradient, point + np.vstack([axes, -axes]))
            ahead, behind = np.split(np.array([gradient for _, gradient in results]), 2)
            hessian = np.linalg.solve(axes, (behind - ahead) / 2) * np.outer(self.scale, self.scale)
            curvature, directions = np.linalg.eigh((hessian + hessian.T) / 2)
            root = (directions / np.sqrt(np.maximum(np.abs(curvature), _MIN_CURVATURE))).T * self.scale
            axes = 0.1 * root
        return root.T @ root

    def at_summit(self, optimum: Optimum) -> bool:
        """Whether a Newton step would gain next to nothing. A line search can also stall on a slope."""
        gradient = self.objective.value_and_gradient(optimum.point)[1]
        if np.abs(gradient * self.scale if optimum.axes is None else gradient @ optimum.axes).max() < 0.02:
            return True
        return bool(gradient @ self.covariance(optimum.point) @ gradient / 2 < 0.05)


def default_starts(objective: Objective, most: int) -> int:
    """`most`, or fewer where they would take more than a minute or so."""
    return int(np.clip(2.0 / objective.seconds, 2, most))
