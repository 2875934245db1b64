"""The smallest effective sample size per second of wall time, beside PyMC, NumPyro and an earlier commit.

Every run is a new process on all cores with a warm disk cache and one BLAS thread a chain. The clock
starts after the imports and covers building, compiling, warm-up and sampling.
"""

import os
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.stats import gmean

from benchmarks import harness, peer_models, problems

PEERS = ("stock", "low-rank", "numpyro")
CORES = os.cpu_count() or 1


def smallest_ess(posterior):
    """Bulk or tail. Each variable has chains and draws as its first two axes."""
    from arviz_stats.base import array_stats

    arrays = [np.asarray(values) for values in posterior.values()]
    draws = np.moveaxis(np.concatenate([a.reshape(*a.shape[:2], -1) for a in arrays], axis=2), 2, 0)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    return float(min(array_stats.ess(draws, method="bulk").min(), tail.min()))


def compile_ours(name, folder):
    case = problems.load(name, folder)
    case.gp.sample(case.X, case.y, "nuts", draws=8, tune=2, starts=1, progressbar=False)


def ours(name, folder, options):
    import arviz_stats  # noqa: F401
    import nutpie  # noqa: F401

    case = problems.load(name, folder)
    fit, seconds = harness.timed(lambda: case.gp.sample(case.X, case.y, progressbar=False, **options))
    return (
        smallest_ess(fit.posterior),
        seconds,
        fit.method if fit.converged else f"{fit.method}, NOT converged",
    )


def inputs(name, folder):
    case = problems.load(name, folder)
    return case.X - case.X.mean(axis=0), case.y, case.form, peer_models.priors_of(case)


def pymc(name, folder, options):
    import nutpie  # noqa: F401
    import pymc as pm

    data = inputs(name, folder)
    idata, seconds = harness.timed(
        lambda: pm.sample(model=peer_models.pymc_model(*data)[0], progressbar=False, **options)
    )
    divergences = int(idata["sample_stats"]["diverging"].sum())
    return smallest_ess(idata["posterior"].data_vars), seconds, f"{divergences} divergences"


def numpyro_chain(name, folder, core, seed, draws):
    """One chain, held to one core."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[core]])
    import jax
    from numpyro import infer

    jax.config.update("jax_enable_x64", True)
    model, start = peer_models.numpyro_model(*inputs(name, folder)), time.perf_counter()
    kernel = infer.NUTS(model, dense_mass=True, init_strategy=infer.init_to_median)
    # With the progress bar, NumPyro steps from Python. As one compiled loop it needs 12 GB on 400 rows.
    mcmc = infer.MCMC(kernel, num_warmup=300, num_samples=draws, progress_bar=True)
    mcmc.run(jax.random.key(CORES * seed + core))
    return {name: values.tolist() for name, values in mcmc.get_samples().items()}, time.perf_counter() - start


def in_parallel(chain):
    """`chain(core)` gives a chain's draws and its seconds."""
    with ThreadPoolExecutor(CORES) as pool:
        chains = list(pool.map(chain, range(CORES)))
    posterior = {key: [draws[key] for draws, _ in chains] for key in chains[0][0]}
    return smallest_ess(posterior), max(seconds for _, seconds in chains), f"{CORES} chains"


def contenders(name, options, earlier):
    """By label, a function from a seed to the ESS, the seconds and a remark."""

    def call(function, *arguments, **keywords):
        return harness.isolated(f"benchmarks.sampling:{function}", name, options.data, *arguments, **keywords)

    call("compile_ours")
    result = {"default": lambda seed: call("ours", {"random_seed": seed})}
    if options.peers:  # They all run NUTS.
        result["nuts"] = lambda seed: call("ours", {"random_seed": seed, "sampler": "nuts"})
    if options.before:
        call("compile_ours", package=earlier)
        result["before"] = lambda seed: call("ours", {"random_seed": seed}, package=earlier)
    if {"stock", "low-rank"} & set(options.peers):
        call("pymc", {"draws": 8, "tune": 1, "chains": 2})
    length = {"draws": options.peer_draws, "tune": options.peer_draws}
    peers = {
        "stock": lambda seed: call("pymc", length | {"random_seed": seed}),
        "low-rank": lambda seed: call(
            "pymc", length | {"random_seed": seed, "nuts": {"adaptation": "low_rank"}}
        ),
        "numpyro": lambda seed: in_parallel(
            lambda core: call("numpyro_chain", core, seed, options.peer_draws)
        ),
    }
    return result | {label: peers[label] for label in options.peers}


def speed(label, contender, seeds):
    """Effective draws a second: the geometric mean over the seeds."""
    runs = [contender(seed) for seed in range(1, seeds + 1)]
    result = gmean([ess / seconds for ess, seconds, _ in runs])
    each = "; ".join(f"{ess:.0f} in {seconds:.1f} s, {remark}" for ess, seconds, remark in runs)
    print(f"    {label}: {result:.3g} ESS/s ({each})", flush=True)
    return result


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--cases", nargs="+", default=problems.NAMES, choices=problems.NAMES)
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--seeds", type=int, default=3, help="for bayesgp; the peers run once")
    parser.add_argument("--peer-draws", type=int, default=1000, help="PyMC's draws and tuning steps a chain")
    parser.add_argument("--before", help="a commit whose default sampler runs too, such as e281890")
    options, gains = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as earlier:
        if options.before:
            harness.export_package(options.before, earlier)
        for name in options.cases:
            if (case := problems.load(name, options.data)) is None:
                continue
            print(f"{name}, n={len(case.y)}, d={case.X.shape[1]}", flush=True)
            speeds = {
                label: speed(label, contender, 1 if label in PEERS else options.seeds)
                for label, contender in contenders(name, options, earlier).items()
            }
            if name == "synthetic" and "stock" in speeds:
                print(
                    f"    default against stock: {harness.verdict(speeds['default'] / speeds['stock'], 100)}"
                )
                print(f"    NUTS against stock: {harness.verdict(speeds['nuts'] / speeds['stock'], 30)}")
            if peers := [speeds[label] for label in options.peers]:
                print(
                    f"    default against the best peer: {harness.verdict(speeds['default'] / max(peers), 2)}"
                )
            if options.before and name in problems.TABLES:
                gains[name] = speeds["default"] / speeds["before"]
                print(f"    default against {options.before}: {harness.verdict(gains[name], 1)}", flush=True)
    if gains:
        print(f"Real tables, geometric mean: {harness.verdict(gmean(list(gains.values())), 4)}")


if __name__ == "__main__":
    main()
