"""A specification, its binding to data, and its form as a PyMC model."""
