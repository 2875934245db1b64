"""Check the numbers that users pass, and print them."""

from typing import Any, TypeGuard

import numpy as np
from pytensor.graph import Variable

from bayesgp._utils.days import to_days

_ROUND_OFF = 1e-9  # What is forgiven in each entry of a correlation matrix.


def show(value: Any) -> str:
    """A hyperparameter's setting, as code unless it is a large array."""
    if isinstance(value, np.ndarray):
        return np.array2string(value, separator=", ", threshold=50, formatter={"all": "{:.12g}".format})
    if isinstance(value, Variable):
        return f"<{value.name or 'PyMC expression'}>"
    return getattr(value, "__name__", None) or repr(value)


def is_function(value: Any) -> bool:
    """Whether it can be called and is not a PyTensor variable."""
    return callable(value) and not isinstance(value, Variable)


def is_integer(value: object) -> TypeGuard[int]:
    """Whether it is one of Python's or NumPy's integers. As in Python, a bool counts."""
    return isinstance(value, int | np.integer)


def is_count(value: object) -> TypeGuard[int]:
    """Whether it is a whole number of 1 or more."""
    return is_integer(value) and value >= 1


def require_count(value: object, name: str) -> None:
    if not is_count(value):
        raise ValueError(f"{name} must be a whole number of 1 or more, not {value!r}.")


def check_count(value: object, name: str) -> None:
    """As `require_count`, where None stands for a default."""
    if value is not None:
        require_count(value, name)


def check_prob(prob: float, name: str = "prob") -> None:
    if not 0 < prob < 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {prob!r}.")


def as_columns(columns: Any) -> tuple[Any, ...]:
    """From one name or position, or from a list in which the two may be mixed."""
    return tuple(np.atleast_1d(np.array(columns, dtype=object)).tolist())


def as_numbers(value: Any, what: str) -> np.ndarray:
    """A read-only float64 copy, with dates and durations in days."""
    array = np.asarray(to_days(value))
    if array.dtype.kind not in "fiu":
        is_text = array.dtype.kind == "U"
        hint = " A duration is a pd.Timedelta, and columns go in `columns=`." if is_text else ""
        raise TypeError(
            f"{what} must be a number, an array, a bg.Prior or a PyMC variable, not {value!r}.{hint}"
        )
    array = array.astype(float)
    array.flags.writeable = False
    return array


def as_vector(value: Any, size: int, what: str) -> np.ndarray:
    """`size` finite numbers, from as many or from one that serves for all."""
    array = as_numbers(value, what)
    if array.shape not in ((), (size,)) or not np.isfinite(array).all():
        raise ValueError(f"{what} must be {size} finite number(s), not {value!r}.")
    return np.broadcast_to(array, size)


def as_covariance(value: Any, what: str) -> np.ndarray:
    """A symmetric, positive semi-definite matrix, judged by its correlations so that units play no part."""
    matrix = np.atleast_2d(as_numbers(value, what))
    size = len(matrix)
    if matrix.shape == (size, size) and np.isfinite(matrix).all():
        sd = np.sqrt(np.maximum(np.abs(matrix.diagonal()), 1e-300))
        correlation = matrix / sd / sd[:, None]
        symmetric = np.abs(correlation - correlation.T).max() <= _ROUND_OFF
        if symmetric and np.linalg.eigvalsh(correlation)[0] >= -_ROUND_OFF * size:
            return matrix
    raise ValueError(f"{what} must be a symmetric, positive semi-definite matrix.")


def generator(random_seed: Any) -> np.random.Generator:
    """From anything that NumPy or PyMC take as a seed. From a `RandomState`, one number is drawn as the seed."""
    if isinstance(random_seed, np.random.RandomState):
        random_seed = random_seed.randint(2**63, dtype=np.int64)
    return np.random.default_rng(random_seed)
