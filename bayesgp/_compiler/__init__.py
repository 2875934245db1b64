"""From a PyTensor formula to a vectorised loop. It knows nothing of kernels or solvers."""
