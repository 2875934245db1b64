"""One Cholesky factorisation of the whole matrix."""
