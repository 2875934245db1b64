"""Covariance functions.

`Kernel` is built up in three steps: `tree` holds settings and names, `binding` turns them into symbols once the
data are known, and `base` adds the rules that combine kernels. Each family of kernels then has a file.
"""
