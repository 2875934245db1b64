"""The log posterior as a compiled function of one vector."""
