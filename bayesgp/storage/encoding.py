"""Specifications as JSON values. Decoding builds only the package's own classes, and runs nothing else."""

import dataclasses
import datetime
import decimal
import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Variable

from bayesgp import kernels, solvers
from bayesgp._utils.checks import show
from bayesgp.data import Column, Schema
from bayesgp.kernels.base import Kernel
from bayesgp.likelihoods.noise import VaryingNoise
from bayesgp.priors import Default, Prior
from bayesgp.solvers.base import Solver


@cache
def _own_classes() -> dict[str, type]:
    found: list[type] = [Column, Schema, Default, VaryingNoise]
    for package in (kernels, solvers):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            members = vars(importlib.import_module(module.name)).values()
            found += [m for m in members if isinstance(m, type) and issubclass(m, Kernel | Solver)]
    return {kind.__name__: kind for kind in found}


def _external(kind: str, name: str, **more: Any) -> dict[str, Any]:
    return {"type": "external", "kind": kind, "name": name, **more}


def _each(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: encode(value) for key, value in values.items()}


def encode(value: Any) -> Any:
    """Whatever is the user's own code becomes an "external" entry, which only describes it."""
    name = type(value).__name__
    own = _own_classes().get(name) is type(value)
    match value:
        case np.datetime64() | datetime.datetime():
            return {"type": "datetime", "value": pd.Timestamp(value).isoformat()}
        case datetime.date():
            return {"type": "date", "value": value.isoformat()}
        case np.timedelta64() | datetime.timedelta():
            return {"type": "duration", "value": pd.Timedelta(value).isoformat()}
        case datetime.time():
            return {"type": "time", "value": value.isoformat()}
        case decimal.Decimal():
            return {"type": "decimal", "value": str(value)}
        case pd.Period():
            return {"type": "period", "ordinal": value.ordinal, "frequency": value.freqstr}
        case pd.Interval():
            return {"type": "interval", "ends": encode([value.left, value.right]), "closed": value.closed}
        case np.generic() if value.dtype.kind in "biufU":
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list() | tuple():
            return [encode(entry) for entry in value]
        case dict() if all(isinstance(key, str) for key in value):
            return {"type": "mapping", "entries": _each(value)}
        case np.ndarray() if value.dtype.kind in "biuf":
            entries = value.ravel().tolist()
            return {"type": "array", "dtype": value.dtype.name, "shape": [*value.shape], "values": entries}
        case Prior():
            return {"type": "prior", "name": value.name, "params": _each(value.params)}
        case Kernel():
            rest = {k: v for k, v in vars(value).items() if k not in ("_settings", "_timed", "children")}
            parts = {"settings": _each(value.settings), "children": encode(value.children)}
            parts["attributes"] = _each(rest)
            return {"type": "kernel", "class": name, **parts} if own else _external("kernel", name, **parts)
        case Variable():
            return _external("PyMC variable", show(value))
    if own:
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        return {"type": "record", "class": name, "fields": _each(fields)}
    return (
        _external("function", getattr(value, "__name__", name))
        if callable(value)
        else _external(name, str(value))
    )


def _class(name: str, kernel: bool) -> Any:
    found = _own_classes().get(name)
    if found is None or issubclass(found, Kernel) != kernel:
        raise ValueError(f"this release of bayesgp has no {name!r}, so it may come from a newer one")
    return found


def decode(value: Any) -> Any:
    """Sequences come back as tuples, and an external entry as its description."""

    def each(values: dict[str, Any]) -> dict[str, Any]:
        return {key: decode(entry) for key, entry in values.items()}

    match value:
        case list():
            return tuple(map(decode, value))
        case {"type": "datetime"}:
            return pd.Timestamp(value["value"])
        case {"type": "date"}:
            return datetime.date.fromisoformat(value["value"])
        case {"type": "duration"}:
            return pd.Timedelta(value["value"])
        case {"type": "time"}:
            return datetime.time.fromisoformat(value["value"])
        case {"type": "decimal"}:
            return decimal.Decimal(value["value"])
        case {"type": "period"}:
            return pd.Period(ordinal=value["ordinal"], freq=value["frequency"])
        case {"type": "interval"}:
            return pd.Interval(*decode(value["ends"]), value["closed"])
        case {"type": "mapping"}:
            return each(value["entries"])
        case {"type": "array"} if np.dtype(value["dtype"]).kind in "biuf":
            array = np.array(value["values"], value["dtype"]).reshape(value["shape"])
            array.flags.writeable = False
            return array
        case {"type": "prior"}:
            return Prior(value["name"], **each(value["params"]))
        case {"type": "kernel"}:
            kernel = object.__new__(_class(value["class"], kernel=True))
            parts = {"_settings": each(value["settings"]), "children": decode(value["children"])}
            vars(kernel).update(each(value["attributes"]) | parts)
            return kernel
        case {"type": "record"}:
            return _class(value["class"], kernel=False)(**each(value["fields"]))
        case {"type": "external"}:
            return value["name"]
        case dict():
            raise ValueError(f"it holds an entry of the unknown type {value.get('type')!r}")
    return value


def externals(value: Any) -> Iterator[str]:
    """The parts of an encoded value that it cannot give back, in words."""
    if isinstance(value, dict) and value.get("type") == "external":
        yield f"the {value['kind']} {value['name']}"
    elif isinstance(value, list | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            if isinstance(entry, list | dict):
                yield from externals(entry)


def agree(a: Any, b: Any) -> bool:
    """Whether two encoded values are the same, whatever their external parts are called."""
    if isinstance(a, dict) and isinstance(b, dict):
        free = {"name"} if a.get("type") == "external" else set()
        return all(agree(a.get(key), b.get(key)) for key in {*a, *b} - free)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(agree, a, b))
    return a == b


def encode_specification(spec: Any) -> dict[str, Any]:
    return _each({field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)})
