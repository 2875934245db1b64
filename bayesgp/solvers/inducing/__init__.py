"""A variational bound from inducing points."""
