"""The vectorised elementary functions give NumPy's values, and kernels built on them the right gradients."""

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from reference import differences
from scipy.special import expit

import bayesgp as bg
from bayesgp._compiler import vector_math
from bayesgp._compiler.backend import FAST_MATH
from bayesgp._compiler.graph import Evaluator, evaluate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # From NumPy, on the special values.

LEAST, MOST = np.finfo(float).smallest_subnormal, np.finfo(float).max
EDGES = [
    0,
    LEAST,
    2.0**-1022,
    0.5,
    1,
    1.5,
    2,
    3,
    708.4,
    709.78,
    709.79,
    745.13,
    745.14,
    2**53 - 1,
    2**53,
    MOST,
]
SPECIAL = np.r_[EDGES, np.inf, np.nan, np.negative(EDGES), -np.inf, -np.nan]


def arguments(seed):
    """Floats with random bits, of every ordinary size, around 1 and the multiples of π/2, and special ones."""
    rng, count = np.random.default_rng(seed), 20_000
    sizes = rng.normal(size=count) * 10 ** rng.uniform(-18, 18, count)
    random_bits = rng.integers(2**64, size=count, dtype=np.uint64).view(float)
    subnormal = rng.integers(2**52, size=1000, dtype=np.uint64).view(float)
    near_one = rng.choice([-1, 1], count) + sizes
    ordinary = rng.uniform(-800, 800, count), rng.normal(size=count), np.round(sizes) * np.pi / 2
    return np.concatenate([sizes, random_bits, subnormal, near_one, *ordinary, SPECIAL])


def in_a_loop(function, *arrays):
    """Compiled as in a kernel's loop, which is free to reorder."""

    def unary(x):
        return np.array([function(x[k]) for k in range(len(x))])

    def binary(x, y):
        return np.array([function(x[k], y[k]) for k in range(len(x))])

    return numba.njit(unary if len(arrays) == 1 else binary, fastmath=FAST_MATH, error_model="numpy")(*arrays)


@pytest.mark.parametrize(
    ("name", "reference"),
    [("exp", np.exp), ("expm1", np.expm1), ("log", np.log), ("log1p", np.log1p), ("sigmoid", expit)],
)
def test_exponentials_and_logarithms_match_numpy(name, reference):
    x = arguments(0)
    np.testing.assert_allclose(in_a_loop(getattr(vector_math, name), x), reference(x), rtol=1e-15, atol=LEAST)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_waves_match_numpy_and_stay_bounded_where_floats_cannot_resolve_them(name):
    x = arguments(1)
    found, expected = in_a_loop(getattr(vector_math, name), x), getattr(np, name)(x)
    unresolved, small = np.isfinite(x) & (abs(x) > 1e15), abs(x) < 1
    np.testing.assert_allclose(found[~unresolved], expected[~unresolved], rtol=0, atol=1e-15)
    np.testing.assert_allclose(found[small], expected[small], rtol=1e-15)
    assert np.all(abs(found[unresolved]) <= 1 + 1e-15)
    assert np.all(found[x == 0] == expected[x == 0])


def test_powers_match_numpy():
    rng, bases = np.random.default_rng(2), arguments(2)
    exponents = [rng.permutation(bases), rng.integers(-40, 40, len(bases)), rng.normal(size=len(bases))]
    x = np.r_[np.tile(bases, 3), np.repeat(SPECIAL, len(SPECIAL))]
    y = np.r_[*exponents, np.tile(SPECIAL, len(SPECIAL))]
    x, y = (
        x * 1.0,
        y * 1.0,
    )  # It makes signalling NaNs quiet. NumPy's result for those depends on the processor.
    found, expected = in_a_loop(vector_math.power, x, y), np.power(x, y)
    rounds_over = abs(expected) == MOST  # An error of 2e-13 may overflow here.
    np.testing.assert_allclose(found[~rounds_over], expected[~rounds_over], rtol=2e-13, atol=LEAST)
    ordinary = (abs(expected) > 1e-3) & (abs(expected) < 1e3)
    np.testing.assert_allclose(found[ordinary], expected[ordinary], rtol=4e-15)


class Power(bg.Kernel):
    offset, degree = bg.Parameter(domain="real"), bg.Parameter(domain="real")

    def formula(self, x1, x2):
        return (self.offset + (x1 * x2).sum(-1)) ** self.degree


@pytest.mark.parametrize("degree", [0, 1, 2, 3])
def test_a_kernel_may_raise_zero_and_negative_numbers_to_a_whole_power(degree):
    x, offset, exponent = np.array([-2.0, 0.5, 2.0]), pt.dscalar(), pt.dscalar()
    matrix, base = Power(offset=offset, degree=exponent)(x), 1 + np.outer(x, x)
    value, slope = Evaluator([matrix, pytensor.grad(matrix.sum(), offset)])(
        {offset: 1.0, exponent: 1.0 * degree}
    )
    np.testing.assert_allclose(value, base**degree, rtol=1e-15)
    assert slope == pytest.approx(degree * np.sum(base ** max(degree - 1, 0)), rel=1e-14)
    np.testing.assert_allclose(evaluate(Power(offset=1, degree=degree)(x)), value, rtol=1e-15)


def test_every_vectorised_function_has_the_right_gradient():
    class Everything(bg.Kernel):
        a, b = bg.Parameter(), bg.Parameter()

        def formula(self, x1, x2):
            d = abs(x1 - x2).sum(-1) / self.a
            waves = pt.sin(d) + pt.cos(self.b * d) * pt.sigmoid(-d)
            return pt.exp(-(d**self.b)) + pt.log(self.b + d) * pt.log1p(d) + waves + pt.exp(-1e300 * d)

    t, x = pt.tensor(shape=(2,), dtype="float64"), np.random.default_rng(3).normal(size=9)
    total = Everything(a=t[0], b=t[1])(x).sum()
    run = Evaluator([total, pytensor.grad(total, t)])
    for point in np.array([[0.7, 0.5], [1.3, 1.0], [2.0, 1.5]]):
        np.testing.assert_allclose(
            run({t: point})[1], differences(lambda p: run({t: p})[0], point), rtol=1e-6
        )
