spec: 1
id: lab/Bang-v0
model:
  systems: {q: {levels: 2}}
  controls: [u]
  hamiltonian: u/2 * q.x
  initial_state: ket(0)
target: {state: ket(1)}
horizon: 4
dt: 0.3
actions: {u: {values: [-1, 2]}}
reward: fidelity
noise: {controls: {amplitude_scale: {normal: 0.02}}}
