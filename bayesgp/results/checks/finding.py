"""What a check finds."""

import html
import shlex
from typing import Any


def quoted(expression: str) -> str:
    """For a shell, in the quotes that read best."""
    return shlex.quote(expression) if set(expression) & set('"$`\\!') else f'"{expression}"'


class Finding(str):
    """One sentence: what is wrong, and its remedy in Python.

    Attributes
    ----------
    kind
        One word, such as "outliers" or "trend".
    problem
        The sentence without its remedy.
    option
        The remedy on the command line.
    details
        What it concerns, such as the `rows`, the `columns` or a `period`.
    """

    kind: str
    problem: str
    option: str
    details: dict[str, Any]

    def __new__(cls, kind: str, problem: str, remedy: str, option: str, **details: Any) -> "Finding":
        finding = super().__new__(cls, f"{problem}: {remedy}.")
        finding.kind, finding.problem, finding.option, finding.details = kind, problem, option, details
        return finding

    def __getnewargs__(self) -> tuple:  # type: ignore[override]
        return self.kind, self.problem, self[len(self.problem) + 2 : -1], self.option

    @property
    def for_command_line(self) -> str:
        return f"{self.problem}: {self.option}."


class Findings(list[Finding]):
    """A list that prints one finding on each line."""

    def __repr__(self) -> str:
        return "\n".join(f"- {finding}" for finding in self) or "No sign that the model is wrong."

    def _repr_html_(self) -> str:
        return (
            f"<ul>{''.join(f'<li>{html.escape(f)}</li>' for f in self)}</ul>" if self else f"<p>{self!r}</p>"
        )
