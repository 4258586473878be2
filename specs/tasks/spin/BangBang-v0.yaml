spec: 1
id: spin/BangBang-v0
description: >
  Carry a ring of spins between two ground states with a field that is only ever +4 or -4. The ring
  is an Ising chain in a fixed field along z, and the control h is the field along x. It starts in
  the ground state for h = -2, the target is that for h = 2, and only the final fidelity is paid.

model:
  units: {time: 1/J, energy: J}
  parameters:
    n_spins: {default: 1, type: int, min: 1, description: How many spins the ring has.}
    J: {default: 1.0, description: Ising coupling of neighbours.}
    hz: {default: 1.0, unit: J, description: The fixed field along z.}
  systems:
    s: {spin: 1/2, count: n_spins}
  let:
    ising: sum(s[i].jz * s[(i + 1) % n_spins].jz for i in range(n_spins)) if n_spins > 1 else 0
    H(hx): -J * ising - sum(hz * s[i].jz + hx * s[i].jx for i in range(n_spins))
  controls: [h]
  hamiltonian: H(h)
  initial_state: eigenstate(H(-2), 0)
  observables:
    mx: sum(s[i].jx for i in range(n_spins)) / n_spins
    mz: sum(s[i].jz for i in range(n_spins)) / n_spins

target:
  state: eigenstate(H(2), 0)

horizon: 50
dt: 0.05
actions:
  h: {values: [-4, 4]}
reward: {final: fidelity}
metric: fidelity

# From `qenvs-gen optimize`.
reference_pulse: {file: BangBang-v0.pulse.json}

checks:
  - name: the reference pulse's score
    expect: {fidelity: 0.99999735227}  # by dense SciPy, in tests/reference_scores.py
  - name: uncoupled spins precess about the field (4, 0, 1)
    with: {n_spins: 3, J: 0}
    pulse: {h: 4}
    expect:  # the Bloch vector turns from (-2, 0, 1), and the target is (2, 0, 1), over sqrt(5)
      fidelity: ((1 - 63/85 + 12/85 * cos(sqrt(17) * duration)) / 2)^n_spins

references:
  - Bukov et al., Phys. Rev. X 8, 031086 (2018)
