"""A small recurrent network, in float32 whatever JAX is set to."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

FEATURES, MEMORY = 64, 32


class Network(eqx.Module):
    """Inputs → features → a gated memory; the outputs read all three."""

    encoder: eqx.nn.Linear
    gates_in: eqx.nn.Linear
    gates_back: eqx.nn.Linear
    decoder: eqx.nn.Linear
    head: eqx.nn.Linear

    def __init__(self, inputs: int, outputs: int, key: Array) -> None:
        keys = jax.random.split(key, 5)
        self.encoder = _linear(inputs, FEATURES, 1.5, keys[0])
        self.gates_in = _linear(FEATURES, 3 * MEMORY, 1.0, keys[1])
        self.gates_back = _linear(MEMORY, 3 * MEMORY, 1.0, keys[2])
        self.decoder = _linear(FEATURES + MEMORY, FEATURES, 1.5, keys[3])
        self.head = _linear(FEATURES + inputs, outputs, 0.02, keys[4])

    def start(self) -> Array:
        return jnp.zeros(MEMORY, jnp.float32)

    def __call__(self, memory: Array, inputs: Array) -> tuple[Array, Array]:
        features = _silu(self.encoder(inputs))
        memory = self._remembered(memory, self.gates_in(features))
        return memory, self._outputs(inputs, features, memory)

    def along(self, inputs: Array) -> Array:
        """The outputs of a whole episode. Only the memory has to go step by step."""
        features = _silu(jax.vmap(self.encoder)(inputs))

        def step(memory: Array, gates: Array) -> tuple[Array, Array]:
            memory = self._remembered(memory, gates)
            return memory, memory

        memories = jax.lax.scan(step, self.start(), jax.vmap(self.gates_in)(features))[1]
        return jax.vmap(self._outputs)(inputs, features, memories)

    def _remembered(self, memory: Array, gates: Array) -> Array:
        """A GRU whose entries start with memories of 1 to 20 steps."""
        reset, update, new = jnp.split(gates, 3)
        reset_back, update_back, new_back = jnp.split(self.gates_back(memory), 3)
        lasting = jnp.linspace(-1, 3, MEMORY, dtype=jnp.float32)
        kept = _sigmoid(update + update_back + lasting)
        return kept * memory + (1 - kept) * jnp.tanh(new + _sigmoid(reset + reset_back) * new_back)

    def _outputs(self, inputs: Array, features: Array, memory: Array) -> Array:
        hidden = _silu(self.decoder(jnp.concatenate([features, memory])))
        return self.head(jnp.concatenate([hidden, inputs]))


def _sigmoid(x: Array) -> Array:
    """On a CPU, tanh is quicker than the exp and the division of `jax.nn.sigmoid`."""
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


def _silu(x: Array) -> Array:
    return x * _sigmoid(x)


def _linear(inputs: int, outputs: int, gain: float, key: Array) -> eqx.nn.Linear:
    layer = eqx.nn.Linear(inputs, outputs, dtype=jnp.float32, key=key)
    # Equinox draws a variance of 1 / (3 inputs).
    return jax.tree.map(lambda weights: gain * 3**0.5 * weights, layer)
