"""The pieces that a GP is made of: Bayesian linear regression and joint Gaussians."""
