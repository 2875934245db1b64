"""The manual's site. `./run .ci/docs docs` builds it in build/manual."""

import inspect
import re
from pathlib import Path

project = "bayesgp"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]

myst_heading_anchors = 3  # So that links to a section work as they do on a git host.
default_role = "code"
highlight_language = "none"  # For the formulas in docstrings.
smartquotes = toc_object_entries = False

autodoc_typehints = "none"  # The docstrings say more than the annotations do.
autodoc_inherit_docstrings = False
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = napoleon_use_rtype = False
_api_page = (Path(__file__).parent / "api" / "index.md").read_text()
autosummary_context = {
    # A method that the API page lists has a page of its own. These others stand on that of their class.
    "listed": re.findall(r"^   ~?(bayesgp\.\S+)$", _api_page, flags=re.MULTILINE),
    "inline": {
        "BayesianLinearRegression": "update, prior, posterior, log_evidence, predict, draw, dual",
        "GPClassifier": "fit, predict_proba, predict",
        "GPRegressor": "fit, predict, sample_y",
        "Likelihood": "log_density, log_tail, peak, variance, dist",
        "Stationary": "profile, distance",
    },
}

html_theme = "pydata_sphinx_theme"
html_title = "bayesgp"
html_show_copyright = html_show_sourcelink = False
html_sidebars = {"index": [], "tutorial": [], "migrating": []}
html_theme_options = {"header_links_before_dropdown": 6}


def _signature_of_class(app, kind, name, item, options, signature, returns):
    """As `help` shows it. Left to itself, autodoc prefers a `__new__` to the `__init__`."""
    if kind != "class":
        return None
    if item.__name__ in ("Fit", "Fits"):  # Users never make these themselves.
        return "", None
    parameters = inspect.signature(item).parameters.values()
    shown = str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))
    return re.sub(r"<function (\w+) at \w+>", r"\1", shown), None


def setup(app):
    app.connect("autodoc-process-signature", _signature_of_class)
