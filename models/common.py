"""The options and the output that the sampling scripts share.

A script imports this only in its `main`, so its builder can be imported from anywhere.
"""

import argparse
from pathlib import Path
from typing import Any

import bayesgp as bg

METHODS = ("ml", "map", "auto", "nuts", "independence")


def parser(description: str | None, name: str, method: str = "auto") -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--method", choices=METHODS, default=method, help=f"default: {method}")
    result.add_argument("--draws", type=int, help="for each chain; default: until the diagnostics are good")
    result.add_argument("--seed", type=int, default=1)
    result.add_argument("--out", type=Path, default=Path("output", name), help=f"default: output/{name}")
    return result


def fit(gp: bg.GP, X: Any, y: Any, options: argparse.Namespace, **keywords: Any) -> bg.Fit:
    """Fit by the chosen method, and print the result."""
    if options.method in ("ml", "map"):
        result = gp.find_MAP(X, y, priors=options.method == "map", random_seed=options.seed, **keywords)
    else:
        result = gp.sample(X, y, options.method, draws=options.draws, random_seed=options.seed, **keywords)
    print(result, end="\n\n", flush=True)
    return result


def write(result: bg.Fit, figure: Any, out: Path, picture: str = "fit.png") -> None:
    """Save the fit, with its draws, and a Matplotlib figure."""
    out.mkdir(parents=True, exist_ok=True)
    result.save(out / "fit.nc")
    figure.savefig(out / picture, dpi=120, bbox_inches="tight")
    print(f"Wrote {out / 'fit.nc'} and {out / picture}")
