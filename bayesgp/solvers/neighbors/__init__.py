"""Nearest neighbours and small regressions on them, which the approximate solvers share."""
