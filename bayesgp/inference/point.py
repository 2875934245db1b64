"""Type-II maximum likelihood and MAP estimates."""

import numpy as np

from bayesgp.inference.optimize import Optimum, Search
from bayesgp.results.outcome import Outcome

_RIVAL = 3.0  # An optimum within so many nats of the best is a serious alternative.


def estimate(search: Search, optima: list[Optimum]) -> Outcome:
    objective, best = search.objective, optima[0]
    found = objective.constrain(np.array([optimum.point for optimum in optima]))
    converged, notes = best.converged and search.at_summit(best), []
    if not converged:
        advice = "Raise `maxiter`." if not best.converged else "Allow for some noise, or use priors."
        notes.append(f"The optimiser has not converged after {best.iterations} iteration(s). {advice}")
    elif len(optima) > 1 and (gap := best.value - optima[1].value) < _RIVAL:
        notes.append(
            f"A rival optimum is only {gap:.2f} nats below this one, so a point estimate hides a real "
            "alternative. See `fit.modes`; `gp.sample` averages over both."
        )
    modes = found | {
        "log_density": np.array([o.value for o in optima]),
        "starts": np.array([o.starts for o in optima]),
    }
    posterior = {name: values[None, :1] for name, values in found.items()}
    method = "ML" if objective.kind == "likelihood" else "MAP"
    return Outcome(method, posterior, modes=modes, warnings=notes, converged=converged)
