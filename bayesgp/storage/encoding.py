"""Specifications as JSON values. Decoding builds only the package's own classes, and runs nothing else."""

import datetime
import decimal
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Variable

from bayesgp._utils.checks import show
from bayesgp.kernels.base import Kernel
from bayesgp.likelihoods import Likelihood
from bayesgp.priors import Prior
from bayesgp.storage.registry import KERNELS, LIKELIHOODS, NO_DEFAULT, RECORDS, SPECIFICATION, Saved


def _external(kind: str, name: str, **more: Any) -> dict[str, Any]:
    return {"type": "external", "kind": kind, "name": name, **more}


def _encode_each(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: encode(value) for key, value in values.items()}


def _encode_fields(value: Any, saved: Saved) -> dict[str, Any]:
    encoded = {}
    for field in saved.fields:
        entry = encode(getattr(value, field.attribute))
        if field.default is NO_DEFAULT or entry != encode(field.default):
            encoded[field.key] = entry
    return encoded


def _encode_kernel(kernel: Kernel) -> dict[str, Any]:
    saved = next(saved for base in type(kernel).__mro__ for saved in KERNELS if saved.kind is base)
    parts = {
        "settings": _encode_each(kernel.settings),
        "children": encode(kernel.children),
        "attributes": _encode_fields(kernel, saved),
    }
    if saved.kind is type(kernel):
        return {"type": "kernel", "class": saved.name, **parts}
    # A user's class declares nothing and is never rebuilt. What it adds is noted only for `load` to compare.
    declared = [field.attribute for field in saved.fields]
    added = {name: value for name, value in kernel.attributes().items() if name not in declared}
    parts["attributes"] |= _encode_each(added)
    return _external("kernel", type(kernel).__name__, **parts)


def _encode_likelihood(likelihood: Likelihood) -> dict[str, Any]:
    settings = _encode_each(likelihood.settings)
    for saved in LIKELIHOODS:
        if saved.kind is type(likelihood):
            fields = _encode_fields(likelihood, saved)
            return {"type": "likelihood", "class": saved.name, "settings": settings, "attributes": fields}
    return _external("likelihood", type(likelihood).__name__, settings=settings, link=likelihood.link)


def encode(value: Any) -> Any:
    """Whatever is the user's own code becomes an "external" entry, which only describes it."""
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
            return {"type": "mapping", "entries": _encode_each(value)}
        case np.ndarray() if value.dtype.kind in "biuf":
            entries = value.ravel().tolist()
            return {"type": "array", "dtype": value.dtype.name, "shape": [*value.shape], "values": entries}
        case Prior():
            return {"type": "prior", "name": value.name, "params": _encode_each(value.params)}
        case Kernel():
            return _encode_kernel(value)
        case Likelihood():
            return _encode_likelihood(value)
        case Variable():
            return _external("PyMC variable", show(value))
    for saved in RECORDS:
        if saved.kind is type(value):
            return {"type": "record", "class": saved.name, "fields": _encode_fields(value, saved)}
    if callable(value):
        return _external("function", getattr(value, "__name__", type(value).__name__))
    return _external(type(value).__name__, str(value))


def _unknown(what: str) -> ValueError:
    return ValueError(f"this release of bayesgp has no {what}, so it may come from a newer one")


def _find(name: str, classes: list[Saved]) -> Saved:
    for saved in classes:
        if saved.name == name:
            return saved
    raise _unknown(repr(name))


def _decode_each(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: decode(entry) for key, entry in values.items()}


def _decode_fields(encoded: Mapping[str, Any], saved: Saved) -> dict[str, Any]:
    """By the names of the attributes."""
    if unknown := encoded.keys() - {field.key for field in saved.fields}:
        raise _unknown(f"{min(unknown)!r} in {saved.name}")
    values = {}
    for field in saved.fields:
        if field.key in encoded:
            values[field.attribute] = decode(encoded[field.key])
        elif field.default is not NO_DEFAULT:
            values[field.attribute] = field.default
    return values


def decode(value: Any) -> Any:
    """Sequences come back as tuples, and an external entry as its description."""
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
            return _decode_each(value["entries"])
        case {"type": "array"} if np.dtype(value["dtype"]).kind in "biuf":
            array = np.array(value["values"], value["dtype"]).reshape(value["shape"])
            array.flags.writeable = False
            return array
        case {"type": "prior"}:
            return Prior(value["name"], **_decode_each(value["params"]))
        case {"type": "kernel"}:
            saved = _find(value["class"], KERNELS)
            attributes = _decode_fields(value["attributes"], saved)
            return saved.kind.from_parts(
                _decode_each(value["settings"]), decode(value["children"]), attributes
            )
        case {"type": "likelihood"}:
            saved = _find(value["class"], LIKELIHOODS)
            return saved.kind(**_decode_each(value["settings"]), **_decode_fields(value["attributes"], saved))
        case {"type": "record"}:
            saved = _find(value["class"], RECORDS)
            return saved.kind(**_decode_fields(value["fields"], saved))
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
    return _encode_fields(spec, SPECIFICATION)


def decode_specification(encoded: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for `GP`."""
    return _decode_fields(encoded, SPECIFICATION)
