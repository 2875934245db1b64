"""From a fit to a decision: fast prediction, function draws, sensitivity, and the next experiment."""
