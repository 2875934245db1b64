"""Covariance functions: one file for each family, and the rules that combine them."""
