"""Data that a plain Gaussian model suits badly, by the kind of finding."""

import numpy as np
import pandas as pd


def misfit(kind):
    rng = np.random.default_rng(0)
    x, noise, X = np.linspace(0, 10, 100), rng.standard_normal(100), rng.uniform(0, 1, (100, 2))
    sites = np.sort(rng.uniform(0, 10, 30))
    return {
        "outliers": (x, np.where(np.arange(100) == 40, 200, 20 + np.sin(x) + 0.1 * noise)),
        "trend": (np.arange(60.0), 10 + 0.5 * np.arange(60) + noise[:60]),
        "replicates": (
            np.repeat(sites, 3),
            np.repeat(np.sin(sites) + 0.3 * noise[:30], 3) + 0.01 * noise[10:],
        ),
        "skewed": (X, np.exp(2 * np.sin(5 * X[:, 0]) + np.cos(4 * X[:, 1]) + 0.2 * noise)),
        "counts": (x, rng.poisson(np.exp(np.sin(x / 2)))),
        "classes": (x, np.sin(x) + 0.4 * noise > 0),
        "season": (np.arange(100.0), np.sin(x / 2) + 0.5 * (np.arange(100) % 7 == 2) + 0.1 * noise),
        "noise": (x, np.sin(x) + np.where(x < 4, 0.03, 0.5) * noise),
        "decades": (np.c_[10 ** (-5 * X[:, 0]), X[:, 1]], np.sin(5 * X[:, 0]) + X[:, 1] + 0.03 * noise),
        "longitudes": (
            pd.DataFrame({"lon": (350 + 20 * X[:, 0]) % 360 - 180, "lat": 20 * X[:, 1]}),
            np.sin(5 * X[:, 0]) + 0.1 * noise,
        ),
        "nothing": (x, noise),
    }[kind]
