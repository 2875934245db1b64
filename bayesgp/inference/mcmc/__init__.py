"""The samplers and their diagnostics."""
