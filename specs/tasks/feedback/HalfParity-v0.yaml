spec: 1
id: feedback/HalfParity-v0
description: >
  Entangle two qubits that never interact, by watching the sum of their z and turning each about y.
  The measurement cannot tell 01 from 10, and the target is their even superposition. The agent
  sees the conditioned state, and the reward is the gain in fidelity. A fixed pulse leaves the mean
  state separable, so it cannot pass 1/2. The reference turns both qubits by the angle that is best
  for the moment, which looks no step ahead.

model:
  units: {time: us, energy: rad/us}
  parameters:
    rate: {default: 2, above: 0, unit: 1/us, description: Strength of the joint measurement.}
    efficiency: {default: 0.4, min: 0, max: 1, description: Share of the signal that is detected.}
    gamma_phi:
      default: 0.02
      min: 0
      unit: 1/us
      description: Rate at which each qubit loses its own coherence.
  systems:
    a: {levels: 2}
    b: {levels: 2}
  controls: [theta_a, theta_b]
  dissipators:
    - {operator: (a.z + b.z) / 2, rate: rate, monitor: homodyne, efficiency: efficiency, as: current}
    - {operator: a.z, rate: gamma_phi / 2}
    - {operator: b.z, rate: gamma_phi / 2}
  initial_state: (ket(0, 0) + ket(0, 1) + ket(1, 0) + ket(1, 1)) / 2
  observables:  # the state stays real, so these nine fix it
    xi: a.x
    zi: a.z
    ix: b.x
    iz: b.z
    xx: a.x * b.x
    xz: a.x * b.z
    zx: a.z * b.x
    zz: a.z * b.z
    yy: a.y * b.y

step:
  - gate: expm(-0.5j * theta_a * a.y)
  - gate: expm(-0.5j * theta_b * b.y)
  - evolve: dt

target:
  state: (ket(0, 1) + ket(1, 0)) / sqrt(2)

horizon: 30
dt: 0.1
action_bound: pi
reward: fidelity
observation: {mode: expectations}

reference_policy:
  actions:
    theta_a: atan2(xz + zx, xx - zz) / 2
    theta_b: atan2(xz + zx, xx - zz) / 2

checks:
  - name: the reference policy's score
    episodes: 512
    expect: {fidelity: 0.7906}  # to 0.0004, sampled in tests/reference_scores.py
    tolerance: 2e-3
  - name: with a perfect detector, each turn takes the same share of the infidelity
    with: {efficiency: 1, gamma_phi: 0, horizon: 10}
    episodes: 1024
    expect:  # the first turn has no record to go by
      fidelity: 1 - ((1 + exp(-2 * rate * dt)) / 2)^(horizon - 1) / 2
    tolerance: 2e-4
  - name: without feedback the mean state only dephases
    pulse: {theta_a: 0}
    episodes: 512
    expect:
      fidelity: (1 + exp(-2 * gamma_phi * duration)) / 4
      xi: exp(-(rate / 2 + gamma_phi) * duration)
    tolerance: 2e-4
  - name: the best fixed pulse turns the qubits to 01, where nothing disturbs them
    pulse:
      theta_a: -pi/2 if t < dt else 0
      theta_b: pi/2 if t < dt else 0
    episodes: 512
    expect: {fidelity: 1/2, zi: 1, iz: -1}

references:
  - Martin, Motzoi, Li, Sarovar and Whaley, Phys. Rev. A 92, 062321 (2015)
  - Roch et al., Phys. Rev. Lett. 112, 170501 (2014)
