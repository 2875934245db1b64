"""From a PyTensor formula to a vectorised loop, as docs/compiler.md describes. It knows nothing of solvers."""
