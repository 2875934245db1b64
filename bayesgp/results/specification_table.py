"""A GP that has not met its data, as a table for a notebook."""

import html

import numpy as np

from bayesgp._utils.checks import show
from bayesgp.kernels.structure import terms
from bayesgp.model.specification import Specification
from bayesgp.results.tables import block, paragraph

_LEFT = "style='text-align: left'"


def _setting(value: object) -> str:
    if value is None:
        return "learned"
    return f"fixed at {show(value)}" if isinstance(value, float | np.ndarray) else show(value)


def _mean(mean: object) -> str:
    if isinstance(mean, tuple):
        return f"a level, and linear effects of {', '.join(mean)}"
    return f"{mean}, learned" if isinstance(mean, str) else _setting(mean)


def specification_table(spec: Specification) -> str:
    """A row for each term of the kernel, and for each other part of the model."""
    rows = [("+" if k else "kernel", repr(term)) for k, term in enumerate(terms(spec.kernel))]
    rows += [("mean", _mean(spec.mean)), ("likelihood", repr(spec.likelihood))]
    if spec.noise_sd is not None:
        rows.append(("noise sd", _setting(spec.noise_sd)))
    elif spec.likelihood.has_noise:
        rows.append(("noise variance", _setting(spec.noise_variance)))
    rows += [(key, str(value)) for key in ("transform", "solver", "name") if (value := getattr(spec, key))]
    cells = "".join(f"<tr><th>{key}</th><td {_LEFT}>{html.escape(text)}</td></tr>" for key, text in rows)
    return block(
        paragraph(
            "A Gaussian process. What its parts leave out is learned; `gp.priors(X, y)` lists the priors."
        ),
        f"<table>{cells}</table>",
        f"<details><summary>As code</summary><pre>{html.escape(repr(spec))}</pre></details>",
    )
