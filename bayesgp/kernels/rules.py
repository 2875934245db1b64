"""The rules that solvers and plots recognise in a kernel. They are defined beside `Kernel`."""

from bayesgp.kernels.base import Product, Sum, Warped

__all__ = ["Product", "Sum", "Warped"]
