"""Terms of a kernel, each as the package spells it and as a formula on two tables."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import reference

import bayesgp as bg


@dataclass(frozen=True)
class Term:
    """`build` takes a name and the `settings` that are fixed. Those that are `learned` cannot be fixed.

    `formula(A, B, h, first)` is at unit variance, for hyperparameters `h` and the rows `first` of the first fit.
    """

    columns: list[str]
    settings: dict
    build: Callable
    formula: Callable
    learned: dict | None = None


def same(A, B, column):
    return 1.0 * (A[column].to_numpy()[:, None] == B[column].to_numpy())


def lag(A, B, column="t"):
    return np.abs(np.subtract.outer(A[column].to_numpy(), B[column].to_numpy()))


def matern32(r):
    return (1 + np.sqrt(3) * r) * np.exp(-np.sqrt(3) * r)


def walk(A, B, first, semivariogram):
    a, b = (np.abs(table["t"].to_numpy() - first["t"].min()) for table in (A, B))
    return semivariogram(a)[:, None] + semivariogram(b) - semivariogram(lag(A, B))


def brownian(A, B, h, first):
    return walk(A, B, first, lambda d: d / 2)


def damped_trend(A, B, h, first):
    length = h["lengthscale"]
    return walk(A, B, first, lambda d: length * d + length**2 * np.expm1(-d / length))


def periodic(A, B, h, first):
    return np.exp(-2 * (np.sin(np.pi * lag(A, B) / h["period"]) / h["lengthscale"]) ** 2)


def sphere(A, B, h, first):
    a, b = (np.cos(np.radians(table["lat"].to_numpy())) for table in (A, B))
    across, along = (np.sin(np.radians(lag(A, B, column)) / 2) ** 2 for column in ("lat", "lon"))
    return matern32(2 * 6371 * np.sqrt(across + np.outer(a, b) * along) / h["lengthscale"])


def rotated(A, B, h, first):
    a, b = h["stretch"]
    c = np.sqrt(1 + a * a + b * b)
    points = (table[["lon", "lat"]].to_numpy() @ np.array([[c + a, b], [b, c - a]]) for table in (A, B))
    return reference.matern52(*points, h["lengthscale"])


def on_grid(A, B, h, first):
    return reference.expquad(A[["t", "dose"]].to_numpy(), B[["t", "dose"]].to_numpy(), h["lengthscale"])


def log_dose(A, B, h, first):
    return reference.matern52(np.log(A["dose"].to_numpy()), np.log(B["dose"].to_numpy()), h["lengthscale"])


def related(A, B, h, first):
    correlation = np.exp((same(A, B, "soil") - 1) * h["category_distance"] ** 2)
    return matern32(lag(A, B) / h["lengthscale"]) * correlation


def lines(A, B, h, first):
    """Only a learned variance under a learned mean brings a pivot and an intercept."""
    a, b = (table["dose"].to_numpy() - h.get("pivot", 0.0) for table in (A, B))
    return same(A, B, "id") * (np.outer(a, b) + h.get("intercept_ratio", 0.0) * np.var(first["dose"]))


SHARED = {
    "rough": Term(
        ["t"],
        {"lengthscale": 3.0, "variance": 0.4},
        lambda **k: bg.Matern12(columns="t", **k),
        lambda A, B, h, first: np.exp(-lag(A, B) / h["lengthscale"]),
    ),
    "smooth": Term(
        ["t"],
        {"lengthscale": 2.0, "variance": 0.5},
        lambda **k: bg.Matern32(columns="t", **k),
        lambda A, B, h, first: matern32(lag(A, B) / h["lengthscale"]),
    ),
    "cycle": Term(
        ["t"],
        {"lengthscale": 1.2, "variance": 0.3},
        lambda **k: bg.Periodic(columns="t", period=3.3, **k),
        lambda A, B, h, first: periodic(A, B, h | {"period": 3.3}, first),
    ),
    "walk": Term(["t"], {"variance": 0.08}, lambda **k: bg.RandomWalk(columns="t", **k), brownian),
    "trend": Term(
        ["t"],
        {"lengthscale": 4.0, "variance": 0.02},
        lambda **k: bg.IntegratedRandomWalk(columns="t", **k),
        damped_trend,
    ),
    "globe": Term(
        ["lat", "lon"],
        {"lengthscale": 1500.0, "variance": 0.5},
        lambda **k: bg.Matern32(columns=["lat", "lon"], metric="sphere", **k),
        sphere,
    ),
    "plane": Term(
        ["lon", "lat"],
        {"lengthscale": 15.0, "stretch": [0.4, -0.3], "variance": 0.5},
        lambda **k: bg.Matern52(columns=["lon", "lat"], metric="rotated", **k),
        rotated,
    ),
    "surface": Term(
        ["t", "dose"],
        {"lengthscale": [2.0, 1.5], "variance": 0.5},
        lambda **k: bg.ExpQuad(columns=["t", "dose"], **k),
        on_grid,
    ),
    "response": Term(
        ["dose"],
        {"lengthscale": 1.0, "variance": 0.4},
        lambda **k: bg.Matern52(columns="dose", **k).warp("log"),
        log_dose,
    ),
    "soils": Term(
        ["t", "soil"],
        {"lengthscale": 2.5, "variance": 0.4},
        lambda **k: bg.Matern32(columns=["t", "soil"], **k),
        related,
        learned={"category_distance": 0.7},
    ),
}
BY_GROUP = {
    "level": Term(
        ["id"], {"variance": 0.3}, lambda **k: bg.Group("id", **k), lambda A, B, h, first: same(A, B, "id")
    ),
    "site_level": Term(
        ["site"],
        {"variance": 0.2},
        lambda **k: bg.Group("site", **k),
        lambda A, B, h, first: same(A, B, "site"),
    ),
    "course": Term(
        ["t", "id"],
        {"lengthscale": 4.0, "variance": 0.3},
        lambda **k: bg.Matern32(columns="t", by="id", **k),
        lambda A, B, h, first: same(A, B, "id") * matern32(lag(A, B) / h["lengthscale"]),
    ),
    "drift": Term(
        ["t", "id"],
        {"variance": 0.05},
        lambda **k: bg.RandomWalk(columns="t", by="id", **k),
        lambda A, B, h, first: same(A, B, "id") * brownian(A, B, h, first),
    ),
    "line": Term(
        ["dose", "id"], {"variance": 0.04}, lambda **k: bg.Linear(columns="dose", by="id", **k), lines
    ),
}
TERMS = SHARED | BY_GROUP
