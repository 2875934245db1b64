"""What Coregion gains on the Jura data and varying noise on the motorcycle data, and the explorer's redraw time."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

import bayesgp as bg
from benchmarks import harness

_PLACE = ["Xloc", "Yloc"]
_REDRAW_TARGET = 0.1


def show(title: str, rows: dict[str, dict[str, float]]) -> None:
    print(f"\n{title}\n{pd.DataFrame(rows).T.to_string(float_format='{:.3f}'.format)}", flush=True)


def jura(path: Path) -> None:
    """Cadmium at the 100 test sites, where nickel and zinc are known. The GPs fit logarithms, by MAP."""
    table = pd.read_csv(path)
    long = table.melt([*_PLACE, "split"], ["Cd", "Ni", "Zn"], var_name="metal")
    hidden = (long["metal"] == "Cd") & (long["split"] != "train")
    train, test = long[~hidden], long[hidden]

    def field(name: str) -> bg.Kernel:
        return bg.Matern12(columns=_PLACE, isotropic=True, name=name)

    offsets = bg.Coregion("metal", B=np.eye(3), variance=4.0, name="offset")
    shared = field("field") * bg.Coregion("metal", name="metals") + offsets
    models = {
        "Cd alone": (bg.GP(field("field")), train[train["metal"] == "Cd"], _PLACE),
        "Coregion": (bg.GP(shared, noise_sd=bg.VaryingNoise(columns="metal")), train, [*_PLACE, "metal"]),
    }
    rows = {}
    for name, (gp, known, columns) in models.items():
        fit = gp.find_MAP(known[columns], np.log(known["value"]), starts=2)
        result, actual = fit.predict(test[columns]), np.log(test["value"].to_numpy())
        rows[name] = {
            "MAE, mg/kg": np.abs(np.exp(result.f_mean.values) - np.exp(actual)).mean(),
            "RMSE of log": np.sqrt(np.mean((result.f_mean.values - actual) ** 2)),
            "log density": fit.log_density(test[columns], actual).mean(),
            "95% coverage": np.mean((result.y_lower.values < actual) & (actual < result.y_upper.values)),
        }
    show(f"Jura: cadmium at {len(test)} held-out sites", rows)
    print(
        f"MAE ratio {rows['Coregion']['MAE, mg/kg'] / rows['Cd alone']['MAE, mg/kg']:.2f} (target: below 1)"
    )
    print(fit.derived["metals_correlation"].squeeze().to_pandas().round(2))


def motorcycle(path: Path) -> None:
    """Each row left out in turn, under NUTS. The helmet is at rest for the first 14 ms."""
    table, rows = pd.read_csv(path), {}
    quiet = table["times"].to_numpy() < 14
    for name, noise in (("constant noise", None), ("VaryingNoise", bg.VaryingNoise())):
        gp = bg.GP(bg.Matern52(), noise_sd=noise)
        fit = gp.sample(table["times"], table["accel"], random_seed=0, progressbar=False)
        left_out = fit.loo_predictive()
        covered, sd = np.abs(left_out["pit"].values - 0.5) < 0.475, left_out["sd"].values
        rows[name] = {
            "elpd_loo": left_out["log_density"].values.sum(),
            "log evidence": fit.evidence(error=0.05).value,
            "sd at rest": sd[quiet].mean(),
            "sd after": sd[~quiet].mean(),
            "coverage after": covered[~quiet].mean(),
            "largest Pareto k": left_out["pareto_k"].values.max(),
        }
    show("Motorcycle: leave-one-out", rows)
    gain = rows["VaryingNoise"]["elpd_loo"] - rows["constant noise"]["elpd_loo"]
    print(f"Gain {gain:.1f} nats (target: above 0)")


def explorer() -> None:
    """From a slider's new value to the finished PNG, on the six-point sine."""
    table, times = bg.datasets.six_point_sine(), []
    widget = bg.explore(bg.GP(bg.ExpQuad(), mean=0.0), table["x"], table["y"], truth=np.sin)
    for value in np.linspace(1.5, 3, 30):
        start = time.perf_counter()
        widget.sliders["lengthscale"].value = value
        times.append(time.perf_counter() - start)
    print(f"Explorer: median redraw {np.median(times):.3f} s (target: {_REDRAW_TARGET} s)", flush=True)


def main() -> None:
    folder = harness.parser(__doc__).parse_args().data
    explorer()
    for run, name in ((jura, "jura.csv"), (motorcycle, "mcycle.csv")):
        if folder is None:
            print(f"Skipped {run.__name__}: it needs --data, a folder with {name}.")
        else:
            run(folder / name)


if __name__ == "__main__":
    main()
