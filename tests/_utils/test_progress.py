import nbformat
from nbclient import NotebookClient

CELL = """
import sys, threading
sys.modules["ipywidgets"] = None
from IPython.display import DisplayHandle
from bayesgp._utils.progress import reporting

lines, drawn, update = [], threading.Event(), DisplayHandle.update

def watched(handle, line, **options):
    update(handle, line, **options)
    if "value='25'" in line["text/html"]:
        lines.append(line["text/html"])
        drawn.set()

DisplayHandle.update = watched
with reporting(True) as reporter:
    reporter.expect(100)
    reporter.stage("Fitting <b>", 4)
    reporter.advance()
    assert drawn.wait(60)
print(lines[0])
"""


def test_progress_in_a_notebook_needs_no_widgets_and_leaves_nothing():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])
    left, printed = NotebookClient(notebook, timeout=120).execute().cells[0].outputs
    assert not any(left.data.values())
    assert printed.name == "stdout" and printed.text.startswith("<progress")
    assert "Fitting &lt;b&gt;" in printed.text and "about 2 minute(s)" in printed.text
