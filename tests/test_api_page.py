import runpy
from pathlib import Path


def test_the_api_page_matches_the_docstrings():
    script = Path(__file__).parent.parent / "docs" / "build_api.py"
    assert script.with_name("api.md").read_text() == runpy.run_path(str(script))["page"](), f"Run {script}"
