"""The pieces of a page. All text is escaped here."""

import base64
import io
from collections.abc import Callable, Iterable
from html import escape
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.fit import Fit
from bayesgp.results.display import number

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 56rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h1 { font-size: 1.7rem; line-height: 1.25 } h2 { margin-top: 2.2rem; border-bottom: 1px solid #d8dde5 }
img { max-width: 100% } footer { margin: 3rem 0; color: #667 } summary { cursor: pointer; margin: .6rem 0 }
code { background: #f1f3f6; padding: .1rem .3rem; font-size: .88em } pre code { display: block; white-space: pre-wrap; padding: .6rem }
.table { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #e4e8ee; text-align: right; vertical-align: top }
td { white-space: nowrap } th { min-width: 3.5em } tbody th, thead th:first-child { text-align: left; min-width: 7em }
.good, .bad { padding: .2rem 1rem; border-left: 4px solid #2e8555; background: #eef8f1 }
.bad { border-color: #c2410c; background: #fff4ec }
@media (max-width: 480px) { h1 { font-size: 1.3rem } table { font-size: 12px } th, td { padding: .2rem .3rem } }
"""


def text(tag: str, content: Any) -> str:
    return f"<{tag}>{escape(str(content))}</{tag}>"


def items(sentences: Iterable[str]) -> str:
    inside = "".join(text("li", sentence) for sentence in sentences)
    return f"<ul>{inside}</ul>" if inside else ""


def command(line: str) -> str:
    return f"<pre>{text('code', line)}</pre>"


def banner(good: bool, headline: str, *parts: str) -> str:
    return f"<div class={'good' if good else 'bad'}><p>{text('strong', headline)}</p>{''.join(parts)}</div>"


def folded(title: str, *parts: str) -> str:
    return f"<details>{text('summary', title)}{''.join(parts)}</details>"


def table(frame: pd.DataFrame, index: bool = True) -> str:
    html = pd.DataFrame(frame).to_html(border=0, index=index, na_rep="", float_format=number)
    return f"<div class=table>{html}</div>"


def picture(draw: Callable[..., Any], fit: Fit, description: str, **options: Any) -> str:
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figure, buffer = np.ravel(draw(fit, **options))[0].figure, io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, bbox_inches="tight")
    pyplot.close(figure)
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}">'


def page(title: str, parts: list[str]) -> str:
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">{text("title", title)}<style>{_STYLE}</style>'
    )
    body = "\n".join([text("h1", title), *parts, text("footer", f"Made by bayesgp {version('bayesgp')}.")])
    return f'<!doctype html>\n<html lang="en"><head>{head}</head>\n<body>\n{body}\n</body></html>\n'
