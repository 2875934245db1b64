"""The smallest effective sample size per second of wall time, beside PyMC and NumPyro.

Every run is a new process on all cores with a warm disk cache and one BLAS thread a chain. The clock
starts after the imports and covers building, compiling, warm-up and sampling.
"""

import os
import time
import warnings

import numpy as np

from benchmarks import harness, peer_models, problems

PEERS = ("stock", "low-rank", "numpyro")
CORES = os.cpu_count() or 1


def smallest_ess(posterior):
    from bayesgp.inference.mcmc.diagnostics import diagnose

    return diagnose({name: np.asarray(values) for name, values in posterior.items()}).ess


def ours(name, folder, sampler, warm_up_only):
    import nutpie  # noqa: F401

    case = problems.load(name, folder)
    if warm_up_only:
        case.gp.sample(case.X, case.y, draws=8, tune=2, starts=1, progressbar=False)
        return None
    fit, seconds = harness.timed(
        lambda: case.gp.sample(case.X, case.y, sampler, random_seed=1, progressbar=False)
    )
    divergences = int(np.sum(fit._tree["sample_stats"].get("diverging", 0)))
    return smallest_ess(fit.posterior), seconds, f"{fit.method}, {divergences} divergences"


def inputs(name, folder):
    case = problems.load(name, folder)
    return case.X - case.X.mean(axis=0), case.y, case.form, peer_models.priors_of(case)


def run_pymc(model, low_rank, **options):
    import pymc as pm

    nuts = {"nuts": {"adaptation": "low_rank"}} if low_rank else {}
    return pm.sample(
        model=model, random_seed=1, progressbar=False, discard_tuned_samples=False, **nuts, **options
    )


def pymc(name, folder, low_rank, warm_up_only):
    import nutpie  # noqa: F401

    data = inputs(name, folder)
    if warm_up_only:
        run_pymc(peer_models.pymc_model(*data)[0], low_rank, draws=1, tune=1, chains=1)
        return None
    idata, seconds = harness.timed(lambda: run_pymc(peer_models.pymc_model(*data)[0], low_rank))
    return smallest_ess(idata["posterior"].data_vars), seconds, f"{gradients(idata):,} gradients"


def gradients(idata):
    return int(idata["sample_stats"]["n_steps"].sum() + idata["warmup_sample_stats"]["n_steps"].sum())


def projected(name, folder, low_rank, _):
    """PyMC's sampler on bayesgp's faster model of the same posterior, charged at PyMC's time for a gradient.

    It leaves out PyMC's compilation and any imbalance between chains, so it flatters PyMC.
    """
    case, model = problems.load(name, folder), peer_models.pymc_model(*inputs(name, folder))[0]
    function, start = model.logp_dlogp_function(ravel_inputs=True), model.initial_point()
    function.set_extra_values({})
    point = np.concatenate([np.ravel(start[v.name]) for v in model.continuous_value_vars])
    function(point)
    each, idata = (
        harness.best_time(lambda: function(point)),
        run_pymc(case.gp.build(case.X, case.y), low_rank),
    )
    count = gradients(idata)
    return (
        smallest_ess(idata["posterior"].data_vars),
        count * each / CORES,
        f"PROJECTED from {count:,} gradients",
    )


def numpyro(name, folder, core):
    """One chain, held to one core."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[core]])
    import jax
    from numpyro import infer

    jax.config.update("jax_enable_x64", True)
    model, start = peer_models.numpyro_model(*inputs(name, folder)), time.perf_counter()
    kernel = infer.NUTS(model, dense_mass=True, init_strategy=infer.init_to_median)
    # With the progress bar, NumPyro steps from Python. As one compiled loop it needs 12 GB on 400 rows.
    mcmc = infer.MCMC(kernel, num_warmup=300, num_samples=1000, progress_bar=True)
    mcmc.run(jax.random.key(core))
    return {name: values.tolist() for name, values in mcmc.get_samples().items()}, time.perf_counter() - start


def run(label, name, options):
    if label == "numpyro":
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(CORES) as pool:
            chains = list(
                pool.map(
                    lambda k: harness.isolated("benchmarks.sampling:numpyro", name, options.data, k),
                    range(CORES),
                )
            )
        posterior = {key: [draws[key] for draws, _ in chains] for key in chains[0][0]}
        return smallest_ess(posterior), max(seconds for _, seconds in chains), "dense mass matrix"
    function, choice = ("ours", label) if label not in PEERS else ("pymc", label == "low-rank")
    if function == "pymc" and name in options.project:
        function = "projected"
    elif label in ("nuts", "stock"):
        harness.isolated(f"benchmarks.sampling:{function}", name, options.data, choice, True)
    return harness.isolated(f"benchmarks.sampling:{function}", name, options.data, choice, False)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--cases", nargs="+", default=problems.NAMES, choices=problems.NAMES)
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument(
        "--project", nargs="*", default=[], help="cases on which to project PyMC's time, not wait for it"
    )
    options, ratios = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for name in options.cases:
        if (case := problems.load(name, options.data)) is None:
            continue
        print(f"{name}, n={len(case.y)}, d={case.X.shape[1]}", flush=True)
        speed = {}
        for label in ("nuts", "independence", *options.peers):
            ess, seconds, remark = run(label, name, options)
            speed[label] = ess / seconds
            print(
                f"    {label}: {speed[label]:.3g} ESS/s ({ess:.0f} in {seconds:.1f} s; {remark})", flush=True
            )
        judge = harness.verdict if len(case.y) >= 300 else lambda ratio, _: f"{ratio:.1f}×"
        if "stock" in speed:
            ratios += [speed["nuts"] / speed["stock"]] * (len(case.y) >= 300)
            print(
                f"    NUTS against stock: {judge(speed['nuts'] / speed['stock'], 20 if name == 'synthetic' else 10)}"
            )
            ratio, count = speed["independence"] / speed["stock"], len(case.gp.priors(case.X, case.y))
            few = (
                judge(ratio, 60)
                if count <= 7
                else f"{ratio:.1f}× (no target above six hyperparameters and a mean)"
            )
            print(f"    independence against stock: {few}")
        if tuned := [speed[label] for label in PEERS[1:] if label in speed]:
            print(f"    NUTS against the best tuned peer: {judge(speed['nuts'] / max(tuned), 3)}", flush=True)
    if ratios:
        print(
            f"NUTS against stock, geometric mean for n ≥ 300: {harness.verdict(np.exp(np.log(ratios).mean()), 20)}"
        )


if __name__ == "__main__":
    main()
