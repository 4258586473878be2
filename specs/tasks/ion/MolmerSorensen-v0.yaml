spec: 1
id: ion/MolmerSorensen-v0
description: >
  Entangle two ions through a warm motional mode, in the Lamb-Dicke regime and the interaction
  picture. The control g is the strength of a bichromatic force that is detuned from the mode by
  delta. The target is a Bell state of the ions, with the mode traced out. The reference pulse
  closes one loop in phase space, so its result does not depend on the mode's temperature.

model:
  units: {time: 1/delta, energy: delta}
  parameters:
    delta: {default: 1.0, spread: 0.01, description: Detuning of the force from the mode.}
    nbar: {default: 0.5, min: 0, description: Mean occupation of the mode at the start.}
    fock_levels:
      default: 16
      type: int
      min: 2
      description: How many levels of the mode are kept; top_fock reports the last one.
  systems:
    ion: {levels: 2, count: 2}
    mode: {levels: fock_levels}
  controls: [g]
  hamiltonian: g * (ion[0].x + ion[1].x)/2 * plus_hc(exp(1j * delta * t) * mode.a)
  initial_state: tensor(ion.ket(0), mode.thermal(nbar))
  observables:
    phonons: mode.n
    top_fock: mode.proj(fock_levels - 1)

target:
  state: (ket(0) - 1j * ket(1)) / sqrt(2)
  of: [ion]

horizon: 20
dt: 2*pi / 20
actions:
  g: {min: 0, max: 1}
reward: fidelity

reference_pulse:
  g: delta / 2

checks:
  - name: one closed loop makes the Bell state from a warm mode
    with: {fock_levels: 32}
    expect: {fidelity: 1, phonons: nbar}
  - name: the reference pulse, with the default cut-off
    expect: {fidelity: 1}
    tolerance: 2e-5  # what the thermal tail loses at the cut-off
  - name: half a loop displaces the mode by 2 g / delta for half of the spin states
    with: {nbar: 0, delta: 0.5}
    pulse: {g: 0.1}
    expect:
      phonons: (2 * 0.1 / delta)^2 / 2

references:
  - Sorensen and Molmer, Phys. Rev. A 62, 022311 (2000)
