spec: 1
id: feedback/FockState-v0
description: >
  Turn a coherent field into a Fock state and hold it there against loss, with displacements and a
  stream of probe atoms. Each atom passes a Ramsey interferometer, picks up a phase for every
  photon, and is read with errors. The agent chooses the displacement and the Ramsey phase, sees
  the conditioned state, and earns the mean fidelity. A fixed pulse leaves a mixture of coherent
  states, so it cannot pass the Poisson weight, 0.2707 for two photons. The reference takes a
  Newton step on a measure of closeness to the target, and never moves the phase.

model:
  units: {time: atom interval, energy: 1/atom interval}
  parameters:
    levels: {default: 12, type: int, min: 4, description: Fock states that are kept.}
    photons: {default: 2, type: int, min: 1, max: levels - 2, description: The number to prepare.}
    shift: {default: pi / 4, unit: rad, description: Phase that one photon gives the atom.}
    kappa: {default: 0.002, min: 0, unit: 1/atom interval, description: Decay rate of the cavity.}
    nbar: {default: 0.05, min: 0, description: Thermal photon number of the cavity's bath.}
    misread:
      default: 0.05
      min: 0
      max: 0.5
      description: Probability that an atom is reported in the wrong level.
  systems:
    cavity: {levels: levels}
    atom: {levels: [g, e]}
  let:
    push: cavity.adag - cavity.a
    closeness: sum(cavity.proj(k) / (1 + (k - photons)^2) for k in range(levels))
    derivative(A): A * push - push * A  # of the mean of A, with respect to a displacement
  controls: [alpha, phase]
  dissipators:
    - {operator: cavity.a, rate: kappa * (1 + nbar)}
    - {operator: cavity.adag, rate: kappa * nbar}
  initial_state: tensor(cavity.coherent(sqrt(photons)), atom.ket('g'))
  observables:
    p{k}: {for: k in range(levels), operator: cavity.proj(k)}
    number: cavity.n
    slope: derivative(closeness)
    curvature: derivative(derivative(closeness))

step:
  - gate: expm(alpha * push)
  - evolve: dt
  - gate: expm(-0.25j * pi * atom.y)
  - gate: expm(-0.5j * shift * (cavity.n - photons) * atom.z)
  - gate: expm(-0.5j * phase * atom.z)
  - gate: expm(-0.25j * pi * atom.x)
  - {measure: "atom.proj('e')", readout_error: misread, as: excited}
  - reset: atom

target: {state: ket(photons), of: [cavity]}

horizon: 50
dt: 1
actions:
  alpha: {min: -0.2, max: 0.2}
  phase: {min: -pi, max: pi}
reward:
  step: fidelity / horizon
metric: return
observation: {mode: expectations}

reference_policy:
  actions:
    alpha: slope / max(-curvature, 0.01)

checks:
  - name: the reference policy's score
    episodes: 128
    expect: {return: 0.7622}  # to 0.0003, sampled in tests/reference_scores.py
    tolerance: 1e-3
  - name: the atoms leave the mean photon statistics alone, so the field decays as a coherent one
    with: {nbar: 0, kappa: 0.1, horizon: 5}
    pulse: {alpha: 0}
    episodes: 512
    expect:
      number: photons * exp(-kappa * duration)
      p0: exp(-photons * exp(-kappa * duration))
    tolerance: 2e-5  # the cutoff takes 1.4e-5 photons from the start

references:
  - Sayrin et al., Nature 477, 73 (2011)
  - Dotsenko et al., Phys. Rev. A 80, 013805 (2009)
