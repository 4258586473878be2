spec: 1
id: whole/Variables-v0
description: Variables, arrays, families of controls and of outcomes, and a task's own controls.
model:
  parameters:
    n: {default: 2, type: int, min: 2}
  random:
    bias: {between: [0, 0.1], shown: true}
  systems: {q: {levels: 2, count: n}}
  controls: [{name: drive, count: n}]
  variables:
    warmth: {start: bias, min: 0, max: 2, shown: true}
  hamiltonian: sum(drive[i] * q[i].x for i in range(n))
  dissipators:
    - {operator: "q[0].z", rate: 0.1 * warmth}
  initial_state: ket(0)
let:
  grid: linspace(0, 1, 100)
controls: [guess, {name: weight, count: 2}]
variables:
  tally: {start: "array([0] * n)", shown: true}
  belief: {start: 0 * grid + 0.01, min: 0}
step:
  - evolve: dt
  - for: i in range(n)
    measure: q[i].z
    as: s{i}
  - set:
      warmth: 0.8 * warmth + sum(drive^2)
      tally: tally + (1 - s) / 2
  - for: i in range(2)
    when: s[i] > 0
    set:
      belief: belief * (2 + cos(grid * weight[i]))
horizon: 3
dt: 0.5
action_bound: 1
actions:
  drive: {min: -2, max: 2}
  drive1: {lowpass: 0.3}
quantities:
  warmth: warmth
  peak: max(belief) / sum(belief)
reward:
  gain: peak
  step: -(guess - tally[0] + previous.tally[0])^2 - sum((drive - previous.drive)^2) - weight1
stop_when: min(tally) > 1
metric: return
observation: {mode: record}
reference_policy:
  actions:
    drive: warmth + previous.drive / 2 - s
    weight0: tally[1]
checks:
  - name: Idle
    pulse: {drive: 0, weight: "array([0, t])"}
    episodes: 16
    expect: {warmth: 0.05 * 0.8^3}
