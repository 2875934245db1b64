"""The Kronecker solver: value and gradient beside pm.gp.MarginalKron, growth, and the volcano's posterior."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

import bayesgp as bg
from bayesgp._utils.parallel import one_blas_thread
from benchmarks import harness, measure

SHAPES = ((30, 30), (87, 61), (300, 300), (1000, 1000))
TARGET = 2.0


def field(shape: tuple[int, ...], even: bool = True) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The axes, the long table and y."""
    rng = np.random.default_rng(0)
    axes = [np.arange(size) + (0.0 if even else rng.uniform(0, 0.5, size)) for size in shape]
    X = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(shape))
    return axes, X, np.sin(X / 5).prod(axis=1) + 0.3 * rng.standard_normal(len(X))


def ours(shape: tuple[int, ...], even: bool = True) -> Callable:
    values = {"lengthscale": np.full(len(shape), 5.0), "variance": 1.0, "noise_variance": 0.09}
    return measure.value_and_gradient(bg.GP(bg.ExpQuad(), mean=0.0), *field(shape, even)[1:], values)


def marginal_kron(dimensions: int, mode: str) -> Callable:
    """The likelihood that `MarginalKron.marginal_likelihood` builds, with the data as inputs, to compile once."""
    axes, y = [pt.dmatrix() for _ in range(dimensions)], pt.dvector()
    inputs = lengthscale, variance, sd = pt.dvector(), pt.dscalar(), pt.dscalar()
    first, *others = (pm.gp.cov.ExpQuad(1, ls=lengthscale[k])(axis) for k, axis in enumerate(axes))
    value = pm.logp(
        pm.KroneckerNormal.dist(mu=pt.zeros_like(y), covs=[variance * first, *others], sigma=sd), y
    )
    return pm.compile([*axes, y, *inputs], [value, *pt.grad(value, inputs)], mode=mode)


def peers() -> None:
    print(
        f"\nValue and gradient, ms, one thread\n{'':26} {'bayesgp':>9} {'MarginalKron':>13}  ratio (target)"
    )
    compiled = {d: [marginal_kron(d, mode) for mode in ("CVM", "NUMBA")] for d in {*map(len, SHAPES)}}
    for shape, even in ((shape, even) for shape in SHAPES for even in (True, False)):
        axes, _, y = field(shape, even)
        arguments = *(axis[:, None] for axis in axes), y, np.full(len(shape), 5.0), 1.0, 0.3
        functions = [ours(shape, even), *(lambda f=f, a=arguments: f(*a) for f in compiled[len(shape)])]
        np.testing.assert_allclose([f()[0] for f in functions], functions[0]()[0], rtol=1e-6)
        with one_blas_thread:
            own, *theirs = map(measure.milliseconds, functions)
        label = f"{' × '.join(map(str, shape))}, {'even' if even else 'uneven'}"
        print(
            f"{label:26} {own:9.2f} {min(theirs):13.2f}  {min(theirs) / own:.1f}× ({TARGET:.0f}×)", flush=True
        )


def volcano(file: Path) -> str:
    table = pd.read_csv(file).sample(frac=1.0, random_state=0)
    X, y = table[["x_m", "y_m"]], table["height_m"]
    fit, seconds = harness.timed(lambda: bg.GP(bg.ExpQuad()).sample(X, y, random_seed=0, progressbar=False))
    return f"Volcano: {measure.describe(fit, seconds)}; predicting the grid {harness.timed(lambda: fit.predict(X))[1]:.1f} s"


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=("fits", "growth", "peers"))
    options = parser.parse_args()
    if options.only in (None, "fits"):
        if options.data and (file := options.data / "volcano.csv").exists():
            measure.in_new_process(volcano, file)
        else:
            print("Skipped the volcano: it needs --data DIR with volcano.csv.")
    if options.only in (None, "growth"):
        promise = "a square grid: at most 32 times the time and 10 times the memory for 10 times the rows"
        with one_blas_thread:
            measure.growth(lambda rows: ours((round(rows**0.5),) * 2), (100**2, 316**2, 1000**2), promise)
    if options.only in (None, "peers"):
        peers()


if __name__ == "__main__":
    main()
