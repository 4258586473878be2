spec: 1
id: benchmark/BeamSplitter-v0
description: A beam splitter with a phase between two modes, and a Kerr gate on one.

model:
  systems: {a: {levels: 30}, b: {levels: 30}}
  controls: [theta, phi, kerr]
  initial_state: tensor(a.coherent(1), b.coherent(0.5))
  observables: {n: a.n}

step:
  - gate: expm(theta * (exp(1j * phi) * a.adag * b.a - exp(-1j * phi) * a.a * b.adag))
  - gate: expm(-1j * kerr * a.n^2)

horizon: 6
action_bound: 1
reward: {final: n}
metric: n
observation: {mode: time}
