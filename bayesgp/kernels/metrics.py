"""Distances on the globe, and in a plane that is drawn out along some direction."""

import re
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.data import Schema

EARTH_RADIUS = 6371.0  # In km.
# The role of a column, its usual names, and its largest size in degrees.
_GEOGRAPHIC = ("longitude", "lon|long|lng|longitude", 360), ("latitude", "lat|latitude", 90)


def plane(metric: str, schema: Schema, positions: list[int]) -> list[int]:
    """A metric's two columns. On the sphere the longitude comes first, unless their names say otherwise."""
    own = schema.subset(positions)
    if [column.kind for column in own.columns] != ["number", "number"]:
        raise ValueError(
            f"metric={metric!r} takes two columns of numbers, and the kernel reads {own.names}. Give it `columns`."
        )
    first, second = (name.lower() for name in own.names)
    swapped = ("lat" in first and "lat" not in second) or second.startswith(("lon", "lng"))
    return positions[::-1] if metric == "sphere" and swapped else positions


def geographic_columns(schema: Schema, X: np.ndarray) -> list[int] | None:
    """The longitude and the latitude: those that a kernel on the sphere reads, or that are named so and in range."""
    found = []
    for role, pattern, limit in _GEOGRAPHIC:
        for k, column in enumerate(schema.columns):
            named = re.fullmatch(rf"(?i)(.*[_ .]|decimal)?({pattern})([_ .].*)?", column.name)
            if column.role == role or (named and column.kind == "number" and np.abs(X[:, k]).max() <= limit):
                found.append(k)
                break
    return found if len(found) == 2 else None


def on_sphere(degrees: Any, xp: Any = np) -> Any:
    """Longitudes and latitudes as points in space, in km. `xp` is NumPy or `pytensor.tensor`."""
    longitude, latitude = degrees[..., 0] * (np.pi / 180), degrees[..., 1] * (np.pi / 180)
    parts = [xp.cos(latitude) * xp.cos(longitude), xp.cos(latitude) * xp.sin(longitude), xp.sin(latitude)]
    return EARTH_RADIUS * xp.stack(parts, axis=-1)


def stretched(gap: Variable, stretch: Variable) -> Variable:
    """The gap times a symmetric matrix of determinant 1. Each such matrix has one `stretch`, with no angle to wrap."""
    a, b = stretch[0], stretch[1]
    c = pt.sqrt(1 + a * a + b * b)
    return gap[..., :1] * pt.stack([c + a, b]) + gap[..., 1:] * pt.stack([b, c - a])


def axes(lengthscale: Variable, stretch: Variable) -> dict[str, Variable]:
    """The two length scales, and the longer one's direction in degrees, from the first column towards the second."""
    size = pt.sqrt(pt.sum(stretch**2))
    factor = pt.sqrt(1 + size**2) + size
    angle = 90 + pt.arctan2(stretch[1], stretch[0]) * (90 / np.pi)
    return {"long_axis": lengthscale * factor, "short_axis": lengthscale / factor, "angle": angle}
