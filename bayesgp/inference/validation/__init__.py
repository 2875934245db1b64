"""Held-out scores: which rows each fold hides, and the posterior without them."""
