spec: 1
id: feedback/Purification-v0
description: >
  Purify a qubit quickly by turning it between weak measurements of z. The agent sees the
  conditioned Bloch vector, and the reward is the gain in purity. The reference is Jacobs's
  protocol, which keeps the vector at right angles to z. At long times it doubles the rate at which
  the mean impurity falls.

model:
  units: {time: us, energy: rad/us}
  parameters:
    rate: {default: 2, above: 0, unit: 1/us, description: Strength of the measurement of z.}
    efficiency: {default: 1, min: 0, max: 1, description: Share of the signal that is detected.}
  systems:
    q: {levels: 2}
  controls: [theta]
  dissipators:
    - {operator: q.z, rate: rate, monitor: homodyne, efficiency: efficiency, as: current}
  initial_state: (dm(ket(0)) + dm(ket(1))) / 2
  observables: {x: q.x, z: q.z}

step:
  - gate: expm(-0.5j * theta * q.y)
  - evolve: dt

horizon: 50
dt: 0.01
action_bound: pi
quantities:
  purity: purity(q)
reward: purity
observation: {mode: expectations}

let:
  # A measurement of strength s that starts at z = 0 multiplies the mean impurity by shrink(s),
  # which is exp(-s/2) times the mean of sech(sqrt(s) w) over a standard normal w.
  term(s, w): exp(-w^2 / 2) / sqrt(2 * pi) * 2 / (exp(sqrt(s) * w) + exp(-sqrt(s) * w))
  shrink(s): exp(-s / 2) * sum(term(s, k / 4) / 4 for k in range(-24, 25))

reference_policy:
  actions:
    theta: atan2(z, x)

checks:
  - name: the reference takes the same share of the impurity in every step
    episodes: 1024
    expect:
      purity: 1 - shrink(4 * rate * dt)^horizon / 2
    tolerance: 2e-4
  - name: without feedback the steps are one long measurement
    pulse: {theta: 0}
    episodes: 1024
    expect:
      purity: 1 - shrink(4 * rate * duration) / 2
      x: 0
    tolerance: 2e-4

references:
  - Jacobs, Phys. Rev. A 67, 030301(R) (2003)
