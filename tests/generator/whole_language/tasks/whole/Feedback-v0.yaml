spec: 1
id: whole/Feedback-v0
description: Every kind of stage, both monitors, a record and policies.
model:
  parameters:
    n: {default: 2, type: int, min: 2}
    eta: {default: 0.5, min: 0, max: 1}
  systems: {q: {levels: 2, count: n}}
  controls: [turn, wait, axis]
  dissipators:
    - for: i in range(n)
      operator: q[i].z
      rate: 0.1
      monitor: homodyne
      as: current{i}
      efficiency: eta
    - {operator: "q[0].a", rate: 0.2, monitor: counting, as: clicks}
  initial_state: ket(0)
  observables: {z: "q[0].z"}
let:
  axes: "[q[0].x, q[0].y]"
step:
  - gate: expm(-0.5j * turn * axes[axis])
  - evolve: wait
  - for: i in range(n)
    measure: q[i].z
    as: s{i}
    readout_error: [[0.9, 0.1], [0.2, 0.8]]
  - measure: q[0].x
    noise: 2
    as: weak
  - measure: ["cos(turn * q[1].n)", "sin(turn * q[1].n)"]
    as: m
  - channel: ["sqrt(0.9)", "sqrt(0.1) * q[1].z"]
  - reset: q[1]
    to: ket(1)
    when: s0 < 0 and step_index > 0
horizon: 3
actions:
  turn: {min: -1, max: 1}
  wait: {min: 0, max: 0.5}
  axis: {values: [0, 1]}
quantities:
  purity: purity(q[0])
  mixing: entropy(q[0], q[1])
reward:
  step: purity - previous.purity - clicks + atan2(z, 1) * sign(weak)
stop_when: floor(current0) > 9
metric: return
observation: {mode: record, history: horizon, delay: 1}
reference_policy:
  memory:
    total: {start: 0, next: total + m}
  actions:
    turn: total / horizon - previous.turn
checks:
  - name: Idle
    policy: {actions: {wait: 0}}
    episodes: 16
    expect: {mixing: 0}
    tolerance: 1
