"""What follows from hyperparameter draws, written once for every solver and method."""
