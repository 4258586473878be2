"""Specs that several test modules build."""

DRIFTING = """
    model:
      parameters:
        detuning: {default: 0, spread: 0.05}
        omega0: {default: 1, above: 0, spread: 0.1}
        gamma1: {default: 0, min: 0, spread: 0.2}
      systems: {q: {levels: 2}}
      controls: [u]
      hamiltonian: detuning * q.n + u/2 * q.x
      dissipators: [{operator: q.a, rate: gamma1}]
      initial_state: ket(0)
      observables: {p1: q.n}
    target: {battery: omega0 * q.n}
    horizon: 3
    dt: 0.7
    action_bound: 2
    reward: energy
"""
