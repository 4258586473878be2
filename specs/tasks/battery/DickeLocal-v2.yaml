spec: 1
id: battery/DickeLocal-v2
version_note: >
  The cavity's cutoff is converged with rwa=False and with pumping, where that of v1 is too low and
  gives wrong energies. Without either nothing has changed.
description: >
  Charge cells that each decay and dephase on their own by shaping their coupling g to a cavity,
  in the laboratory frame. Energy and ergotropy are those of the cells' reduced state, without the
  interaction term, and the reward is the gain in energy. The state is observed in the product
  basis; v0 of qenvs 0.3.2 has the same physics in the total-spin basis.

model: DickeBatteryLocal-v1
target:
  battery: omega0 * charge
  of: [cells]

horizon: 20
dt: 0.2
action_bound: 0.5
reward: energy

# From `qenvs-gen optimize`.
reference_pulse: {file: DickeLocal-v2.pulse.json}

checks:
  - name: the reference pulse's score
    expect: {energy: 2.43121825214}  # by dense SciPy, in tests/reference_scores.py
  - name: without local noise, the counter-rotating terms give the symmetric battery's energy
    with: {rwa: false, gamma_local: 0, gamma_phi_local: 0}
    expect: {energy: 1.32134244863}  # by dense SciPy with 100 Fock states, in tests/reference_scores.py
  - name: without local noise the cells stay symmetric
    with: {n_photons: 1, gamma_local: 0, gamma_phi_local: 0}
    pulse: {g: 0.3}
    expect:
      energy: sin(0.3 * sqrt(n_cells) * duration)^2
      symmetric: 1
  - name: one cell with local decay
    with: {n_cells: 1, gamma_local: 0.4, gamma_phi_local: 0}
    pulse: {g: 0.3}
    expect:
      energy: >
        0.3^2 / (0.3^2 - gamma_local^2/16) * exp(-gamma_local * duration/2)
        * sin(sqrt(0.3^2 - gamma_local^2/16) * duration)^2
  - name: one cell with local dephasing
    with: {n_cells: 1, gamma_local: 0, gamma_phi_local: 1.2}
    pulse: {g: 0.25}
    expect:  # the frequency is sqrt((2 g)^2 - (gamma_phi_local / 4)^2) = 0.4
      energy: (1 - exp(-0.3 * duration) * (cos(0.4 * duration) + 0.3/0.4 * sin(0.4 * duration))) / 2
  - name: uncoupled cells balance pumping against decay
    with: {n_cells: 2, gamma_local: 0.3, pumping_local: 0.2}
    pulse: {g: 0}
    expect:
      energy: n_cells * 0.2/0.5 * (1 - exp(-0.5 * duration))
      ergotropy: 0

references:
  - Shammah et al., Phys. Rev. A 98, 063815 (2018)
