"""Random models for `test_features_together.py`, and their answers in plain NumPy."""
