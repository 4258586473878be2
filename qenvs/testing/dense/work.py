"""A bound on what a reference may cost. It counts operations, so no verdict rests on a clock."""

import numpy as np

LOOKUP = 1e6  # working out an operator in Python takes as long as this many multiply-adds


class TooMuchWork(Exception):
    pass


class Work:
    def __init__(self, multiply_adds: float) -> None:
        self.left = multiply_adds

    def spend(self, multiply_adds: float) -> None:
        self.left -= multiply_adds
        if self.left < 0:
            raise TooMuchWork

    def products(self, count: float, states: np.ndarray) -> None:
        """Of a matrix with each of a stack of `states`."""
        self.spend(count * (len(states) * (states.shape[-1] ** 3 + 300) + 10_000))
