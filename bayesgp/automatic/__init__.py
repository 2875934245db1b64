"""`bg.auto`: a model chosen from the data."""
