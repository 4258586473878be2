spec: 1
id: feedback/Reset-v0
description: >
  Bring a transmon from any of its three levels to the ground state, with a readout that is noisy
  and arrives one step late. In each step the agent may swap g with e or with f; then the level is
  read, and the transmon relaxes. The reward is the gain in the population of g. The reference
  holds each reading against two thresholds, and ignores one that predates its last swap. An agent
  that weighs several readings makes far fewer errors.

model:
  units: {time: us, energy: rad/us}
  parameters:
    gamma1: {default: 0.05, min: 0, unit: 1/us, description: Decay rate from e to g; f decays at twice that.}
    heating: {default: 0.001, min: 0, unit: 1/us, description: Rate of excitation from g to e.}
    sigma:
      default: 0.3
      above: 0
      description: Standard deviation of a reading, whose mean is 0, 1 or 2 for g, e or f.
  systems:
    q: {levels: [g, e, f]}
  controls: [swap]
  dissipators:
    - {operator: q.a, rate: gamma1}
    - {operator: q.adag, rate: heating}
  initial_state: (dm(ket('g')) + dm(ket('e')) + dm(ket('f'))) / 3
  observables:
    ground: q.proj('g')
    level: q.n

step:
  - when: swap == 1
    gate: plus_hc(q.op('g', 'e')) + q.proj('f')
  - when: swap == 2
    gate: plus_hc(q.op('g', 'f')) + q.proj('e')
  - {measure: q.n, noise: sigma, as: reading}
  - evolve: dt

horizon: 8
dt: 0.5
actions:
  swap: {values: [0, 1, 2]}
reward: ground
observation: {mode: record, history: horizon, delay: 1}

reference_policy:
  actions:
    swap: 0 if previous.swap > 0 or reading < 0.5 else 1 if reading < 1.5 else 2

checks:
  - name: the reference policy's score
    episodes: 2048
    expect: {ground: 0.90744267294}  # by a Markov chain, in tests/reference_scores.py
  - name: with a sharp readout and no relaxation, the reference cannot fail
    with: {sigma: 0.05, gamma1: 0, heating: 0}
    episodes: 64
    expect: {ground: 1}
  - name: left alone, each quantum decays by itself
    with: {heating: 0}
    pulse: {swap: 0}
    episodes: 2048
    expect:
      level: exp(-gamma1 * duration)
      ground: sum((1 - exp(-gamma1 * duration))^k for k in range(3)) / 3

references:
  - Reuer et al., Nat. Commun. 14, 7138 (2023)
  - Ristè, Bultink, Lehnert and DiCarlo, Phys. Rev. Lett. 109, 240502 (2012)
