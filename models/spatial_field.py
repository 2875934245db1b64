"""Fill the gaps in a large spatial field, with Vecchia's approximation."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from matplotlib.figure import Figure
from pytensor.graph import Variable

import bayesgp as bg
from bayesgp.priors import Default


class Sheared(bg.Stationary):
    """For two columns: features may be drawn out along any direction, not only along an axis."""

    shear = bg.Parameter(lambda s: Default(0.0, s.span[1] / s.span[0], positive=False), domain="real")

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        east, north = x1[..., 0] - x2[..., 0], x1[..., 1] - x2[..., 1]
        inverse = 1 / self.lengthscale
        return self.profile(pt.sqr(east * inverse[0]) + pt.sqr((north - self.shear * east) * inverse[1]))


class ShearedMatern12(Sheared, bg.Matern12):
    pass


class ShearedMatern32(Sheared, bg.Matern32):
    pass


def build(neighbors: int = 20) -> bg.GP:
    """A rough field about a plane, on two coordinates."""
    return bg.GP(ShearedMatern12(), mean="linear", solver=bg.Vecchia(neighbors))


def simulate(rows: int, seed: int = 0) -> pd.DataFrame:
    """A field of random waves with about the model's covariance, measured with noise outside a few clouds."""
    rng = np.random.default_rng(seed)
    X, clouds = rng.uniform(0, 100, (3 * rows, 2)), rng.uniform(10, 90, (6, 2))
    X = X[np.all([np.hypot(*(X - centre).T) > 7 for centre in clouds], axis=0)][:rows]
    scaled, value = np.column_stack([X[:, 0] / 30, (X[:, 1] - 0.5 * X[:, 0]) / 10]), 20 + 0.05 * X[:, 1]
    for frequency in rng.standard_normal((1000, 2)) / np.abs(rng.standard_normal((1000, 1))):
        value += 2 * np.sqrt(2 / 1000) * np.cos(scaled @ frequency + rng.uniform(0, 2 * np.pi))
    return pd.DataFrame({"east": X[:, 0], "north": X[:, 1], "value": value + 0.3 * rng.standard_normal(rows)})


def draw_maps(fit: bg.Fit, table: pd.DataFrame) -> Figure:
    east, north, value = table.to_numpy(float).T
    mesh = np.meshgrid(*(np.linspace(v.min(), v.max(), 150) for v in (east, north)))
    field = fit.predict(np.column_stack([axis.ravel() for axis in mesh]), draws=40)
    figure = Figure(figsize=(14, 4), layout="constrained")
    axes, limits = figure.subplots(1, 3, sharex=True, sharey=True), {"vmin": value.min(), "vmax": value.max()}
    pictures = {
        "data": axes[0].scatter(east, north, 2, value, lw=0, **limits),
        "mean": axes[1].pcolormesh(*mesh, field.f_mean.values.reshape(150, 150), **limits),
        "sd": axes[2].pcolormesh(*mesh, field.f_sd.values.reshape(150, 150), cmap="magma"),
    }
    for ax, (title, picture) in zip(axes, pictures.items(), strict=True):
        ax.set_title(title)
        ax.set_xlabel(table.columns[0], parse_math=False)
        figure.colorbar(picture)
    axes[0].set_ylabel(table.columns[1], parse_math=False)
    return figure


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import common

    parser = common.parser(__doc__, "spatial_field", "map")
    parser.add_argument(
        "--data", type=Path, help="a CSV file of two coordinates and a value; default: simulated"
    )
    parser.add_argument("--rows", type=int, default=20_000, help="to simulate; default: 20000")
    parser.add_argument("--neighbors", type=int, default=20)
    options = parser.parse_args()
    table = simulate(options.rows, options.seed) if options.data is None else pd.read_csv(options.data)
    if table.shape[1] != 3:
        parser.error(f"--data needs two coordinates and a value, not the columns {list(table)}")
    fit = common.fit(build(options.neighbors), table.iloc[:, :2], table.iloc[:, 2], options)
    common.write(fit, draw_maps(fit, table), options.out, "field.png")


if __name__ == "__main__":
    main()
