"""From a PyTensor formula to a vectorised loop, as docs/internals/compiler.md describes. It knows nothing of solvers."""
