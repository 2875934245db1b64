"""Options, timing, and running a contender in a process of its own. It needs the standard library only."""

import argparse
import json
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
OWN_PYTHON = {
    "GPy": "old_python",
    "GPyTorch": "old_python",
    "BoTorch": "old_python",
    "ptgp": "ptgp_python",
    **dict.fromkeys(("AutoETS", "Theta", "AutoARIMA", "Prophet"), "forecast_python"),
}  # Their pins clash with ours.


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--data", type=Path, help="the folder of real data sets")
    result.add_argument("--old-python", help="a Python with GPy, GPyTorch and BoTorch")
    result.add_argument("--ptgp-python", help="a Python with ptgp")
    result.add_argument("--forecast-python", help="a Python with statsforecast and Prophet")
    return result


def best_time(function: Callable[[], Any], seconds: float = 0.7) -> float:
    """The shortest call in so many seconds. Call the function once before, so that it is compiled."""
    times, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def export_package(commit: str, folder: str) -> None:
    """Write the package, as it was at a commit, into a folder."""
    archive = subprocess.run(["git", "archive", commit, "bayesgp"], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def isolated(
    target: str,
    *arguments: Any,
    python: str | None = None,
    threads: int | None = 1,
    package: str | Path = ROOT,
) -> Any:
    """Call "module:function" in a new process, with BLAS on so many threads. Arguments are plain lists.

    Peers set global state on import, and some need other versions of NumPy. `package` is the folder that
    bayesgp is imported from.
    """
    limits = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    done = subprocess.run(
        [python or sys.executable, "-P", "-m", "benchmarks.harness", target],
        input=pickle.dumps(arguments),
        capture_output=True,
        cwd=ROOT,
        env=os.environ | (limits if threads else {}) | {"PYTHONPATH": f"{package}{os.pathsep}{ROOT}"},
    )
    if done.returncode:
        raise RuntimeError(f"{target} failed:\n{done.stderr.decode()[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def available(names: list[str], options: argparse.Namespace) -> dict[str, str]:
    """The Python for each contender that can run."""
    pythons = {
        name: getattr(options, OWN_PYTHON[name]) if name in OWN_PYTHON else sys.executable for name in names
    }
    for name in (name for name, python in pythons.items() if not python):
        print(f"Skipped {name}: it needs --{OWN_PYTHON[name].replace('_', '-')}.")
    return {name: python for name, python in pythons.items() if python}


def verdict(ratio: float, target: float) -> str:
    return f"{ratio:.1f}× (target {target:g}×, {'met' if ratio >= target else 'MISSED'})"


if __name__ == "__main__":
    import importlib

    module, function = sys.argv[1].split(":")
    print(
        "\n" + json.dumps(getattr(importlib.import_module(module), function)(*pickle.load(sys.stdin.buffer)))
    )
