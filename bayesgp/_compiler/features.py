"""A kernel's features, such as the sigmoids of its changepoints, from one loop over the rows."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from pytensor.graph import Apply, Variable

from bayesgp._compiler import loops
from bayesgp._compiler.backend import FAST_MATH, CompiledOp, Pullback, jit
from bayesgp._compiler.emit import Array, Writer, written
from bayesgp._compiler.program import Draft, Program


@cache
def _fill(program: Program) -> Any:
    """`f(features, left, theta)` sets features[k, j] to result k for the point left[:, j]."""

    def write(code: Writer, features: Array, left: Array, theta: Array) -> None:
        code.steps(theta=theta.read)
        with code.loop(0, left.shape[1]) as j:
            code.steps(left=lambda k: left.read(k, j))
            for k, result in enumerate(code.results):
                code.builder.store(result, features.pointer(k, j))

    body = written(write, program)

    def feature_loop(features: Any, left: Any, theta: Any) -> None:
        body((features, left, theta))

    return jit(program.key, fastmath=FAST_MATH)(feature_loop)


def _weighted(program: Program) -> Program:
    draft = Draft()
    results = program.run(draft.add, draft.add)
    return draft.finish([draft.weighted_sum(results)], program.varying)


def _in_jax(program: Program, left: Any, theta: Any) -> Any:
    import jax.numpy as jnp

    return jnp.stack([jnp.zeros(left.shape[1]) + row for row in program.in_jax(left=left, theta=theta)])


class Features(CompiledOp):
    """(left, theta) -> the program's results. Like `left`, they have one point in each column."""

    __props__ = ("program",)
    program: Program

    def output_shapes(self, inputs: Sequence[Variable]) -> Sequence[tuple]:
        return [(len(self.program.results), inputs[0].type.shape[1])]

    def routine(self) -> Callable:
        fill, count = _fill(self.program), len(self.program.results)

        def features(left: np.ndarray, theta: np.ndarray) -> np.ndarray:
            result = np.empty((count, left.shape[1]))
            fill(result, left, theta)
            return result

        return features

    def perform_jax(self, *inputs: Any) -> Any:
        return _in_jax(self.program, *inputs)

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple]:
        return [(len(self.program.results), shapes[0][1])]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        return _FeaturesPullback(self.program)(cotangents[0], *inputs)


class _FeaturesPullback(Pullback):
    __props__ = ("program",)
    program: Program
    of = slice(1, None)

    def routine(self) -> Callable:
        pull = loops.pairs_pullback(_weighted(self.program))

        def features_pullback(cotangent: np.ndarray, left: np.ndarray, theta: np.ndarray) -> Any:
            ones, d_left, d_theta = np.ones(left.shape[1]), np.zeros(left.shape), np.zeros(theta.shape)
            # No right feature varies, so the place for their gradient is never written.
            pull(ones, left, cotangent, theta, ones, d_left, d_left, d_theta)
            return d_left, d_theta

        return features_pullback

    def perform_jax(self, *inputs: Any) -> Any:
        import jax

        return jax.vjp(lambda left, theta: _in_jax(self.program, left, theta), *inputs[1:])[1](inputs[0])
