"""The data sets and models that the inference benchmarks share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import bayesgp as bg
from models import mauna_loa

FILES = {
    "concrete": "uci_concrete.csv",
    "energy": "uci_energy.csv",
    "yacht": "uci_yacht.csv",
    "mcycle": "mcycle.csv",
    "airline": "airline.csv",
}
TABLES = ("energy", "concrete", "yacht", "pima", "ionosphere", "mauna_loa")
NAMES = ("synthetic", *TABLES, "mcycle", "airline")
_ROWS = {"energy": 350, "concrete": 500, "pima": 400}  # The speed benchmarks take so many at random.


@dataclass
class Case:
    """`form` names the kernel, so that each peer can write it in its own terms."""

    name: str
    X: np.ndarray
    y: np.ndarray
    form: str = "matern52"

    @property
    def gp(self) -> bg.GP:
        if self.form == "mauna_loa":
            return mauna_loa.build()
        if self.form == "airline":
            season = bg.Periodic(period=1.0, name="season") * bg.ExpQuad(name="drift")
            return bg.GP(bg.ExpQuad(name="trend") + season)
        return bg.GP(bg.Matern52())


def synthetic(rows: int, columns: int, seed: int = 0) -> Case:
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 5, (rows, columns))
    return Case("synthetic", X, np.sin(X).sum(axis=1) + 0.2 * rng.normal(size=rows))


def whole(name: str, folder: Path | None) -> Case | None:
    """All rows of a data set, or None, with a message, if its file is not at hand."""
    if name == "synthetic":
        return synthetic(400, 4)
    if name == "mauna_loa":
        table = bg.datasets.mauna_loa()
        return Case(name, table[["year"]].to_numpy(), table["co2"].to_numpy(), name)
    file = FILES.get(name, f"{name}.csv")
    if folder is None or not (folder / file).exists():
        print(f"Skipped {name}: it needs --data DIR with {file}.")
        return None
    table = pd.read_csv(folder / file)
    if name == "airline":
        return Case(name, table[["t"]].to_numpy(), table["passengers"].to_numpy(float), name)
    if name == "meuse":
        return Case(name, table[["x", "y"]].to_numpy(float), np.log(table["zinc"].to_numpy()))
    if name in ("pima", "ionosphere"):  # Their classes, as 0 and 1, are taken for a quantity.
        table = table.drop(columns=["split", "V2"], errors="ignore")
        table[table.columns[-1]] = pd.factorize(table.iloc[:, -1], sort=True)[0]
    return Case(name, table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy(float))


def load(name: str, folder: Path | None) -> Case | None:
    """As the speed benchmarks use them: some rows of the longer tables, and Mauna Loa before 1992."""
    case = whole(name, folder)
    if case is not None and name in (*_ROWS, "mauna_loa"):
        shuffled = np.random.default_rng(0).permutation(len(case.y))
        rows = shuffled[: _ROWS[name]] if name in _ROWS else case.X[:, 0] < mauna_loa.FIRST_HELD_OUT
        case.X, case.y = case.X[rows], case.y[rows]
    return case
