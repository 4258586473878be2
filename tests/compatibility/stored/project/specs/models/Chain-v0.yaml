spec: 1
name: Chain-v0
description: A driven chain of qubits.
units: {time: ns, energy: rad/ns}
parameters:
  n: {default: 2, type: int, min: 1, max: 2}
  ω: {default: 1, above: 0, spread: 0.1, unit: rad/ns}
  gamma: {default: 0, min: 0}
  tilt: {default: null}
  coupled: {default: true, type: bool}
  axis: {default: x, choices: [x, y]}
require:
  - {that: gamma < 10*ω, message: The decay is too fast.}
systems:
  s: {levels: [g, e], count: n}
let:
  side(k): s[k].x if axis == "x" else s[k].y
  weights: "[1/(k + 1) for k in range(n)]"
  stored: ω*sum(s[k].n for k in range(n))
  hops: sum(plus_hc(s[i].adag*s[j].a) for i in range(n) for j in range(n) if i < j)
controls: [u]
hamiltonian: >
  stored + (0.3*hops if coupled else 0) + (0 if tilt is None else tilt*s[0].z)
  + u*sum(weights[k]*side(k) for k in range(n))
dissipators:
  - for: k in range(n)
    operator: s[k].op("g", "e")
    rate: gamma
initial_state: ket("g")
observables:
  p{k}:
    for: k in range(n)
    operator: s[k].proj("e")
