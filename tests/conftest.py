import gc
import os

# The suite runs one worker on each core, so BLAS threads would only get in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")


def pytest_collection_finish():
    """numba and PyTensor make millions of small objects. Looking for cycles less often saves 5% of the time."""
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)
