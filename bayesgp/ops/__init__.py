"""Compiled numerics: arrays in, arrays out. Nothing here knows of kernels, priors or data."""
