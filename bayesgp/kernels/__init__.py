"""Covariance functions.

`Kernel` is built up in four steps. `tree` holds settings and names, `binding` turns them into symbols once the
data are known, `standalone` adds PyMC's interface, and `base` the rules that combine kernels. Each family of
kernels then has a file.
"""
