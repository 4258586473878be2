spec: 1
id: benchmark/Monitored-v0
description: >
  In each step the agent picks a gate on a ring of qubits, and a qubit to measure. It earns the
  share of the steps that leave the first qubit with a certain Z.
model:
  parameters:
    n: {default: 32, type: int, min: 2}
  systems:
    q: {levels: 2, count: n}
  let:
    hadamard(i): (q[i].x + q[i].z) / sqrt(2)
    root_x(i): expm(-0.25j * pi * q[i].x)
    cnot(i): q[i].proj(0) + q[i].proj(1) * q[(i + 1) % n].x
  controls: [kind, site, probe]
  initial_state: ket(0)
  observables:
    z: q[0].z

let:
  moves: "[[hadamard(i), root_x(i), cnot(i)] for i in range(n)]"
  axes: "[q[i].z for i in range(n)]"
step:
  - gate: moves[site][kind]
  - measure: axes[probe]
    as: side

horizon: 4 * n
actions:
  kind: {values: [0, 1, 2]}
  site: {values: "[i for i in range(n)]"}
  probe: {values: "[i for i in range(n)]"}
reward:
  step: z^2 / horizon
metric: return
observation: {mode: record}
