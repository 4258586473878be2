spec: 1
id: fluxonium/XGate-v0
description: >
  Make the X gate on a fluxonium at half a flux quantum, by driving its charge in the laboratory
  frame, with no rotating-wave approximation. The controls are the two quadratures of a carrier at
  the qubit's own frequency. The gate acts on the two lowest eigenstates, and is judged in the
  frame that turns with them. The reward is the gain in average gate fidelity.

model:
  units: {time: ns, energy: rad/ns}
  parameters:
    levels: {default: 40, type: int, min: 4, description: Oscillator states that are kept.}
    ej_ghz: {default: 4.0, unit: GHz, min: 0, description: Josephson energy.}
    ec_ghz: {default: 1.0, unit: GHz, above: 0, description: Charging energy.}
    el_ghz: {default: 1.0, unit: GHz, above: 0, description: Inductive energy.}
  systems:
    f: {levels: levels}
  let:
    width: (2 * ec_ghz / el_ghz)^0.25
    flux: width * (f.a + f.adag)
    charge: 0.5j / width * (f.adag - f.a)
    idle: 2*pi * (sqrt(8 * ec_ghz * el_ghz) * f.n + ej_ghz * cos(flux))
    omega: eigenvalue(idle, 1) - eigenvalue(idle, 0)
    ground: eigenstate(idle, 0)
    # Its phase is that which the charge gives it, so it is the same at any cutoff.
    excited: unit(dm(eigenstate(idle, 1)) * charge * ground)
  controls: [i, q]
  hamiltonian: idle + 2*pi * (i * cos(omega * t) + q * sin(omega * t)) * charge
  initial_state: ground
  observables:
    p1: dm(excited)

target:
  gate: diag([1, exp(-1j * omega * duration)]) * gates.X
  subspace: [ground, excited]

horizon: 20
dt: 1.0
action_bound: 0.4
actions:
  i: {unit: GHz}
  q: {unit: GHz}
reward: fidelity
observation: {mode: expectations}

# From `qenvs-gen optimize --zero-ends`.
reference_pulse: {file: XGate-v0.pulse.json}

checks:
  - name: the reference pulse's score
    expect: {fidelity: 0.99999994166}  # by dense SciPy, in tests/reference_scores.py
  - name: a drive of 0 leaves the qubit alone
    pulse: {i: 0}
    expect: {fidelity: 1/3, leakage: 0, p1: 0}
  - name: without a junction it is an oscillator, which a whole number of cycles displaces
    with: {ej_ghz: 0, ec_ghz: 0.125, levels: 12}
    pulse: {i: 0.02}
    expect:  # the coherent state has the amplitude pi i duration / (2 width)
      p1: (pi * 0.01 * duration / width)^2 * exp(-(pi * 0.01 * duration / width)^2)

references:
  - Manucharyan et al., Science 326, 113 (2009)
  - Rower et al., PRX Quantum 5, 040342 (2024)
