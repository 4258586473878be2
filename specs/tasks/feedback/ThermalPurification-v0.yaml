spec: 1
id: feedback/ThermalPurification-v0
description: >
  Purify a thermal cavity with a few two-outcome measurements, each chosen from those before. A
  measurement is a Ramsey sequence on an ancilla, whose phase per photon and offset are the
  controls. The reward is the gain in purity. The reference reads the photon number bit by bit,
  from the lowest.

model:
  units: {time: measurement, energy: 1/measurement}
  parameters:
    levels: {default: 30, type: int, min: 2, description: Fock states that are kept.}
    nbar: {default: 2, above: 0, description: Mean photon number before the cutoff.}
  systems:
    cavity: {levels: levels}
  controls: [gamma, delta]
  initial_state: cavity.thermal(nbar)
  observables: {photons: cavity.n}

step:
  - measure:
      - cos(gamma * cavity.n + delta / 2)
      - sin(gamma * cavity.n + delta / 2)
    as: m

horizon: 4
actions:
  gamma: {min: 0, max: pi}
  delta: {min: -2 * pi, max: 2 * pi}
quantities:
  purity: purity(cavity)
reward: purity
observation: {mode: record, history: horizon}

let:
  ratio: nbar / (1 + nbar)  # of one level's population to that of the level below
  thermal_purity(r): (1 - r) / (1 + r)

reference_policy:
  memory:
    residue: {start: 0, next: residue + m * 2^(step_index - 1)}
  actions:
    gamma: pi / 2^(step_index + 1)
    delta: -pi * residue / 2^step_index

checks:
  - name: the reference leaves a thermal state on every 16th level
    episodes: 256
    expect:
      purity: thermal_purity(ratio^(2^horizon))
      photons: nbar
    tolerance: 2e-5  # the cutoff adds 1e-5 to the purity
  - name: reading the parity again tells nothing new
    pulse: {gamma: pi / 2}
    expect:
      purity: thermal_purity(ratio^2) / thermal_purity(ratio^levels)

references:
  - Porotti, Peano and Marquardt, PRX Quantum 4, 030305 (2023)
