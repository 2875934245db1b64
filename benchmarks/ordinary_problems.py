"""Seeded regression problems as untidy as real ones, whose true function is known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

DESIGNS = ("uniform", "clustered", "sites", "stray", "gaps", "grid", "replicates", "rounded", "correlated")
FUNCTIONS = ("smooth", "rough", "periodic")
COLUMNS = (1, 1, 1, 2, 2, 2, 3, 3, 5, 5, 8, 15, 30, 50)
NOISES = (0.0, 0.01, 0.1, 0.1, 0.3, 0.3, 1.0, 3.0)  # Over the sd of the function.
_TEST_ROWS = 400


@dataclass(frozen=True)
class Problem:
    name: str
    repeats: bool  # Whether a user would fit it with a periodic kernel.
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    f_test: np.ndarray


def _points(design: str, rows: int, columns: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Training and test points, in units in which the data fill about 1 locally."""
    X = rng.random((rows + _TEST_ROWS, columns))
    if design == "clustered":
        centres = rng.random((rng.integers(3, 9), columns))
        X = centres[rng.integers(len(centres), size=len(X))] + 0.04 * rng.normal(size=X.shape)
    elif design == "sites":
        apart = 10 ** rng.uniform(1, 3) * rng.normal(size=(rng.integers(2, 4), columns))
        apart[:, 1:] *= rng.random(columns - 1) < 0.6
        X += apart[np.arange(len(X)) % len(apart)]
    elif design == "gaps":
        start, width = rng.uniform(0.1, 0.9, (2, 3))
        X[:, 0] += (X[:, :1] > start) @ width
    elif design == "correlated":
        X = 0.85 * X[:, :1] + 0.15 * X
    elif design == "rounded":
        steps = rng.choice([2, 4, 10, 30], columns) if columns > 1 else 30
        X = np.round(X * steps) / steps
    train, test = X[:rows], X[rows:]
    if design == "stray":
        train[0, : rng.integers(1, columns + 1)] -= 10 ** rng.uniform(1.5, 4)
    elif design == "replicates":
        train = train[np.arange(rows) % max(rows // rng.integers(2, 6), 4)]
    elif design == "grid":
        axes = min(columns, 3)
        side = max(round(rows ** (1 / axes)), 2)
        mesh = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * axes), -1).reshape(-1, axes)
        train = np.column_stack([mesh, rng.random((len(mesh), columns - axes))])
    return train, test


def _function(kind: str, active: int, rows: int, rng: np.random.Generator) -> Callable:
    """Of the first `active` columns, with detail that so many rows can mostly resolve."""
    finest = min(2.5 * rows ** (-1 / active), 0.9)
    length = np.exp(rng.uniform(np.log(finest), 0, active))
    if kind == "periodic":
        period, phases = max(length[0], 0.03) * (0.4 if active == 1 else 2), rng.uniform(0, 2 * np.pi, 2)
        slopes = rng.normal(size=active - 1)

        def wave(X: np.ndarray) -> np.ndarray:
            angle = 2 * np.pi * X[:, 0] / period
            return (
                np.sin(angle + phases[0])
                + 0.4 * np.sin(2 * angle + phases[1])
                + np.sin(X[:, 1:active]) @ slopes
            )

        return wave
    # Random Fourier features of an ExpQuad process, or of a Matern one whose smoothness is 1.
    frequencies = rng.normal(size=(active, 300)) / length[:, None]
    if kind == "rough":
        frequencies /= np.sqrt(rng.chisquare(2, 300) / 2)
    phases, weights = rng.uniform(0, 2 * np.pi, 300), rng.normal(size=300)
    return lambda X: np.cos(X[:, :active] @ frequencies + phases) @ weights


def problem(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    design, kind = DESIGNS[seed % len(DESIGNS)], FUNCTIONS[seed // len(DESIGNS) % len(FUNCTIONS)]
    columns, noise = rng.choice(COLUMNS), rng.choice(NOISES)
    rows = int(np.exp(rng.uniform(np.log(8), np.log(501))))
    active = rng.integers(1, min(columns, 4) + 1)
    X, X_test = _points(design, rows, columns, rng)
    function = _function(kind, active, rows, rng)
    f, f_test = function(X), function(X_test)
    sd = f_test.std()
    y, y_test = (values + noise * sd * rng.normal(size=len(values)) for values in (f, f_test))

    order, unit, zero = (
        rng.permutation(columns),
        10 ** rng.uniform(-2, 3, columns),
        rng.normal(0, 20, columns),
    )
    y_unit, level = 10 ** rng.uniform(-3, 3) / sd, rng.normal(0, 30) * sd
    name = f"{design}, {kind}, {len(X)} × {columns} ({active} active), noise {noise:g}"
    X, X_test = (((points + zero) * unit)[:, order] for points in (X, X_test))
    y, y_test, f_test = ((values + level) * y_unit for values in (y, y_test, f_test))
    return Problem(name, kind == "periodic" and columns == 1, X, y, X_test, y_test, f_test)
