"""Kernels that do not look at the inputs."""

from pytensor.graph import Variable

from bayesgp.kernels.base import Constant, Kernel

__all__ = ["Constant", "White"]  # `Constant` is defined beside the rules, where it stands for a number.


class White(Kernel):
    """An independent value for every row, even at equal inputs. Unlike the noise, it is part of the function.

    ::

        k(x, x') = variance for a row with itself, and otherwise 0

    Parameters
    ----------
    variance, sd : hyperparameter, optional
        The factor in front of the formula, or its square root. Give at most one.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    Counts that vary more than Poisson's:

    >>> gp = bg.GP(bg.Matern52() + bg.White(), likelihood="poisson")
    """

    reads_columns = False
    round_off = 1.0

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        return self.variance * same

    def level(self, x: Variable) -> Variable:
        return self.variance
