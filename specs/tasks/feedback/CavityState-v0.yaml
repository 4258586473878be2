spec: 1
id: feedback/CavityState-v0
description: >
  Take a lossless cavity from a thermal state to a superposition of one, two and three photons.
  Each step drives a qubit, lets it exchange an excitation with the cavity, and then measures the
  photon number through a cosine whose strength and phase the agent chooses. The first step only
  measures, and the last does not. The reference reads the photon number modulo 4 with two
  measurements, and then plays one of four stored sequences.

model:
  units: {time: step, energy: 1/step}
  parameters:
    levels: {default: 20, type: int, min: 4, description: Fock states that are kept.}
    nbar: {default: 1, min: 0, description: Mean photon number of the thermal start.}
  systems:
    cavity: {levels: levels}
    qubit: {levels: [g, e]}
  controls: [alpha_re, alpha_im, beta_re, beta_im, g, d]
  initial_state: tensor(cavity.thermal(nbar), qubit.ket('e'))
  observables:
    number: cavity.n
    excited: qubit.n

let:
  # By the photon number modulo 4, the parts of alpha and beta in each of the last four steps.
  sequences:
    - [[-0.224, -1.253, -0.594, -3.315], [0.32, 1.787, -0.315, -1.758], [-0.457, -2.547, 0.32, 1.785], [-3.127, 0.302, 0, 0]]
    - [[0.121, -0.538, 0.96, -4.329], [1.486, -5.504, -0.552, 1.686], [-1.355, 4.159, -1.571, 4.849], [-0.577, 1.779, 1.944, -5.976]]
    - [[-0.121, 0.223, 0.256, -0.269], [6.279, -5.977, 4.941, -3.914], [1.325, -1.031, 5.048, -3.743], [1.268, -2.903, 0, 0.007]]
    - [[1.086, -4.56, -0.707, 3.047], [-1.267, 3.766, 0.124, -0.288], [-0.844, 2.429, -0.68, 2.758], [0.637, -2.292, 0.691, -2.356]]
  stored(photons, k, part): sequences[photons][k - 2][part] if 2 <= k < 6 else 0

step:
  - gate: expm(-0.5j * plus_hc((alpha_re + 1j * alpha_im) * qubit.adag))
    when: step_index > 0
  - gate: expm(-0.5j * plus_hc((beta_re + 1j * beta_im) * cavity.a * qubit.adag))
    when: step_index > 0
  - measure: [cos(g * cavity.n + d / 2), sin(g * cavity.n + d / 2)]
    as: result
    when: step_index < horizon - 1

target:
  state: unit(ket(1, 'e') + ket(2, 'e') + ket(3, 'e'))
horizon: 6
action_bound: 2 * pi
reward: fidelity
observation: {mode: record, history: horizon}

reference_policy:
  memory:
    photons: {start: 0, next: photons + step_index * result if step_index < 3 else photons}
  actions:
    alpha_re: stored(photons, step_index, 0)
    alpha_im: stored(photons, step_index, 1)
    beta_re: stored(photons, step_index, 2)
    beta_im: stored(photons, step_index, 3)
    g: pi / 2^(step_index + 1) if step_index < 2 else 0
    d: -pi / 2 * photons if step_index == 1 else 0

checks:
  - name: the reference policy's score
    episodes: 512
    expect: {fidelity: 0.93314100053}  # from tests/reference_scores.py
  - name: left alone, the target holds a third of the thermal weight of its three levels
    pulse: {g: 0}
    expect: {fidelity: (1 / 4 + 1 / 8 + 1 / 16) / 3 / (1 - 2^-levels), excited: 1}
  - name: the excited qubit and the vacuum make a Rabi oscillation
    with: {nbar: 0, horizon: 2}
    pulse: {beta_re: 0.6, beta_im: 0.8}
    expect: {number: sin(1 / 2)^2, excited: cos(1 / 2)^2}
  - name: a measurement of the photon number leaves its mean alone
    with: {nbar: 0.25}
    pulse: {g: 0.7, d: 0.4}
    episodes: 512
    expect: {number: nbar}

references:
  - Porotti, Peano and Marquardt, PRX Quantum 4, 030305 (2023)
