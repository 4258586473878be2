spec: 1
id: rydberg/CZGate-v0
description: >
  Make a CZ gate on two blockaded atoms in the shortest time, by the laser's phase alone. One laser
  of constant Rabi frequency Omega couples q1 to the Rydberg level r of both atoms, and the blockade
  is perfect. The fidelity is the best over a final Z rotation of each qubit. The duration is at the
  speed limit, and the reference is the time-optimal pulse.

model:
  units: {time: 1/Omega, energy: Omega}
  parameters:
    detuning:
      default: 0.0
      unit: Omega
      spread: 0.02
      description: Laser frequency minus that of the transition.
  systems:
    atom:
      levels: [q0, q1, r]
      count: 2
  let:
    allowed: 1 - atom[0].proj('r') * atom[1].proj('r')
    excited: sum(atom[i].proj('r') for i in range(2))
    raising: allowed * sum(atom[i].op('r', 'q1') for i in range(2))
  controls: [phi]
  hamiltonian: plus_hc(exp(1j * phi)/2 * raising) - detuning * excited
  initial_state: ket('q1')
  observables:
    rydberg: excited

target:
  gate: gates.CZ
  subspace: "[ket([a, b]) for a in range(2) for b in range(2)]"
  up_to: local_z

horizon: 100
dt: 7.61141034 / 100
action_bound: pi
actions:
  phi: {unit: rad}
reward: fidelity

let:
  shift(s): -0.61765787 * sin(2*pi * (1 + tanh(1.83253308)/2) * s/duration) - 0.078847771 * s

reference_pulse:
  phi: shift(t - duration/2)

checks:
  - name: the time-optimal pulse
    expect: {fidelity: 1}
    tolerance: 1e-6
  - name: the blockade speeds up the Rabi oscillation by the root of 2
    pulse: {phi: 0}
    expect:
      rydberg: sin(sqrt(2) * duration/2)^2
      leakage: (2 * sin(duration/2)^2 + sin(sqrt(2) * duration/2)^2) / 4

references:
  - Jandura and Pupillo, Quantum 6, 712 (2022)
