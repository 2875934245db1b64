"""New points as numbers, for callables that are used many times."""

import threading
from typing import Any

import numpy as np

from bayesgp.data import Schema


class PointReader:
    """Reads as `predict` does, and plain arrays of numbers without pandas. A new group keeps its code between calls."""

    def __init__(self, inputs: Schema) -> None:
        self._inputs, self._lock, self._width = inputs, threading.Lock(), len(inputs.columns)
        self._plain = all(column.kind == "number" and column.role is None for column in inputs.columns)

    def __call__(self, X_new: Any) -> np.ndarray:
        """Where the fit has several columns, a flat list or array is one point."""
        if type(X_new) in (np.ndarray, list, tuple):
            if self._width > 1 and len(np.shape(X_new)) == 1 and len(X_new) == self._width:
                X_new = [X_new]
            if self._plain and (X := np.asarray(X_new)).dtype.kind in "fiu" and X.size:
                X = X[:, None] if X.ndim == 1 else X
                if X.shape[1:] == (self._width,) and np.isfinite(X).all():
                    return X.astype(float)
        with self._lock:
            inputs = self._inputs = self._inputs.including(X_new, "X_new")
        return inputs.read(X_new, "X_new")
