spec: 1
id: benchmark/Ansatz-v0
description: Layers of turns and a ladder of CNOT gates on 18 spins, and an Ising chain's energy.

model:
  systems:
    s: {levels: 2, count: 18}
  controls: [y0, y1, y2, y3, y4, y5, y6, y7, y8, y9, y10, y11, y12, y13, y14, y15, y16, y17, z]
  initial_state: ket(0)
  observables:
    ising: sum(s[i].z * s[i + 1].z for i in range(17)) + sum(s[i].x for i in range(18)) / 2

step:
  - gate: >
      expm(-1j * [y0, y1, y2, y3, y4, y5, y6, y7, y8, y9, y10, y11, y12, y13, y14, y15, y16, y17][i]
           * s[i].y)
    for: i in range(18)
  - gate: expm(-1j * z * sum(s[i].z for i in range(18)))
  - {gate: "s[i].proj(0) + s[i].proj(1) * s[i + 1].x", for: "i in range(17)"}

horizon: 6
action_bound: 1
reward: {final: ising}
metric: ising
observation: {mode: time}
