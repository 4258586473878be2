spec: 1
id: lab/Charge-v0
description: Charge the chain under noise, from finite shots.
model: Chain-v0
with: {axis: y, gamma: ω/50}
parameters: {cost: 0.01}
target: {battery: stored}
horizon: 3
dt: pi/10
actions:
  u: {min: -1, max: 1, lowpass: dt/2}
quantities: {excess: energy - p0}
reward:
  gain: excess
  step: -cost*(u - previous.u)^2
stop_when: energy > 1.9
metric: ergotropy
noise:
  parameters:
    ω: {truncated_normal: {std: 0.05, low: -0.1, high: 0.1}}
  controls:
    offset: {normal: 0.01}
    step_noise: {uniform: 0.01}
observation: {mode: expectations, shots: 100}
reference_pulse: {u: sin(pi*t/duration)}
