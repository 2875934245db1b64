"""A fit in plain sentences: its verdict, its model, and what its numbers mean."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Variable

from bayesgp._utils.pareto import MAX_PARETO_K
from bayesgp.fit import Fit
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.structure import leaves, terms
from bayesgp.kernels.walks import IntegratedRandomWalk, RandomWalk, Walk
from bayesgp.priors.hyperparameters import Hyperparameter
from bayesgp.results.display import interval, number
from bayesgp.results.outcome import METHODS
from bayesgp.results.summary import columns

_SHAPES = {
    "ExpQuad": "a very smooth function", "Matern52": "a smooth function", "Matern32": "a fairly rough function",
    "Matern12": "a rough function", "RatQuad": "a smooth function on many scales", "Periodic": "a pattern that repeats",
    "Cosine": "a wave", "SHO": "an oscillation", "SpectralMixture": "a mixture of oscillations", "Linear": "a straight line",
    "RandomWalk": "a level that wanders", "IntegratedRandomWalk": "a trend whose slope may change",
    "Changepoint": "a change from one regime to another", "Group": "a level for each label",
}  # fmt: skip
_BY_NAME = {
    "mean": "the overall level, on the scale that is modelled",
    "slope": "the change for one unit of that column",
    "nu": "how heavy the noise's tails are: below 5, outliers are common",
    "alpha": "the smaller it is, the more the rows scatter",
    "power": "the transform of y: 0 is the logarithm, and 1 is none",
    "noise_weights": "the logarithm of the noise's relative variance, in one part of the range",
    "category_distance": "how unlike the categories' functions are: near 0 they are the same, and above 1.5 unrelated",
    "location": "where the change happens",
    "width": "how gradual the change is",
}


@dataclass(frozen=True)
class Verdict:
    """`problems` are in the command line's terms."""

    good: bool
    headline: str
    problems: list[str]

    @classmethod
    def of(cls, fit: Fit, thorough: bool = True) -> "Verdict":
        """From convergence and `fit.check()`, or without `thorough`, from the checks that ran with the fit."""
        problems = [fit._for_command_line(note) for note in fit._warnings]
        if thorough:
            problems += [finding.for_command_line for finding in fit.check() if finding not in fit.notes]
        if not fit.converged:
            return cls(False, "The fit has not converged, so do not rely on it yet.", problems)
        if problems:
            return cls(False, "The fit converged, but it needs a second look.", problems)
        return cls(True, "The fit converged, and the checks found nothing wrong with the model.", [])


def model(fit: Fit) -> list[str]:
    """What was chosen, or a sentence for the user's own kernel."""
    if fit.choices:
        return fit.choices
    names, parts = fit.data.inputs.names, []
    for term in terms(fit._problem.kernel):
        shapes = [
            f"{_SHAPES[type(leaf).__name__]} ({', '.join(names[k] for k in own)})"
            for leaf, own in leaves(term, range(len(names)))
            if type(leaf).__name__ in _SHAPES
        ]
        parts.append(" times ".join(dict.fromkeys(shapes)) or "a further term")
    scale = " on a transformed scale" if fit._problem.likelihood.link.lower > -np.inf else ""
    return [f"{fit.data.output_name(0)} is modelled{scale} as {', plus '.join(parts)}."]


def method(fit: Fit, source: str) -> str:
    found = f"It was fitted to {fit.data.rows:,} rows of {source}, by {METHODS[fit.method]}."
    if not fit.solver.exact:
        found += f" The solver, {fit.solver}, is an approximation."
    if not fit._problem.likelihood.exact:
        found += " The likelihood is approximated by expectation propagation."
    return found


def _owner(fit: Fit, h: Hyperparameter) -> tuple[Kernel | None, list[str]]:
    """The single kernel whose length scale, period or size it is, and the units of that kernel's columns."""
    inputs = fit.data.inputs
    for leaf, own in leaves(fit._problem.kernel, range(len(inputs.columns))):
        settings = [value for value in leaf.settings.values() if isinstance(value, Variable)]
        # A variance that was given as an sd is the square of its symbol.
        squared = [symbol for value in settings if value.owner for symbol in value.owner.inputs]
        if h.symbol in settings + squared:
            units = [
                "days" if inputs.columns[k].kind in ("date", "duration") else f"units of {inputs.names[k]}"
                for k in own
            ]
            return leaf, ["km"] if getattr(leaf, "metric", None) == "sphere" else units
    return None, []


def _roughly(value: float) -> str:
    return number(float(f"{value:.2g}"))


