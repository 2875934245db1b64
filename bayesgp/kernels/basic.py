"""Kernels that do not look at the inputs."""

import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.kernels.base import Kernel


class Constant(Kernel):
    """The same covariance for every pair: an unknown offset, or as a factor, an unknown scale."""

    reads_columns = False
    round_off = 1.0

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        return pt.ones(())

    def level(self, x: Variable) -> Variable:
        return self.variance


class White(Kernel):
    """Independent values for every row, even at equal inputs. Unlike the noise, it is part of the function."""

    reads_columns = False
    round_off = 1.0

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        return self.variance * same

    def level(self, x: Variable) -> Variable:
        return self.variance
