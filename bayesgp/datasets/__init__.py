"""Small public-domain data sets, as pandas tables. The three series are those that statsmodels ships."""

from importlib.resources import files

import numpy as np
import pandas as pd


def _read(name: str, **options: object) -> pd.DataFrame:
    with files(__name__).joinpath(f"{name}.csv").open() as file:
        return pd.read_csv(file, **options)


def mauna_loa() -> pd.DataFrame:
    """Monthly means of the weekly CO2 record at Mauna Loa, 1958 to 2001.

    Credit: C. D. Keeling and T. P. Whorf (2004), Scripps Institution of Oceanography, through the Carbon
    Dioxide Information Analysis Center.

    Returns
    -------
    pandas.DataFrame
        `date`; `year`, the middle of the month as a fraction; and `co2`, in ppmv.

    Examples
    --------
    >>> bg.datasets.mauna_loa().shape
    (521, 3)
    """
    table = _read("mauna_loa", parse_dates=["date"])
    table.insert(1, "year", table["date"].dt.year + (table["date"].dt.month - 0.5) / 12)
    return table


def nile() -> pd.DataFrame:
    """The yearly flow of the Nile at Aswan, 1871 to 1970. Credit: Cobb (1978).

    Returns
    -------
    pandas.DataFrame
        `year`, and `volume` in 10⁸ m³.

    Examples
    --------
    >>> bg.datasets.nile().shape
    (100, 2)
    """
    return _read("nile")


def sunspots() -> pd.DataFrame:
    """Yearly sunspot numbers, 1700 to 2008. Credit: the National Geophysical Data Center.

    Returns
    -------
    pandas.DataFrame
        `year` and `sunspots`.

    Examples
    --------
    >>> bg.datasets.sunspots().shape
    (309, 2)
    """
    return _read("sunspots")


def six_point_sine() -> pd.DataFrame:
    """Six exact values of sin x, for seeing what hyperparameters do.

    Returns
    -------
    pandas.DataFrame
        `x` and `y`.

    Examples
    --------
    >>> bg.datasets.six_point_sine()["x"].tolist()
    [1.01, 3.51, 4.51, 7.01, 7.91, 9.01]
    """
    x = np.array([1.01, 3.51, 4.51, 7.01, 7.91, 9.01])
    return pd.DataFrame({"x": x, "y": np.sin(x)})
