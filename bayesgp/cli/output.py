"""What the commands write, and the care that they take of earlier files."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesgp._utils.files import claimed, write_atomically

if TYPE_CHECKING:
    from bayesgp.fit import Fit

_ROWS_AT_A_TIME = 50_000


def tell(message: str) -> None:
    """On standard error, which leaves standard output to the results."""
    print(message, file=sys.stderr)


def _refuse_to_replace(paths: Sequence[Path], overwrite: bool, inputs: Sequence[Path]) -> None:
    for path in paths:
        if path.exists() and any(path.samefile(source) for source in inputs):
            raise ValueError(f"{path} is also an input. Choose another --out.")
        if path.exists() and not overwrite:
            raise ValueError(f"{path} exists. Choose another --out, or pass --overwrite.")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def reserved(
    paths: Sequence[Path], may_replace: Callable[[], bool], inputs: Sequence[Path]
) -> Iterator[None]:
    """Keep other commands from these files until the block ends.

    It refuses, before any work, to replace what the user may still want. Folders are made as needed, and removed
    again if nothing was written to them.
    """
    _refuse_to_replace(paths, may_replace(), inputs)
    with ExitStack() as stack:
        for path in paths:
            for folder in reversed(path.parents):
                if not folder.exists():
                    folder.mkdir(exist_ok=True)
                    stack.callback(_remove_if_empty, folder)
            try:
                stack.enter_context(claimed(path))
            except TimeoutError as error:
                raise ValueError(
                    f"Another command is writing {path}. Wait for it to end, or choose another --out."
                ) from error
        # Another command may have ended since the first look.
        _refuse_to_replace(paths, may_replace(), inputs)
        yield


def _escape_formula(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe goes first."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value


def _for_csv(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biuf":  # Booleans and numbers.
        return column
    if column.dtype.kind in "Mm":  # Each piece of the file would otherwise choose its own form for dates.
        return column.astype(str)
    return column.astype(object).map(_escape_formula)


def to_csv(table: pd.DataFrame) -> Iterator[str]:
    """The text of a CSV file in pieces, safe to open in a spreadsheet."""
    safe = pd.concat([_for_csv(column) for _, column in table.items()], axis=1)
    names = [_escape_formula(str(name)) for name in table]
    yield safe[:0].to_csv(index=False, header=names, lineterminator="\n")
    for start in range(0, len(safe), _ROWS_AT_A_TIME):
        piece = safe.iloc[start : start + _ROWS_AT_A_TIME]
        yield piece.to_csv(index=False, header=False, lineterminator="\n")


def write(table: pd.DataFrame, path: Path | None) -> None:
    if path is None:
        sys.stdout.writelines(to_csv(table))
    else:
        write_atomically(path, map(str.encode, to_csv(table)))


def beside(given: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """The user's columns, then ours. One of theirs that has the name of one of ours gains a suffix."""
    renamed = given.rename(columns={name: f"{name}_input" for name in results})
    return pd.concat([part.reset_index(drop=True) for part in (renamed, results)], axis=1)


def predictions(
    fit: "Fit", rows: pd.DataFrame, row_columns: Mapping[str, str], **options: Any
) -> pd.DataFrame:
    """The rows, with a column beside them for each variable of `fit.predict` and each output."""
    row_data = {key: rows[name] for key, name in row_columns.items() if key != "censored"}
    result = fit.predict(rows[fit.data.inputs.names], **row_data, **options)
    # These would repeat the function's columns, or nearly.
    if fit.gp.likelihood.link == "identity" and not fit.gp.transform:
        result = result.drop_vars(["latent_mean", "latent_sd", "y_mean", "y_median"], errors="ignore")
    suffixes = [f"[{name}]" for name in fit.data.outputs.names] if "output" in result.dims else [""]
    columns = {}
    for name, array in result.data_vars.items():
        for suffix, values in zip(suffixes, array.values.reshape(len(rows), -1).T, strict=True):
            columns[f"{name}{suffix}"] = values
    return beside(rows, pd.DataFrame(columns))
