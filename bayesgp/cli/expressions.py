"""Kernels, priors, likelihoods and solvers from text. The text is parsed and interpreted, never evaluated."""

import ast
import operator
from typing import Any

import bayesgp
from bayesgp import likelihoods
from bayesgp._utils.errors import suggestion
from bayesgp.kernels.base import Kernel
from bayesgp.solvers.base import Solver

_OPERATORS = {ast.Add: operator.add, ast.Mult: operator.mul, ast.Div: operator.truediv}
_CALLABLE = (Kernel, Solver, likelihoods.Likelihood, bayesgp.Prior, bayesgp.Around, bayesgp.VaryingNoise)
_BASE_CLASSES = (Kernel, bayesgp.Stationary, likelihoods.Likelihood)  # Public, but only to be subclassed.


def _class(name: str) -> type:
    """The public class of this name, in any case, if an expression may call it."""
    public = {known.lower(): known for known in (*dir(bayesgp), *likelihoods.__all__) if known[0].isupper()}
    known = public.get(name.lower(), "")
    found = getattr(likelihoods if known in likelihoods.__all__ else bayesgp, known, None)
    if isinstance(found, type) and issubclass(found, _CALLABLE) and found not in _BASE_CLASSES:
        return found
    hint = "" if found else suggestion(name, public.values())
    raise ValueError(f"{name!r} is not a kernel, a likelihood, a solver or Prior.{hint}")


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=None | int() | float() | str()):
            return node.value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List() | ast.Tuple():
            return [_value(entry) for entry in node.elts]
        case ast.BinOp() if type(node.op) in _OPERATORS:
            operands = _value(node.left), _value(node.right)
            if all(isinstance(operand, int | float | Kernel | bayesgp.Prior) for operand in operands):
                return _OPERATORS[type(node.op)](*operands)
        case ast.Name(id=name):
            return _class(name)()
        case ast.Call(
            func=ast.Attribute(value=ast.Call() | ast.BinOp() as inner, attr="warp" | "named" as method)
        ):
            keywords = {keyword.arg: _value(keyword.value) for keyword in node.keywords if keyword.arg}
            if isinstance(kernel := _value(inner), Kernel) and len(keywords) == len(node.keywords):
                return getattr(kernel, method)(*map(_value, node.args), **keywords)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id="bg"), attr=name)):
            keywords = {keyword.arg: _value(keyword.value) for keyword in node.keywords if keyword.arg}
            if len(keywords) == len(node.keywords):  # Otherwise there is a `**`, or a keyword twice.
                return _class(name)(*map(_value, node.args), **keywords)
    raise ValueError(
        f"{ast.unparse(node)[:60]!r} is not allowed. Use kernels, Prior, numbers, quoted names, lists, + and *."
    )


def parse(text: str, option: str, words: tuple[str, ...] = ()) -> Any:
    """The value of an option. One of `words` stands for itself."""
    if text.strip().lower() in words:
        return text.strip().lower()
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError as error:
        raise ValueError(f"{option} cannot be read: {error.msg}.") from error
    except (RecursionError, MemoryError) as error:
        raise ValueError(f"{option} is nested too deeply.") from error
    except (TypeError, ValueError, ArithmeticError) as error:
        raise ValueError(f"{option}: {error}") from error
