"""Writes docs/api.md from the docstrings: ./run python docs/build_api.py"""

import inspect
import re
from functools import cached_property
from pathlib import Path

import bayesgp as bg
import bayesgp.sklearn

# Methods that only the package itself, or a new solver, calls.
INTERNAL = {
    "bind",
    "pair",
    "level",
    "select",
    "coords",
    "prefixes",
    "parameters",
    "walk",
    "component",
    "attributes",
}
INTERNAL |= {"categorical_columns", "objection", "cost", "prepare", "given", "size_name"}


def entry(name, item, depth):
    """A heading, the signature without annotations, and the docstring with its lists in Markdown."""
    lines = [f"{'#' * depth} `{name}`", ""]
    if callable(item) and item is not bg.FitWarning:
        parameters = inspect.signature(item).parameters.values()
        shown = inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"])
        lines += ["```py", re.sub(r"<function (\w+) at \w+>", r"\1", f"{name}{shown}"), "```", ""]
    text = inspect.getdoc(item) or ""
    text = re.sub(r"^(\w+)\n-+\n", r"**\1**\n\n", text, flags=re.MULTILINE)
    text = re.sub(r"^([\w*][\w, *]*)\n    (?=\S)", r"- `\1`: ", text, flags=re.MULTILINE)
    return [*lines, text, ""]


def members(item):
    # Kernel's methods are spread over base classes that have no entries of their own.
    owners = (
        reversed(bg.Kernel.__mro__[:3])
        if item is bg.Kernel
        else item.__mro__[:-1]
        if item is bg.Fit
        else [item]
    )
    for name, member in (pair for owner in owners for pair in vars(owner).items()):
        wanted = inspect.isfunction(member) or isinstance(member, property | cached_property)
        if wanted and member.__doc__ and not name.startswith("_") and name not in INTERNAL:
            yield name, member


def page():
    lines = ["# API reference", "", "Built from the docstrings by `./run python docs/build_api.py`.", ""]
    public = {f"bg.{name}": getattr(bg, name) for name in bg.__all__}
    public |= {
        f"bayesgp.sklearn.{name}": getattr(bayesgp.sklearn, name) for name in ("GPRegressor", "GPClassifier")
    }
    public |= {f"bg.likelihoods.{name}": getattr(bg.likelihoods, name) for name in bg.likelihoods.__all__}
    for name in sorted(
        public, key=lambda name: (name not in ("bg.GP", "bg.Fit"), name != "bg.GP", name.lower())
    ):
        item = public[name]
        lines += entry(name, item, 2)
        if inspect.isclass(item) or inspect.ismodule(item):
            for key, member in members(item):
                if not inspect.ismodule(item) or member.__module__.startswith(item.__name__):
                    lines += entry(f"{name}.{key}", member, 3)
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page())
