"""From a problem to hyperparameters: optimisation, sampling, evidence and diagnostics."""
