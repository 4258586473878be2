spec: 1
id: transfer/FourLevel-v0
description: >
  Move the population from g1 to g2 past a second excited state, with the detunings and amplitudes
  of a pump and a Stokes laser, in their rotating frame. Both excited states decay into a sink. The
  reward is the final log-infidelity, less the time spent in e1.

model:
  units: {time: us, energy: rad/us}
  parameters:
    gamma: {default: 2*pi, min: 0, unit: 1/us, description: Scales the decay into the sink.}
    splitting:
      default: 2*pi * 100
      unit: rad/us
      spread: 2*pi
      description: Energy of e2 above e1.
  systems:
    atom:
      levels: [g1, e1, g2, e2, sink]
  controls: [delta_p, delta_s, omega_p, omega_s]
  hamiltonian: >
    delta_p * atom.proj('e1') + delta_s * atom.proj('g2') + (delta_p + splitting) * atom.proj('e2')
    + plus_hc(omega_p/2 * (atom.op('g1', 'e1') + atom.op('g1', 'e2'))
    + omega_s/2 * (atom.op('e1', 'g2') - atom.op('g2', 'e2')))
  dissipators:
    - operator: (atom.op('sink', 'e1') + atom.op('sink', 'e2')) / 2
      rate: gamma
  initial_state: ket('g1')
  observables:
    excited: atom.proj('e1')
    sink: atom.proj('sink')

target:
  state: ket('g2')

horizon: 50
dt: 0.02
actions:
  delta_p: {min: -2*pi*20, max: 2*pi*20}
  delta_s: {min: -2*pi*20, max: 2*pi*20}
  omega_p: {min: 0, max: 2*pi*30}
  omega_s: {min: 0, max: 2*pi*30}
reward:
  step: -0.5 * excited / horizon
  final: -3 * log(max(1 - fidelity, 1e-7))
metric: fidelity

# From `qenvs-gen optimize`.
reference_pulse: {file: FourLevel-v0.pulse.json}

checks:
  - name: the reference pulse's score
    expect: {fidelity: 0.99957906150}  # by dense SciPy, in tests/reference_scores.py
  - name: without the splitting, the pump drives a damped oscillation with e1 + e2
    with: {splitting: 0, gamma: 4}
    pulse: {omega_p: 5}
    expect:  # the coupling is 5 / sqrt(2), and the amplitude of e1 + e2 decays at 1
      excited: 12.5 / 12.25 * exp(-duration) * sin(3.5 * duration)^2 / 2
      fidelity: 0

references:
  - Ernst et al., arXiv:2501.14372 (their pulses are smoothed; these are piecewise constant)
