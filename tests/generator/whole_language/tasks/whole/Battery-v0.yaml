spec: 1
id: whole/Battery-v0
description: Uses every part of a task.
references: [None so far.]
model: Chain-v0
with: {axis: y, gamma: ω/50}
parameters: {cost: 0.01}
let: {stored: "sum(s[k].n for k in range(n))"}
initial_state: tensor(s.thermal(0.1), c.coherent(0.2))
target: {battery: stored, of: [s]}
horizon: 4
dt: pi/20
actions:
  amp: {min: -1, max: 1, lowpass: 2*dt}
  phi: {values: [0, pi/2]}
observables: [photons]
quantities: {excess: energy - photons - p0}
reward:
  gain: excess
  step: -cost*(amp - previous.amp)^2*t
  final: ergotropy if purity > 0.5 and not power < 0 else 0
stop_when: energy > 1.5 or 0.9 < p1 < 1
metric: ergotropy
noise:
  parameters:
    ω: {truncated_normal: {std: 0.01, low: -0.1, high: 0.1}}
  controls:
    offset: {normal: 0.01}
    step_noise: {uniform: 0.01}
observation: {mode: expectations, shots: 100}
reference_pulse: {amp: sin(pi*t/duration), phi: 0}
checks:
  - name: A single cell holds about half a quantum at most
    with: {gamma: 0, axis: x}
    pulse: {amp: 0, phi: 0}
    expect: {p0: 0.25}
    tolerance: 0.25
