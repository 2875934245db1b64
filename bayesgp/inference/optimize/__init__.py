"""The search for optima."""
