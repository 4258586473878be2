spec: 1
id: battery/Dicke-v1
version_note: >
  The cavity's cutoff is converged with rwa=False too. There the reference pulse of v0 stores 2.005,
  where the true energy is 1.946. With rwa=True nothing has changed.
description: >
  Move a cavity's photons into a battery of identical cells by shaping their coupling g, in the
  laboratory frame. The cells start empty and the cavity in a Fock state. Energy and ergotropy are
  those of the cells' reduced state on their symmetric subspace, without the interaction term. The
  reward is the gain in energy.

model: DickeBattery-v1
target:
  battery: omega0 * charge
  of: [cells]

horizon: 20
dt: 0.2
action_bound: 0.5
observables: [energy, n_photons, excitation, top_fock]
reward: energy

# From `qenvs-gen optimize`.
reference_pulse: {file: Dicke-v1.pulse.json}

checks:
  - name: the reference pulse's score
    expect: {energy: 2.58761503351}  # by dense SciPy, in tests/reference_scores.py
  - name: the same pulse with the counter-rotating terms
    with: {rwa: false}
    expect: {energy: 1.94575569699}  # by dense SciPy with 100 Fock states, in tests/reference_scores.py
  - name: one cell follows the Jaynes-Cummings formula
    with: {n_cells: 1}
    pulse: {g: 0.3}
    expect:
      energy: sin(0.3 * duration)^2
  - name: one photon couples at g times the root of the number of cells
    with: {n_photons: 1}
    pulse: {g: 0.3}
    expect:
      energy: sin(0.3 * sqrt(n_cells) * duration)^2
      excitation: 1
  - name: equal losses damp one cell's oscillation
    with: {n_cells: 1, kappa: 0.1, gamma: 0.1}
    pulse: {g: 0.3}
    expect:
      energy: exp(-kappa * duration) * sin(0.3 * duration)^2
      ergotropy: max(0, 2 * exp(-kappa * duration) * sin(0.3 * duration)^2 - 1)
  - name: an uncoupled cavity decays
    with: {kappa: 0.2}
    pulse: {g: 0}
    expect:
      n_photons: 3 * exp(-kappa * duration)
      energy: 0
  - name: the counter-rotating terms excite the vacuum
    with: {n_cells: 1, rwa: false, n_photons: 0, n_max: 1}
    pulse: {g: 0.3}
    expect:
      energy: 0.3^2 / (1 + 0.3^2) * sin(sqrt(1 + 0.3^2) * duration)^2

references:
  - Ferraro et al., Phys. Rev. Lett. 120, 117702 (2018)
