"""A Kalman filter and smoother along one column."""
