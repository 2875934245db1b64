"""A mixture fitted to the posterior, which proposes points and preconditions NUTS."""
