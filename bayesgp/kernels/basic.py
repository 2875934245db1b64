"""Kernels that do not look at the inputs."""

from pytensor.graph import Variable

from bayesgp.kernels.base import Constant, Kernel

__all__ = ["Constant", "White"]  # `Constant` is defined beside the rules, where it stands for a number.


class White(Kernel):
    """Independent values for every row, even at equal inputs. Unlike the noise, it is part of the function."""

    reads_columns = False
    round_off = 1.0

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        return self.variance * same

    def level(self, x: Variable) -> Variable:
        return self.variance
