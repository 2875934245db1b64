"""Timings and accuracy checks beside the peers. `python -m benchmarks` runs them all."""
