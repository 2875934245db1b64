"""What the commands write, and the care that they take of earlier files."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesgp.cli.tables import to_csv
from bayesgp.files import write_atomically

if TYPE_CHECKING:
    from bayesgp.fit import Fit


def tell(message: str) -> None:
    """On standard error, which leaves standard output to the results."""
    print(message, file=sys.stderr)


def protect(paths: Sequence[Path | None], overwrite: bool, inputs: Sequence[Path]) -> None:
    """Refuse, before any work, to replace what the user may still want."""
    for path in filter(None, paths):
        if path.exists() and any(path.samefile(source) for source in inputs):
            raise ValueError(f"{path} is also an input. Choose another --out.")
        if path.exists() and not overwrite:
            raise ValueError(f"{path} exists. Choose another --out, or pass --overwrite.")


def write(table: pd.DataFrame, path: Path | None) -> None:
    if path is None:
        sys.stdout.write(to_csv(table))
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, to_csv(table).encode())


def beside(given: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """The user's columns, then ours. One of theirs that has the name of one of ours gains a suffix."""
    renamed = given.rename(columns={name: f"{name}_input" for name in results})
    return pd.concat([part.reset_index(drop=True) for part in (renamed, results)], axis=1)


def predictions(fit: "Fit", rows: pd.DataFrame, yerr: str | None, **options: Any) -> pd.DataFrame:
    result = fit.predict(rows[fit.data.inputs.names], yerr=None if yerr is None else rows[yerr], **options)
    outputs = [f"[{name}]" for name in fit.data.outputs.names] if "output" in result.dims else [""]
    columns = {
        f"{name}{output}": values
        for name, array in result.data_vars.items()
        for output, values in zip(outputs, array.values.reshape(len(rows), -1).T, strict=True)
    }
    return beside(rows, pd.DataFrame(columns))
