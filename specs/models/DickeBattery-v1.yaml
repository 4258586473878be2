spec: 1
name: DickeBattery-v1
version_note: Without rwa, the default n_max is high enough for the energy to converge.
description: >
  Identical two-level cells charged by one cavity mode, in the laboratory frame. The cells stay in
  their symmetric subspace, a spin n_cells / 2 whose level 0 is the empty battery. The control g
  is the coupling of one cell, with no factor 1 / sqrt(n_cells). With rwa this is the
  Tavis-Cummings model and the default cutoff is exact. Without it the default leaves room for the
  photons that a coupling of 0.5 can make in a time of 4.
units: {time: 1/omega0, energy: omega0}

parameters:
  n_cells:
    default: 3
    type: int
    min: 1
    description: How many two-level cells there are.
  rwa:
    default: true
    type: bool
    description: Drop the counter-rotating terms.
  n_photons:
    default: n_cells
    type: int
    min: 0
    description: The cavity's initial Fock state.
  n_max:
    # A coupling of 0.5 moves the field's amplitude by up to about 1.3 a cell in a time of 4.
    default: n_photons if rwa else floor((sqrt(n_photons) + 1.3 * n_cells + 2)^2)
    type: int
    min: n_photons
    description: The highest Fock state kept; top_fock reports its population.
  omega0:
    default: 1.0
    above: 0
    description: Frequency of one cell; the unit of stored energy.
  omega_c:
    default: 1.0
    unit: omega0
    min: 0
    spread: 0.05
    description: Cavity frequency.
  kappa:
    default: 0.0
    min: 0
    unit: omega0
    description: Photon loss rate.
  gamma:
    default: 0.0
    min: 0
    unit: omega0
    description: Collective emission; the rate of D[J-].
  gamma_phi:
    default: 0.0
    min: 0
    unit: omega0
    description: Collective dephasing; the rate of D[Jz].

systems:
  cells: {spin: n_cells / 2}
  cavity: {levels: n_max + 1}

let:
  charge: cells.jz + n_cells/2
  coupling: >
    plus_hc(cavity.a * cells.jp) if rwa
    else (cavity.a + cavity.adag) * (cells.jp + cells.jm)
  sym(a, b): (a*b + b*a) / 2

controls: [g]

hamiltonian: omega0 * charge + omega_c * cavity.n + g * coupling

dissipators:
  - {operator: cavity.a, rate: kappa}
  - {operator: cells.jm, rate: gamma}
  - {operator: cells.jz, rate: gamma_phi}

initial_state: ket(0, n_photons)

observables:
  energy: omega0 * charge
  n_photons: cavity.n
  excitation: cavity.n + charge
  top_fock: cavity.proj(n_max)

correlations:
  Jx2: cells.jx^2
  Jy2: cells.jy^2
  Jz2: cells.jz^2
  JxJy: sym(cells.jx, cells.jy)
  JyJz: sym(cells.jy, cells.jz)
  JzJx: sym(cells.jz, cells.jx)
