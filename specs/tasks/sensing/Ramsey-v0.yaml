spec: 1
id: sensing/Ramsey-v0
description: >
  Find an unknown frequency with single-shot Ramsey experiments, choosing each one's wait and phase.
  The guess of the last step is scored, by the cosine of its error. The reference is phase
  estimation with the finest bit first, which scores 31/32 without dephasing.

model:
  units: {time: shortest wait, energy: 1/shortest wait}
  parameters:
    dephasing: {default: 0.01, min: 0, description: Decay rate of the fringe.}
  random:
    omega: {between: [0, 2 * pi]}
  systems:
    q: {levels: 2}
  controls: [wait, phase, guess]
  hamiltonian: omega * q.n
  dissipators:
    - {operator: q.z, rate: dephasing / 2}
  initial_state: ket(0)

let:
  hadamard: (q.x + q.z) / sqrt(2)
step:
  - reset: q
  - gate: hadamard
  - evolve: wait
  - gate: hadamard * expm(1j * phase * q.n)
  - {measure: q.n, as: m}

horizon: 6
actions:
  wait: {min: 0, max: 16}
  phase: {min: 0, max: 2 * pi}
  guess: {min: 0, max: 2 * pi}
reward:
  final: cos(guess - omega)
metric: return
observation: {mode: record, history: horizon}

reference_policy:
  memory:
    estimate: {start: 0, next: estimate + m * pi * 2^(step_index - 5)}
  actions:
    wait: 2^(4 - step_index)
    phase: (estimate * 2^(4 - step_index)) % (2 * pi)
    guess: estimate

checks:
  # The error d has the density prod(1 + exp(-dephasing * w) * cos(w * d)) / 2 pi over the waits w.
  # Its terms in cos(d) come from 1 = 1, 2 - 1, 4 - 2 - 1 and so on.
  - name: the reference policy's score
    episodes: 4096
    expect:
      return: sum(exp(-dephasing * (2^k - 1)) / 2^k for k in range(1, 6))

references:
  - Higgins, Berry, Bartlett, Wiseman and Pryde, Nature 450, 393 (2007)
  - Fiderer, Schuff and Braun, PRX Quantum 2, 020303 (2021)
