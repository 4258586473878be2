spec: 1
id: transmon/CouplerCZ-v0
description: >
  Make a CZ gate on two transmons by lowering the frequency of a third that couples them, with no
  rotating-wave approximation. The gate acts on the dressed states of the idle circuit, and the
  fidelity is the best over a final Z rotation of each qubit. The reward is its gain.

model:
  units: {time: ns, energy: rad/ns}
  parameters:
    levels: {default: 4, type: int, min: 3, description: Levels of each transmon that are kept.}
    a_ghz: {default: 5.0, unit: GHz, above: 0, description: Frequency of the first qubit.}
    b_ghz: {default: 4.85, unit: GHz, above: 0, description: Frequency of the second qubit.}
    coupler_ghz: {default: 6.5, unit: GHz, above: 0, description: The coupler's idle frequency.}
    anharmonicity_ghz: {default: -0.22, unit: GHz, max: 0, description: Of all three transmons.}
    coupling_ghz: {default: 0.08, unit: GHz, min: 0, description: Of each qubit to the coupler.}
  systems:
    a: {levels: levels}
    c: {levels: levels}
    b: {levels: levels}
  let:
    duffing(n, frequency): frequency * n + anharmonicity_ghz / 2 * n * (n - 1)
    apart: duffing(a.n, a_ghz) + duffing(c.n, coupler_ghz) + duffing(b.n, b_ghz)
    idle: 2*pi * (apart + coupling_ghz * (c.a + c.adag) * (a.a + a.adag + b.a + b.adag))
    qubits(j, k): dressed(idle, ket(j, 0, k))
  controls: [shift]
  hamiltonian: idle + 2*pi * shift * c.n
  initial_state: qubits(1, 1)
  observables:
    p11: dm(qubits(1, 1))
    coupler: c.n

target:
  gate: gates.CZ
  subspace: "[qubits(j, k) for j in range(2) for k in range(2)]"
  up_to: local_z

horizon: 60
dt: 0.5
actions:
  shift: {min: -1.4, max: 0.2, unit: GHz}
reward: fidelity
observation: {mode: time}

# From `qenvs-gen optimize --zero-ends --bandwidth 0.6`.
reference_pulse: {file: CouplerCZ-v0.pulse.json}

checks:
  - name: the reference pulse's score
    expect: {fidelity: 0.99999745234}  # by dense SciPy, in tests/reference_scores.py
  - name: dressed states are at rest in the idle circuit
    pulse: {shift: 0}
    expect: {leakage: 0, p11: 1}
  - name: without coupling no phase is conditional
    with: {coupling_ghz: 0, levels: 3}
    pulse: {shift: -1}
    expect: {fidelity: 3/5, leakage: 0}

references:
  - Yan et al., Phys. Rev. Applied 10, 054062 (2018)
  - Sung et al., Phys. Rev. X 11, 021058 (2021)
