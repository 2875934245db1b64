"""Timings and accuracy checks beside the peers. `benchmarks/run` runs them all."""