def _meaning(fit: Fit, h: Hyperparameter, entry: int, value: float) -> str:
    leaf, units = _owner(fit, h)
    unit = units[entry % len(units)] if units else "units of the input"
    if h.role in ("variance", "noise"):
        sd = value if h.name.endswith("sd") else np.sqrt(value)
        size = f"{_roughly(sd)} in {fit.data.outputs.names[0]}"
        if fit.gp.transform == "log" or fit.gp.likelihood.link == "log":
            size = f"{_roughly(100 * np.expm1(min(sd, 50)))}%"
        elif fit.gp.transform or fit.gp.likelihood.link != "identity":
            size = f"{_roughly(sd)} on the model's own scale"
        if h.role == "noise":
            return f"rows scatter about the function by about {size}"
        if isinstance(leaf, Walk):
            step = "a day" if unit == "days" else unit.replace("units", "one unit")
            change = "the level moves" if isinstance(leaf, RandomWalk) else "the trend rises or falls"
            return f"{change} by about {size} over {step}"
        return f"this part of the function varies by about {size}"
    if isinstance(leaf, IntegratedRandomWalk):
        return f"a slope lasts for about {_roughly(value)} {unit}"
    if h.role == "lengthscale":
        return f"this part of the function changes markedly over about {_roughly(value)} {unit}"
    if h.role == "period":
        return f"the pattern repeats every {number(value)} {unit}"
    if leaf is not None and leaf.repeats:
        return "the smaller it is, the more detail one cycle has"
    return next(
        (meaning for name, meaning in _BY_NAME.items() if h.name.endswith(name)),
        "a detail of the function's shape",
    )


def hyperparameters(fit: Fit, prob: float) -> list[str]:
    sentences = []
    for h in fit._problem.learned:
        entries = columns(fit.posterior[[fit._problem.label(h.name)]], 2)
        for entry, (name, draws) in enumerate(entries.items()):
            low, middle, high = np.quantile(draws, [(1 - prob) / 2, 0.5, (1 + prob) / 2])
            shown = number(middle) if fit.is_point else interval(middle, low, high)
            sentences.append(f"{name} = {shown}: {_meaning(fit, h, entry, middle)}.")
    return sentences


def diagnostics(fit: Fit, summary: pd.DataFrame) -> list[str]:
    if fit.is_point:
        return [
            f"The optimiser {'converged' if fit.converged else 'did not converge'}, at a log marginal likelihood of "
            f"{fit.log_marginal_likelihood:.2f}. Its starts led to {max(len(fit.modes), 1)} distinct optimum(s).",
            "A point estimate ignores the uncertainty of the hyperparameters, so its intervals tend to be too "
            "narrow, most of all on small data. --method auto averages over them.",
        ]
    found = [f"{fit.posterior.sizes['chain']} chains made {fit.posterior.sizes['draw']:,} draws each."]
    if "r_hat" in summary:
        found += [
            f"The largest R-hat is {summary['r_hat'].max():.3f}. At 1.01 or less, the chains agree with each other.",
            f"The draws are worth at least {summary[['ess_bulk', 'ess_tail']].min(axis=None):,.0f} independent ones "
            "(the effective sample size). From 400 up, means and intervals are reliable.",
        ]
    if fit.method == "NUTS":
        divergences = int(fit._tree["sample_stats"]["diverging"].sum())
        found.append(
            f"{divergences or 'No'} steps diverged. A divergence marks a region that the sampler cannot follow."
        )
    if len(fit.modes) > 1:
        found.append(
            f"The search found {len(fit.modes)} modes; the largest holds {fit.modes['mass'].max():.0%} of the mass."
        )
    return found


def coverage(left_out: xr.Dataset, prob: float) -> str:
    """It gives no verdict of its own, which is the checks' to give."""
    inside = float((abs(left_out["pit"] - 0.5) <= prob / 2).mean())
    return (
        f"Predicting each row from all the others, {inside:.1%} fall inside their {100 * prob:g}% interval."
    )


def accuracy(fit: Fit, left_out: xr.Dataset, prob: float) -> list[str]:
    found = [
        coverage(left_out, prob),
        f"The root-mean-square error of those predictions is {number(float(np.sqrt((left_out['residual'] ** 2).mean())))}, "
        f"beside a standard deviation of {number(fit.data.y.std())} in the data.",
        f"Their summed log density (elpd_loo) is {float(left_out['log_density'].sum()):.1f}. Between models of the same data, "
        "higher is better.",
    ]
    if influential := int((left_out["pareto_k"] > MAX_PARETO_K).sum()):
        found.append(
            f"{influential} row(s) sway the posterior so much (Pareto k above {MAX_PARETO_K}) that their part in this is unreliable."
        )
    return found
