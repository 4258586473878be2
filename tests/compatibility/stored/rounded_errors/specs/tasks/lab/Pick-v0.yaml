spec: 1
id: lab/Pick-v0
model:
  systems: {q: {levels: 2}}
  controls: [u]
  initial_state: ket(0)
target: {state: ket(1)}
step: [{gate: q.x, when: u > 0}]
horizon: 4
dt: 0.3
actions: {u: {values: [-1, 2]}}
reward: fidelity
noise: {controls: {offset: {normal: 3}}}
