"""Every public name is on the manual's API page, and `help` says enough about it. `.ci/docs` runs the examples."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import bayesgp as bg

PAGE = Path(__file__).parent.parent / "docs" / "api" / "index.md"
LISTED = re.findall(r"^   ~?(bayesgp\.\S+)$", PAGE.read_text(), flags=re.MULTILINE)
CALLABLES = {name: item for name in LISTED if callable(item := pkgutil.resolve_name(name))}
NOT_CONSTRUCTED = (bg.Fit, bg.Fits, bg.FitWarning)


def test_the_page_lists_every_public_name():
    names = {name for name in bg.__all__ if not inspect.ismodule(getattr(bg, name))}
    names |= {f"plot.{name}" for name in bg.plot.__all__}
    names |= {f"likelihoods.{name}" for name in bg.likelihoods.__all__}
    names |= {f"datasets.{name}" for name in ("mauna_loa", "nile", "sunspots", "six_point_sine")}
    names |= {"sklearn.GPRegressor", "sklearn.GPClassifier"}
    names |= {f"Fit.{name}" for name in dir(bg.Fit)}
    names |= {f"{kind.__name__}.{name}" for kind in (bg.GP, bg.Fits) for name in vars(kind)}
    assert {f"bayesgp.{name}" for name in names if "._" not in name} - set(LISTED) == set()


@pytest.mark.parametrize("name", CALLABLES)
def test_a_docstring_has_parameters_returns_and_an_example(name):
    item = CALLABLES[name]
    _, *parts = re.split(r"^(\w+)\n-+\n", inspect.cleandoc(item.__doc__), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert ">>> " in sections.get("Examples", "")
    if item in NOT_CONSTRUCTED:
        return
    signature = inspect.signature(item)
    if not inspect.isclass(item) and signature.return_annotation is not None:
        assert "Returns" in sections
    entries = re.findall(r"^\S[^:\n]*", sections.get("Parameters", ""), flags=re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(entries))) == set(signature.parameters) - {"self"}


def test_a_kernel_shows_its_keywords_and_a_call_of_one_its_points():
    class Powered(bg.Kernel):
        power = bg.Parameter()

    shown = "(*, power=None, variance=None, sd=None, columns=None, by=None, name=None)"
    assert str(inspect.signature(Powered)) == shown
    assert list(inspect.signature(Powered()).parameters) == ["X", "X2", "diag"]
