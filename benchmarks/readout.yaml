# For beside_dynamiqs.py: a qubit that is read through a cavity, by both quadratures of its light.
model:
  systems: {q: {levels: 2}, c: {levels: 5}}
  controls: [u, v]
  hamiltonian: u/2 * q.x + 1.5 * q.z * c.n + v * (c.a + c.adag)
  dissipators:
    - {operator: c.a, rate: 2, monitor: homodyne, efficiency: 0.4, as: in_phase}
    - {operator: -1j * c.a, rate: 2, monitor: homodyne, efficiency: 0.4, as: quadrature}
  initial_state: ket(0, 0)
  observables: {photons: c.n}
horizon: 10
dt: 0.7
action_bound: 2.5
reward: {step: photons / horizon}
metric: return
observation: {mode: record}
reference_policy:
  actions: {u: 1.5, v: 2.5}
checks:
  - name: the mean number of photons is the master equation's
    episodes: 128
    expect: {return: 0.97190676}  # by SciPy's exponential of the Lindbladian
    tolerance: 2e-3
