spec: 1
id: feedback/BinomialCode-v0
description: >
  Keep a qubit in a cavity that loses photons, from checks of its parity alone. The code words are
  (|0> + |4>) / sqrt(2) and |2>. In each step the agent may turn the first word within the plane of
  |0> and |4>, and may swap the code with the states that one loss leaves; then the cavity decays
  and its parity is read. The last step has the gates only. The code is entangled with an idle
  partner, so the fidelity, whose gain is the reward, is that of the whole process. The reference
  trusts every reading. No gate leaves the five levels, so the cutoff is exact.

model:
  units: {time: cycle, energy: 1/cycle}
  parameters:
    kappa: {default: 0.05, min: 0, unit: 1/cycle, description: Rate at which each photon is lost.}
    misread:
      default: 0.03
      min: 0
      max: 0.5
      description: Probability that the parity is reported wrongly.
  systems:
    partner: {levels: 2}
    cavity: {levels: 5}
  let:
    encoded: (ket(0, 0) + ket(0, 4)) / 2 + ket(1, 2) / sqrt(2)
  controls: [theta, recover]
  dissipators:
    - {operator: cavity.a, rate: kappa}
  initial_state: encoded
  observables: {photons: cavity.n}

let:
  recovery: >
    plus_hc((cavity.op(0, 3) + cavity.op(4, 3)) / sqrt(2) + cavity.op(2, 1))
    + (cavity.proj(0) + cavity.proj(4) - plus_hc(cavity.op(0, 4))) / 2
  kept: exp(-kappa * dt)  # the chance that a photon survives a step

step:
  - gate: expm(theta * (cavity.op(4, 0) - cavity.op(0, 4)))
  - {when: recover == 1, gate: recovery}
  - {when: step_index < horizon - 1, evolve: dt}
  - when: step_index < horizon - 1
    measure: cos(pi * cavity.n)
    readout_error: misread
    as: parity

target: {state: encoded}

horizon: 10
dt: 1
actions:
  theta: {min: -pi, max: pi}
  recover: {values: [0, 1]}
reward: fidelity
observation: {mode: record, history: 3}

reference_policy:  # to lose no photon is news too: it favours |0> over |4>, and theta undoes that
  actions:
    theta: pi / 4 - atan2(kept^2, 1) if parity > 0 else 0
    recover: 1 if parity < 0 else 0

checks:
  - name: the reference policy's score
    episodes: 1024
    expect: {fidelity: 0.91117112148}  # by dense SciPy, in tests/reference_scores.py
  - name: one round of correction leaves an error of second order
    with: {horizon: 2, misread: 0, kappa: 0.2}
    episodes: 4096
    expect:  # the terms are for no loss, one and four
      fidelity: >
        (sqrt((1 + kept^4) / 2) + kept)^2 / 4 + kept * (1 - kept) * (1 + kept)^2 / 2
        + (1 - kept)^4 / (8 * (1 + kept^4))
  - name: without corrections the code only decays
    pulse: {recover: 0}
    episodes: 1024
    expect:
      photons: 2 * kept^(horizon - 1)
      fidelity: ((1 + kept^(horizon - 1))^4 + (1 - kept^(horizon - 1))^4) / 16

references:
  - Michael et al., Phys. Rev. X 6, 031006 (2016)
  - Hu et al., Nat. Phys. 15, 503 (2019)
