spec: 1
name: DickeBatteryLocal-v1
version_note: With pumping or without rwa, the default n_max is high enough for the energy to converge.
description: >
  The Dicke battery with emission, dephasing and incoherent pumping on each cell, in the
  laboratory frame. These take the cells out of their symmetric subspace, so the basis is the
  product of all cells and then the cavity; the observable symmetric is the weight that is left in
  it. The control g is the coupling of one cell. Pumping and the counter-rotating terms add
  excitations, so with either the default cutoff leaves room for the photons that a coupling of 0.5
  can make in a time of 4. Otherwise it is exact.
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
  gamma_local:
    default: 0.05
    min: 0
    unit: omega0
    description: Emission rate of each cell.
  gamma_phi_local:
    default: 0.05
    min: 0
    unit: omega0
    description: Dephasing of each cell; its coherence decays at half this rate.
  pumping_local:
    default: 0.0
    min: 0
    unit: omega0
    description: Incoherent excitation rate of each cell.
  n_max:
    # A coupling of 0.5 moves the field's amplitude by up to about 1.3 a cell in a time of 4.
    default: >
      n_photons if rwa and pumping_local == 0
      else floor((sqrt(n_photons) + 1.3 * n_cells + 2)^2)
    type: int
    min: n_photons
    description: The highest Fock state kept; top_fock reports its population.

systems:
  cells: {levels: 2, count: n_cells}
  cavity: {levels: n_max + 1}

let:
  jm: sum(cells[i].a for i in range(n_cells))
  charge: sum(cells[i].n for i in range(n_cells))
  coupling: >
    plus_hc(cavity.adag * jm) if rwa
    else (cavity.a + cavity.adag) * plus_hc(jm)
  jx: plus_hc(jm) / 2
  jy: plus_hc(1j * jm) / 2
  jz: charge - n_cells/2
  sym(a, b): (a*b + b*a) / 2
  casimir(k): (n_cells/2 - k) * (n_cells/2 - k + 1)

controls: [g]

hamiltonian: omega0 * charge + omega_c * cavity.n + g * coupling

dissipators:
  - {operator: cavity.a, rate: kappa}
  - {operator: jm, rate: gamma}
  - {operator: jz, rate: gamma_phi}
  - for: i in range(n_cells)
    operator: cells[i].a
    rate: gamma_local
  - for: i in range(n_cells)
    operator: cells[i].z / 2
    rate: gamma_phi_local
  - for: i in range(n_cells)
    operator: cells[i].adag
    rate: pumping_local

initial_state: ket(0, n_photons)

observables:
  energy: omega0 * charge
  n_photons: cavity.n
  excitation: cavity.n + charge
  top_fock: cavity.proj(n_max)
  symmetric: >
    prod((jx^2 + jy^2 + jz^2 - casimir(k)) / (casimir(0) - casimir(k))
    for k in range(1, n_cells // 2 + 1))

correlations:
  Jx2: jx^2
  Jy2: jy^2
  Jz2: jz^2
  JxJy: sym(jx, jy)
  JyJz: sym(jy, jz)
  JzJx: sym(jz, jx)
