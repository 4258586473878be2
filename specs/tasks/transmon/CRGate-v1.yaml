spec: 1
id: transmon/CRGate-v1
version_note: >
  Each transmon keeps six levels. With the three of v0 a pulse can profit from the cutoff: its
  reference has 1 - F = 2e-6 there, and 2e-3 with one level more.
description: >
  Make the cross-resonance gate ZX(pi/2) = exp(-i pi/4 Z X) on two coupled transmons, with Z on
  the control and X on the target. The simulation runs in the target's frame, and the target gate
  includes the control's free precession, so each qubit is judged in its own bare frame. The
  reward is the gain in average gate fidelity on the four computational states, with no allowance
  for single-qubit corrections. Use float64: the high levels turn so fast that float32 moves the
  fidelity by about 1e-4.

model: TwoTransmon-v0
with: {levels: 6}  # five leave errors of 1e-3 under pulses that jump between the limits
parameters:
  max_rabi_ghz:
    default: 0.06
    unit: GHz
    above: 0
    description: The largest Rabi frequency of each quadrature, without the 2 pi.

let:
  control_frame: kron(diag([1, exp(-2j*pi * detuning_ghz * duration)]), gates.I)

target:
  gate: control_frame * expm(-1j*pi/4 * kron(gates.Z, gates.X))
  subspace: "[ket(0, 0), ket(0, 1), ket(1, 0), ket(1, 1)]"

horizon: 64
dt: 5.0
action_bound: 2*pi * max_rabi_ghz
reward: fidelity

# From `qenvs-gen optimize`, started at zero, with levels=5.
reference_pulse: {file: CRGate-v1.pulse.json}

checks:
  - name: the reference pulse's score
    expect: {fidelity: 0.99999907355}  # by dense SciPy, in tests/reference_scores.py
  - name: uncoupled transmons idle in their own frames
    with: {coupling_ghz: 0, detuning_ghz: -0.1037}
    pulse: {omega_ci: 0}
    expect: {fidelity: 3/5, leakage: 0, p00: 1}
  - name: an uncoupled target follows the Rabi formula
    with: {coupling_ghz: 0, levels: 2}
    pulse: {omega_ti: 0.004}
    expect:
      p01: sin(0.004 * duration/2)^2
      fidelity: (1 + 2 * cos(0.004 * duration/2)^2) / 5
  - name: resonant qubits swap their excitation
    with: {detuning_ghz: 0, levels: 2}
    pulse: {omega_ci: 0}
    expect:
      fidelity: 1/5 + (1 + cos(2*pi * coupling_ghz * duration))^2 / 10
  - name: uncoupled qubits idle with T1 and T2
    with: {coupling_ghz: 0, levels: 2, t1_c_us: 2, t2_c_us: 1, t1_t_us: 4, t2_t_us: 0.5}
    pulse: {omega_ci: 0}
    expect:  # the process fidelity is half the channel's weight on II and ZX
      fidelity: >
        1/5 + ((1 + 2 * exp(-duration/1000) + exp(-duration/2000))
        * (1 + 2 * exp(-duration/500) + exp(-duration/4000))
        + (1 - 2 * exp(-duration/1000) + exp(-duration/2000)) * (1 - exp(-duration/4000))) / 40

references:
  - Magesan and Gambetta, Phys. Rev. A 101, 052308 (2020)
