"""The state-space solver: value and gradient beside celerite2 and tinygp, growth, and whole fits."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

import bayesgp as bg
from benchmarks import harness, measure
from models import long_series

SIZES = (10_000, 100_000, 1_000_000)
TARGET = 2.0
KERNELS = {
    "Matern32": (bg.Matern32(), {"lengthscale": 2.0, "variance": 1.0}),
    "SHO": (bg.SHO(), {"period": 6.0, "quality": 3.0, "variance": 1.0}),
}
REST = {"noise_variance": 0.09, "mean": 0.1}


def series(rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, rows / 10, rows))
    return x, np.sin(x) + np.sin(x / 4.7) + 0.3 * rng.standard_normal(rows)


def ours(name: str, rows: int) -> Callable:
    kernel, values = KERNELS[name]
    return measure.value_and_gradient(bg.GP(kernel), *series(rows), values | REST)


def celerite(name: str, mode: str) -> Callable[[int], Callable]:
    """As PyMC would compile it, less the priors. The data are shared variables, so it compiles once."""
    from celerite2.pymc import GaussianProcess, terms

    values, (x, y) = KERNELS[name][1] | REST, map(pytensor.shared, series(2))
    v = {key: pt.dscalar(key) for key in values}
    if name == "SHO":  # The underdamped form alone spares it the branch on the quality.
        w0, Q = 2 * np.pi / v["period"], v["quality"]
        root = pt.sqrt(4 * Q**2 - 1)
        term = terms.ComplexTerm(
            a=v["variance"], b=v["variance"] / root, c=w0 / (2 * Q), d=w0 * root / (2 * Q)
        )
    else:
        term = terms.Matern32Term(sigma=pt.sqrt(v["variance"]), rho=v["lengthscale"], eps=1e-4)
    gp = GaussianProcess(term, mean=v["mean"])
    gp.compute(x, diag=v["noise_variance"] + pt.zeros_like(x), check_sorted=False, quiet=True)
    value = gp.log_likelihood(y)
    function = pm.compile(list(v.values()), [value, *pt.grad(value, list(v.values()))], mode=mode)

    def on(rows: int) -> Callable:
        for variable, numbers in zip((x, y), series(rows), strict=True):
            variable.set_value(numbers)
        return lambda: function(*values.values())

    return on


def tiny(name: str, rows: int) -> Callable:
    import jax
    from tinygp import GaussianProcess
    from tinygp.kernels import quasisep

    jax.config.update("jax_enable_x64", True)

    @jax.jit
    @jax.value_and_grad
    def density(v: dict, x: Any, y: Any) -> Any:
        if name == "SHO":
            kernel = quasisep.SHO(2 * np.pi / v["period"], v["quality"], v["variance"] ** 0.5)
        else:
            kernel = quasisep.Matern32(v["lengthscale"], v["variance"] ** 0.5)
        gp = GaussianProcess(kernel, x, diag=v["noise_variance"], mean=v["mean"], assume_sorted=True)
        return gp.log_probability(y)

    arguments = jax.device_put((KERNELS[name][1] | REST, *series(rows)))
    return lambda: jax.block_until_ready(density(*arguments))


def peers() -> None:
    print(f"\nValue and gradient, ms\n{'':20} {'bayesgp':>9} {'celerite2':>10} {'tinygp':>9}  ratio (target)")
    for name in KERNELS:
        backends = [celerite(name, mode) for mode in ("CVM", "NUMBA")]
        for rows in SIZES:
            functions = [ours(name, rows), tiny(name, rows), *(on(rows) for on in backends)]
            np.testing.assert_allclose([f()[0] for f in functions], functions[0]()[0], rtol=1e-6)
            own, jaxed, *compiled = map(measure.milliseconds, functions)
            ratio = min(jaxed, *compiled) / own
            times = f"{own:9.2f} {min(compiled):10.2f} {jaxed:9.2f}"
            print(f"{name:9} {rows:>10,} {times}  {ratio:.1f}× ({TARGET:.0f}×)", flush=True)


def posterior() -> str:
    x, y = series(100_000)
    fit, seconds = harness.timed(lambda: bg.GP(bg.Matern32()).sample(x, y, random_seed=0, progressbar=False))
    return measure.describe(fit, seconds)


def million() -> str:
    order = np.random.default_rng(1).permutation(1_000_000)
    x, y = (values[order] for values in series(1_000_000))
    fit, seconds = harness.timed(lambda: bg.GP(bg.Matern32()).find_MAP(x, y, progressbar=False))
    predicting, leaving_out = harness.timed(lambda: fit.predict(x + 0.05))[1], harness.timed(fit.loo)[1]
    return (
        f"{measure.describe(fit, seconds)}; a million predictions {predicting:.1f} s; LOO {leaving_out:.1f} s"
    )


def kepler(file: Path) -> str:
    table = pd.read_csv(file)
    x, y, yerr = table["t"], table["flux_ppt"], table["flux_err_ppt"]
    gp = long_series.build()
    fit, seconds = harness.timed(lambda: gp.sample(x, y, yerr=yerr, random_seed=0, progressbar=False))
    low, middle, high = np.quantile(fit.posterior["cycle_period"], [0.025, 0.5, 0.975])
    return f"Kepler: {measure.describe(fit, seconds)}, period {middle:.2f} days ({low:.2f} to {high:.2f})"


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=("fits", "growth", "peers"))
    options = parser.parse_args()
    if options.only in (None, "fits"):
        measure.in_new_process(posterior)
        measure.in_new_process(million)
        if options.data and (file := options.data / "kepler_kic1430163.csv").exists():
            measure.in_new_process(kepler, file)
        else:
            print("Skipped Kepler: it needs --data DIR with kepler_kic1430163.csv.")
    if options.only in (None, "growth"):
        measure.growth(lambda rows: ours("Matern32", rows), SIZES, "both linear in the rows")
    if options.only in (None, "peers"):
        peers()


if __name__ == "__main__":
    main()
