"""Whether a model suits its data. Each check is a function from one output's `Residuals` to a `Finding` or None."""

from bayesgp.likelihoods.bound import Conditional
from bayesgp.model.problem import Problem
from bayesgp.results.checks import noise, structure, target
from bayesgp.results.checks.finding import Finding, Findings
from bayesgp.results.checks.residuals import Residuals

_FEWEST_ROWS, _MOST_OUTPUTS = 12, 6
# Causes come before their symptoms.
_CHEAP = (
    target.kind_of_y,
    structure.wrapping_longitudes,
    noise.replicates,
    noise.overdispersion,
    noise.outliers,
    noise.varying_noise,
    structure.lost_trend,
    noise.calibration,
    target.nothing_predicted,
)
_COSTLY = (structure.lost_season, structure.decades, noise.correlation)
_BEYOND_REMEDY = ("nothing", "calibration", "zeros")
_EXPLAINED_BY = {
    "calibration": {"classes", "counts", "skewed", "outliers", "noise", "replicates", "overdispersion"},
    "noise": {"classes", "counts", "skewed"},
    "outliers": {"classes", "counts"},
    "nothing": {"overdispersion", "outliers", "season", "decades"},
    "correlation": {"season", "decades"},
}


def findings(
    problem: Problem, conditional: Conditional, thorough: bool, after_remedies: bool = False
) -> Findings:
    """At one set of hyperparameters. `after_remedies`, only what no other model would mend is left to say."""
    found: dict[str, Finding] = {}
    if problem.likelihood.observed:
        # Too few rows are left out all the same, so that nothing is left to compile as `update` adds more.
        checks = _CHEAP + (_COSTLY if thorough else ()) if problem.data.rows >= _FEWEST_ROWS else ()
        for residuals in Residuals.of_outputs(problem, conditional)[:_MOST_OUTPUTS]:
            for check in checks:
                if (finding := check(residuals)) is not None:
                    found.setdefault(finding.kind, finding)
    if thorough and problem.data.rows < _FEWEST_ROWS:
        remedy = "look at a plot, and trust the intervals more than the estimates"
        found["few"] = Finding(
            "few", f"{problem.data.rows} rows are too few to check a model by", remedy, remedy
        )
    if after_remedies:
        found = {kind: finding for kind, finding in found.items() if kind in _BEYOND_REMEDY}
    return Findings(f for kind, f in found.items() if not _EXPLAINED_BY.get(kind, set()) & found.keys())
