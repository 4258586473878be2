spec: 1
id: cavity/GKP-v0
description: >
  Keep a grid state alive in a lossy cavity. A step is half a round of the small-big-small protocol:
  four turns of an ancilla with three echoed conditional displacements between them, a reading and a
  reset of the ancilla, and a quarter turn of the cavity. The actions are offsets from that protocol.
  Four steps bring the logical frame back.

model:
  units: {time: half rounds, energy: 1/half round}
  parameters:
    levels: {default: 100, type: int, min: 20, description: Fock states that are kept.}
    delta: {default: 0.34, above: 0, description: Width of the envelope.}
    kappa: {default: 0.01, min: 0, unit: 1/half round, description: Decay rate of the cavity.}
  systems:
    q: {levels: 2}
    c: {levels: levels}
  let:
    displace(alpha): expm(alpha * c.adag - dag(alpha * c.adag))
    echoed(beta): q.op(1, 0) * displace(beta / 2) + q.op(0, 1) * displace(-beta / 2)
    turn(theta, phi): expm(-0.5j * theta * (cos(phi) * q.x + sin(phi) * q.y))
    peak(k, l): (-1)^(k * l) * exp(-delta^2 * pi / 2 * (4 * k^2 + l^2)) * c.coherent(sqrt(pi / 2) * (2 * k + 1j * l))
  controls: [t0, t1, t2, t3, f0, f1, f2, f3, x0, x1, x2, y0, y1, y2, frame]
  dissipators:
    - {operator: c.a, rate: kappa}
  initial_state: tensor(q.ket(0), unit(sum(sum(peak(k, l) for k in range(-2, 3)) for l in range(-5, 6))))
  observables:
    logical: plus_hc(displace(1j * sqrt(pi / 2))) / 2
    n: c.n

step:
  - evolve: dt
  - gate: turn(pi / 2 + t0, pi / 2 + f0)
  - gate: echoed(x0 + 1j * (0.2 + y0))
  - gate: turn(-pi / 2 + t1, f1)
  - gate: echoed(sqrt(2 * pi) + x1 + 1j * y1)
  - gate: turn(pi / 2 + t2, f2)
  - gate: echoed(x2 + 1j * (0.2 + y2))
  - gate: turn(-pi / 2 + t3, pi / 2 + f3)
  - {measure: q.n, as: click}
  - reset: q
  - gate: expm(1j * (pi / 2 + frame) * c.n)

horizon: 20
dt: 1
action_bound: 0.5
reward: {final: logical}
metric: logical
observation: {mode: record}

reference_pulse: {frame: 0}

checks:
  - name: the score of the plain protocol
    episodes: 16
    expect: {logical: 0.87450795}  # from tests/cavity_scores.py
  - name: with the displacements and the turn cancelled, a strong loss leaves the vacuum
    with: {levels: 30, kappa: 25, horizon: 1, action_bound: 3}
    pulse: {y0: -0.2, x1: -sqrt(2 * pi), y2: -0.2, frame: -pi / 2}
    episodes: 2
    expect: {logical: exp(-pi / 4), n: 0}

references:
  - Royer, Singh and Girvin, Phys. Rev. Lett. 125, 260509 (2020)
  - Sivak et al., Nature 616, 50 (2023)
  - Puviani, Borah, Zen, Olle and Marquardt, Phys. Rev. Lett. 134, 020601 (2025)
