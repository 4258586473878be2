spec: 1
id: benchmark/PhotonCounting-v0
description: Displacements of a thermal cavity, and dispersive readings of its photons.

model:
  systems: {c: {levels: 100}}
  controls: [re, im, angle, offset]
  initial_state: c.thermal(1)
  observables: {n: c.n}

step:
  - gate: expm((re + 1j * im) * c.adag - (re - 1j * im) * c.a)
  - {measure: "[cos(angle * c.n + offset), sin(angle * c.n + offset)]", as: click}

horizon: 6
action_bound: 1
reward: {final: n}
metric: n
observation: {mode: time}
