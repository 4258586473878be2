spec: 1
id: transmon/RobustXGate-v0
deprecated: transmon/RobustXGate-v1
description: >
  Make the X gate on a transmon whose frequency and drive strength are miscalibrated anew in each
  episode. An agent sees only populations, each estimated from 200 shots on four input states, so
  it can learn the errors from them or play a pulse that is robust against them. The reward is the
  exact gain in average gate fidelity.

model: Transmon-v0

target:
  gate: gates.X

horizon: 24
dt: 2.0
action_bound: 2*pi * 0.05
observables: [p1, leakage]
reward: fidelity

noise:
  parameters:
    detuning_ghz: {normal: 0.002}
  controls:
    amplitude_scale: {normal: 0.03}
    step_noise: {normal: 0.01}
observation: {mode: expectations, shots: 200}

# From `qenvs-gen optimize --robust --starts 2 --iterations 100`.
reference_pulse: {file: RobustXGate-v0.pulse.json}

checks:
  - name: the reference pulse's score
    expect: {fidelity: 0.99996656995}  # by dense SciPy, in tests/reference_scores.py
  - name: without noise, two levels make the gate under a constant pi pulse
    with: {levels: 2}
    pulse: {omega_i: pi / duration}
    expect: {fidelity: 1}

references:
  - Motzoi et al., Phys. Rev. Lett. 103, 110501 (2009)
