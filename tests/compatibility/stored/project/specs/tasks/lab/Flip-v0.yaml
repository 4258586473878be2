spec: 1
id: lab/Flip-v0
description: A gate on a model written in place, with a pulse file.
model:
  systems: {q: {levels: 3}}
  controls: [u]
  hamiltonian: -2*q.proj(2) + u/2*(q.a + q.adag)
  initial_state: ket(0)
  observables: {n: q.n}
target: {gate: gates.X}
horizon: 3
dt: 1
action_bound: 2
reward: fidelity
reference_pulse: {file: Flip-v0.pulse.json}
