spec: 1
id: qubit/Decoupling-v0
description: >
  Store a qubit while its frequency drifts with a 1/f spectrum, by choosing after which steps to
  flip it. A flip is instant but depolarises, so more flips are not always better. The agent is
  blind, and the last step pays the fidelity to the identity. Under the noise that is 0.703 without
  a flip, 0.906 with one echo, and 0.969 with the reference, a CPMG sequence of eight flips.

model:
  units: {time: µs, energy: rad/µs}
  parameters:
    detuning: {default: 0, spread: 1, unit: rad/µs, description: Mean offset in frequency.}
  systems:
    q: {levels: 2}
  controls: [flip]
  hamiltonian: detuning * q.z / 2

parameters:
  amplitude:
    default: 0.3
    min: 0
    unit: rad/µs
    description: Root of the detuning's variance in each e-fold of frequency.
  flip_error: {default: 0.002, min: 0, max: 0.5, description: Average infidelity of one flip.}
let:
  # For the checks. With s[k] = ±1 by the flips before step k, the phase has the variance
  #   ∫ S(f) |dt Σ s[k] exp(2πi f k dt)|² df,
  # and the coherence is exp(-variance / 2). The integrals are from tests/reference_scores.py.
  variances: [4.45110289, 0.63931692, 0.09808065]
  score(variance, flips): 1/2 + (1 - 2 * flip_error)^flips * (1 + 2 * exp(-variance / 2)) / 6

step:
  - evolve: dt
  - gate: q.x
    when: flip
  - channel: "[sqrt(1 - 1.5 * flip_error)] + [sqrt(flip_error / 2) * p for p in [q.x, q.y, q.z]]"
    when: flip
target:
  gate: gates.I

horizon: 64
dt: 0.05
actions:
  flip: {values: [0, 1]}
reward:
  final: fidelity
metric: fidelity
noise:
  parameters:
    detuning: {spectrum: amplitude^2 / f, band: [0.001, 10]}
observation: {mode: time}

reference_pulse:
  flip: 1 if t // dt % 8 == 3 else 0

checks:
  - name: free decay follows its filter function
    pulse: {flip: 0}
    noise: true
    episodes: 4096
    expect:
      fidelity: score(variances[0], 0)
  - name: so does an echo, with a last flip to undo the first
    pulse:
      flip: 1 if t // dt % 32 == 31 else 0
    noise: true
    episodes: 4096
    expect:
      fidelity: score(variances[1], 2)
  - name: and so does the reference
    noise: true
    episodes: 4096
    expect:
      fidelity: score(variances[2], 8)

references:
  - Cywiński, Lutchyn, Nave and Das Sarma, Phys. Rev. B 77, 174509 (2008)
  - Bylander et al., Nat. Phys. 7, 565 (2011)
