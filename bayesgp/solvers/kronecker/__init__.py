"""An eigendecomposition for each axis of a grid."""
