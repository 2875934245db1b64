"""Imports run one way, and the API page is current."""

import ast
import runpy
from graphlib import TopologicalSorter
from pathlib import Path

import bayesgp

# Lowest first. A module may import from its own layer and from earlier ones.
LAYERS = [
    "cgroups errors pareto interrupts files ops datasets",
    "checks data parallel progress priors functions model_context",
    "kernels means noise",
    "solvers",
    "specification",
    "problem",
    "model",
    "results",
    "inference",
    "fit",
    "gp comparison",
    "methods loading inspection gaussian linear",
    "plot many sklearn",
    "explorer cli",
    "__main__ __init__",
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer.split()}


def test_no_module_imports_from_a_higher_layer():
    root, upward = Path(bayesgp.__file__).parent, []
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                modules = [f"{node.module}.{alias.name}".split(".") for alias in node.names]
                used = {parts[1] for parts in modules if parts[0] == "bayesgp"}
                upward += [(own, name) for name in used if RANK[name] > RANK[own]]
    assert not upward


def test_no_modules_import_each_other_as_they_load():
    root = Path(bayesgp.__file__).parent
    paths = {".".join(p.relative_to(root.parent).with_suffix("").parts): p for p in root.rglob("*.py")}
    needs = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ImportFrom):
                needs[name] |= paths.keys() & {node.module, *(f"{node.module}.{a.name}" for a in node.names)}
    assert len(list(TopologicalSorter(needs).static_order())) == len(paths)


def test_the_api_page_matches_the_docstrings():
    script = Path(__file__).parent.parent / "docs" / "build_api.py"
    assert script.with_name("api.md").read_text() == runpy.run_path(str(script))["page"](), f"Run {script}"
