"""NumPy's and SciPy's threads."""

from contextlib import AbstractContextManager

from threadpoolctl import threadpool_limits


def one_thread() -> AbstractContextManager[object]:
    """For many small matrices: on a busy machine, threads slow those twentyfold."""
    return threadpool_limits(1, "blas")
