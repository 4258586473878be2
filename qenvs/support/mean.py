"""A mean with its standard error."""

from typing import NamedTuple

import numpy as np


class Mean(NamedTuple):
    value: float
    error: float  # the standard error; 0 for one episode

    @staticmethod
    def of(samples: np.ndarray) -> "Mean":
        spread = samples.std(ddof=1) if len(samples) > 1 else 0.0
        return Mean(float(samples.mean()), float(spread / np.sqrt(len(samples))))

    def __str__(self) -> str:
        """To the second digit of the error, unless that is only rounding."""
        if not self.error > 1e-7 * abs(self.value) or not np.isfinite(self).all():
            return f"{self.value:.7g}"
        digits = 1 - int(np.floor(np.log10(self.error)))
        if 0 <= digits <= 9:
            return f"{self.value:.{digits}f} ± {self.error:.{digits}f}"
        return f"{self.value:.6g} ± {self.error:.2g}"
