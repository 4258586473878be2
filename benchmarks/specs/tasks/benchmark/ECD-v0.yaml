spec: 1
id: benchmark/ECD-v0
description: Turns of a qubit, and echoed conditional displacements of a cavity.

model:
  systems: {q: {levels: 2}, c: {levels: 100}}
  controls: [re, im, theta, phi]
  initial_state: ket(0, 0)
  observables: {n: c.n}

step:
  - gate: expm(-0.5j * theta * (cos(phi) * q.x + sin(phi) * q.y))
  - gate: q.x * expm(q.z * ((re + 1j * im) * c.adag - (re - 1j * im) * c.a) / 2)

horizon: 6
action_bound: 1
reward: {final: n}
metric: n
observation: {mode: time}
