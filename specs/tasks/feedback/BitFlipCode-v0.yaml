spec: 1
id: feedback/BitFlipCode-v0
description: >
  Protect a bit in three noisy qubits, from their two parities alone. In each step the agent may
  flip one qubit, every qubit flips at random, and both parities are read. The reward is the final
  probability that a majority vote gives the bit back. The reference flips the qubit that the last
  two readings point to; set misread, and it pays to remember earlier ones.

model:
  units: {time: cycle, energy: 1/cycle}
  parameters:
    flip_rate: {default: 0.05, min: 0, unit: 1/cycle, description: Rate at which each qubit flips.}
    misread:
      default: 0
      min: 0
      max: 0.5
      description: Probability that a parity is reported wrongly.
  systems:
    q: {levels: 2, count: 3}
  controls: [flip]
  dissipators:
    - {for: i in range(3), operator: "q[i].x", rate: flip_rate}
  initial_state: ket(0)
  observables:
    majority: (2 + q[0].z + q[1].z + q[2].z - q[0].z * q[1].z * q[2].z) / 4

step:
  - for: i in range(3)
    when: flip == i + 1
    gate: q[i].x
  - evolve: dt
  - for: i in range(2)
    measure: q[i].z * q[i + 1].z
    readout_error: misread
    as: s{i}

horizon: 20
dt: 1
actions:
  flip: {values: [0, 1, 2, 3]}
reward:
  final: majority
metric: majority
observation: {mode: record}

let:
  # The mean of the vote, counted as 1 or -1, once each qubit has flipped at random for this long.
  vote(time): (3 * exp(-2 * flip_rate * time) - exp(-6 * flip_rate * time)) / 2

reference_policy:
  actions:
    flip: 2 if s0 < 0 and s1 < 0 else 1 if s0 < 0 else 3 if s1 < 0 else 0

checks:
  - name: the reference fails only by two flips in one step
    episodes: 2048
    expect:
      majority: (1 + vote(dt)^horizon) / 2
  - name: without corrections the flips pile up
    pulse: {flip: 0}
    episodes: 2048
    expect:
      majority: (1 + vote(duration)) / 2

references:
  - Fösel, Tighineanu, Weiss and Marquardt, Phys. Rev. X 8, 031084 (2018)
