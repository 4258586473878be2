spec: 1
id: qubit/DampedHadamard-v0
description: >
  Make a Hadamard gate on a qubit that decays while it is driven. Level 0 is the upper one. The
  state is the accumulated superoperator, and the reward is the gain in average gate fidelity,
  which the decay keeps below 1.

model:
  units: {time: 1/omega0, energy: omega0}
  parameters:
    gamma: {default: 0.1, min: 0, unit: omega0, description: Decay rate from level 0 to level 1.}
  systems:
    q: {levels: 2}
  controls: [uz, ux]
  hamiltonian: (0.5 + uz) * q.z + (0.05 + ux) * q.x
  dissipators:
    - {operator: q.adag, rate: gamma}  # level 0 is the upper one here
  initial_state: ket(0)
  observables: {x: q.x, y: q.y, z: q.z}

target: {gate: gates.H}

horizon: 10
dt: 0.2
action_bound: 10
reward: fidelity

# From `qenvs-gen optimize`.
reference_pulse: {file: DampedHadamard-v0.pulse.json}

checks:
  - name: the reference pulse's score
    expect: {fidelity: 0.93800881745}  # by dense SciPy, in tests/reference_scores.py
  - name: without decay, a pi rotation about x + z is the gate
    with: {gamma: 0}
    pulse:
      uz: pi / (sqrt(8) * duration) - 0.5
      ux: pi / (sqrt(8) * duration) - 0.05
    expect: {fidelity: 1, x: 1}
  - name: with the Hamiltonian cancelled, the qubit only decays
    pulse: {uz: -0.5, ux: -0.05}
    expect:
      z: 2 * exp(-gamma * duration) - 1
      fidelity: 1/2 - exp(-gamma * duration/2) / 6

references:
  - The Lindbladian example of QuTiP's control module
