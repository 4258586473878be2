spec: 1
id: cavity/Snap-v0
description: >
  Prepare a Fock state of a cavity. A step displaces it, gives each of its lowest levels a phase of
  the agent's choice (a SNAP gate), and displaces it back.

model:
  units: {time: step, energy: 1/step}
  parameters:
    levels: {default: 100, type: int, min: 16, description: Fock states that are kept.}
    photons: {default: 4, type: int, min: 1, max: levels - 1, description: The Fock state to prepare.}
  systems:
    c: {levels: levels}
  let:
    displace(alpha): expm(alpha * c.adag - dag(alpha * c.adag))
  controls: [re, im, {name: p, count: 15}]
  initial_state: ket(0)
  observables: {n: c.n}

step:
  - gate: displace(re + 1j * im)
  - gate: expm(1j * sum(p[k] * c.proj(k) for k in range(15)))
  - gate: displace(-re - 1j * im)

target: {state: ket(photons)}
horizon: 5
action_bound: pi
actions:
  re: {min: -2, max: 2}
  im: {min: -2, max: 2}
reward: fidelity
observation: {mode: time}

reference_pulse: {file: Snap-v0.pulse.json}

checks:
  - name: the reference pulse's score
    expect: {fidelity: 0.9999959502}  # from tests/cavity_scores.py
  - name: without phases the displacements cancel
    pulse: {re: 0.7, im: -1.2}
    expect: {fidelity: 0, n: 0}
  - name: a sign on the vacuum subtracts twice a coherent state, weighed by its overlap
    with: {horizon: 1}
    pulse: {re: 1, im: 1, p0: pi}
    expect: {fidelity: "4 * exp(-4) * 2^photons / prod(range(1, photons + 1))"}

references:
  - Sivak, Eickbusch, Liu, Royer, Tsioutsios and Devoret, Phys. Rev. X 12, 011059 (2022)
