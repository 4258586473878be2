spec: 1
name: Chain-v0
description: A chain beside a cavity, written to use every part of a model.
units: {time: ns, energy: rad/ns}
parameters:
  n: {default: 2, type: int, min: 1, max: 4}
  ω: {default: 1, above: 0, spread: 0.1, unit: rad/ns, description: The splitting.}
  gamma: {default: ω/100, min: 0, spread: 0.001}
  cutoff: {default: null, type: int}
  beta: {default: null}
  rotating: {default: true, type: bool}
  axis: {default: x, choices: [x, y]}
require:
  - {that: not n > 3 or rotating, message: A long chain needs the rotating frame.}
  - {that: n < 5, message: A longer chain takes seconds to warm.}
systems:
  s: {levels: [g, e], count: n}
  c: {levels: 2 if cutoff is None else cutoff}
let:
  side(k): s[k].x if axis == "x" else s[k].y
  H0: ω*sum(s[k].n for k in range(n)) + c.adag*c.a
  hops: sum(plus_hc(s[i].adag*s[j].a) for i in range(n) for j in range(n) if i < j)
  weights: "[1/(k + 1) for k in range(n)]"
  mixed: "[0.5, c.n]"
  warmth: 0 if beta is None else 1/beta
  sign: 1 if 0 < ω < 2 else -1
controls: [amp, phi]
hamiltonian: >
  H0 + sign*hops + plus_hc(amp*exp(1j*phi)*c.a) + cos(ω*t)*weights[0]*side(0)
  + mixed[0]*mixed[1]^2 + (0 if rotating else prod(s[k].z for k in range(n)))
  + (n // 2 + n % 2)*tanh(amp)*max(warmth, 0.1)*c.x
dissipators:
  - for: k in range(n)
    operator: s[k].op("g", "e")
    rate: gamma
  - {operator: c.a, rate: gamma*abs(amp)}
initial_state: ket("g", 0)
observables:
  photons: c.n
  p{k}:
    for: k in range(n)
    operator: s[k].proj("e")
correlations:
  zz{k + 1}:
    for: k in range(n - 1)
    operator: s[k].z*s[k + 1].z
