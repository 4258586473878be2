"""Textbook pulses, sampled in the middle of each step, and the units of a drive."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from qenvs.definition.parameters import positive_count, positive_number, real_number

if TYPE_CHECKING:  # reading a pulse file should not wait for JAX
    from jax import Array
    from jax.typing import ArrayLike

_DRAG_SHARES = {"leakage": 1.0, "phase": 0.5}
_SIGNS = {"counterintuitive": 1, "intuitive": -1}


def rad_per_ns_to_mhz(omega: Any) -> Any:
    """An angular frequency as an ordinary one."""
    return np.asarray(omega) * (1000 / (2 * math.pi))


def mhz_to_rad_per_ns(rabi_mhz: Any) -> Any:
    """The inverse of `rad_per_ns_to_mhz`."""
    return np.asarray(rabi_mhz) * (2 * math.pi / 1000)


def gaussian_drag(
    horizon: int, dt: float, amplitude: "ArrayLike", sigma: float, beta: "ArrayLike" = 0.0
) -> "Array":
    """Shape (horizon, 2): a Gaussian that is lowered to end at 0, and `beta` times its slope."""
    import jax.numpy as jnp

    offsets, sigma = _offsets(horizon, dt), positive_number(sigma, "sigma")
    gauss, edge = (
        np.exp(-((offsets / sigma) ** 2) / 2),
        math.exp(-((horizon * dt / sigma) ** 2) / 8),
    )
    columns = jnp.asarray(gauss - edge), beta * jnp.asarray(-offsets / sigma**2 * gauss)
    return jnp.asarray(amplitude) * jnp.stack(columns, axis=1) / (1 - edge)


def gaussian_amplitude(angle: float, horizon: int, dt: float, sigma: float) -> float:
    """The amplitude at which the first column of `gaussian_drag` has the area `angle`."""
    return angle / (dt * float(gaussian_drag(horizon, dt, 1.0, sigma)[:, 0].sum()))


def drag_beta(anharmonicity_ghz: float, objective: str = "leakage") -> float:
    """In ns, the `beta` that cancels the "leakage" or the "phase" error to first order."""
    if objective not in _DRAG_SHARES:
        raise ValueError(f'objective must be "leakage" or "phase", not {objective!r}.')
    if not real_number(anharmonicity_ghz, "anharmonicity_ghz"):
        raise ValueError("DRAG needs an anharmonicity that is not 0.")
    return -_DRAG_SHARES[objective] / (2 * math.pi * anharmonicity_ghz)


def stirap_pulses(
    horizon: int,
    dt: float,
    omega0: "ArrayLike",
    tau: "ArrayLike",
    width: "ArrayLike",
    order: str = "counterintuitive",
) -> "Array":
    """Shape (horizon, 2): the pump, `tau` after the middle, and the Stokes pulse, `tau` before it.

    Each is `omega0` exp(−(Δt / `width`)²). The order "intuitive" exchanges the two.
    """
    import jax.numpy as jnp

    if order not in _SIGNS:
        raise ValueError(f'order must be "counterintuitive" or "intuitive", not {order!r}.')
    centres = _SIGNS[order] * tau * jnp.asarray([[1, -1]])
    return jnp.asarray(omega0) * jnp.exp(
        -(((jnp.asarray(_offsets(horizon, dt))[:, None] - centres) / width) ** 2)
    )


def _offsets(horizon: int, dt: float) -> np.ndarray:
    steps = positive_count(horizon, "horizon")
    return (np.arange(steps) + 0.5 - steps / 2) * positive_number(dt, "dt")
